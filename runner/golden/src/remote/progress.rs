//! Shows how far a transfer has come, and whether the link has stalled.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use common::{Error, Result};

const STALL_TIMEOUT: &str = "SEALRUN_STALL_TIMEOUT";
/// The AWS CLI waits as long.
const USUAL_STALL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
struct BarState {
    bar: ProgressBar,
    doing: &'static str,
    last_traffic: Instant,
    is_stalled: bool,
}

#[derive(Debug)]
pub struct TransferProgress {
    /// A connection on which nothing moves for this long is given up.
    pub stall_timeout: Duration,
    shown: Mutex<BarState>,
    /// Tells of a stall where there is no bar, as in a CI log.
    warn: fn(&str),
}

impl TransferProgress {
    pub fn new(warn: fn(&str)) -> Result<Self> {
        let stall_timeout = match std::env::var(STALL_TIMEOUT) {
            Ok(text) if !text.is_empty() => parse_timeout(&text)?,
            _ => USUAL_STALL_TIMEOUT,
        };
        let bar = ProgressBar::hidden();
        let shown = BarState { bar, doing: "", last_traffic: Instant::now(), is_stalled: false };
        Ok(Self { stall_timeout, shown: Mutex::new(shown), warn })
    }

    fn shown(&self) -> MutexGuard<'_, BarState> {
        self.shown.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does `work` behind a bar that is `bytes` long, and that says what it is `doing`.
    pub fn with_bar<T>(&self, bytes: u64, doing: &'static str, work: impl FnOnce() -> T) -> T {
        self.shown().bar = files::progress::bytes(bytes, doing);
        self.shown().doing = doing;
        let result = work();
        self.shown().bar = ProgressBar::hidden();
        result
    }

    pub fn advance(&self, bytes: u64) {
        self.shown().bar.inc(bytes);
    }

    /// These bytes must move again.
    pub fn go_back(&self, bytes: u64) {
        self.shown().bar.dec(bytes);
    }

    pub fn note_traffic(&self) {
        let mut shown = self.shown();
        shown.last_traffic = Instant::now();
        if shown.is_stalled {
            shown.is_stalled = false;
            shown.bar.set_message(shown.doing);
        }
    }

    /// One request has `waited` this long. It is a stall if no other has moved either.
    pub fn note_waiting(&self, waited: Duration) {
        let mut shown = self.shown();
        let silence = shown.last_traffic.elapsed();
        if silence.min(waited) < self.stall_timeout / 6 {
            return;
        }
        let seconds = silence.as_secs().max(1);
        if !shown.bar.is_hidden() {
            shown.bar.set_message(format!("{} (stalled for {seconds} s)", shown.doing));
        } else if !shown.is_stalled {
            (self.warn)(&format!("the link to the remote has stalled for {seconds} s"));
        }
        shown.is_stalled = true;
    }
}

fn parse_timeout(text: &str) -> Result<Duration> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(24 * 60 * 60);
    match humantime::parse_duration(text.trim()) {
        Ok(timeout) if allowed.contains(&timeout) => Ok(timeout),
        _ => Err(Error::usage(format!("{STALL_TIMEOUT}={text:?} is not a time from 100ms to 24h"))
            .cure("write it with a unit, as in `90s` or `5m`")),
    }
}
