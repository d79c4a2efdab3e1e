//! Receives sealrun's own signals, for all the sandboxes that are running.

use std::fs;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, Signal};
use signal_hook::consts::{
    SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH,
};
use signal_hook::iterator::Signals;

use crate::threads::lock;
use common::Result;
use files::OrCannot;

/// Takes a signal, and returns false once it no longer listens.
type Listener = Box<dyn Fn(i32) -> bool + Send>;

#[derive(Default)]
struct SignalState {
    is_started: bool,
    listeners: Vec<Listener>,
    is_holding: bool,
    interruption: Option<i32>,
}

static STATE: LazyLock<Mutex<SignalState>> = LazyLock::new(Mutex::default);

pub fn is_interruption(signal: i32) -> bool {
    matches!(signal, SIGINT | SIGTERM | SIGHUP | SIGQUIT)
}

/// From now on, Ctrl-C between two runs does not end sealrun. The caller must ask for
/// [`interruption`] instead.
pub fn hold_interruptions() {
    lock(&STATE).is_holding = true;
}

/// The first signal that has told sealrun to stop since [`hold_interruptions`].
pub fn interruption() -> Option<i32> {
    lock(&STATE).interruption
}

/// Handlers cannot be taken back, so one thread serves every run. A signal that nobody listens to has
/// its usual effect.
pub fn listen(listener: Listener) -> Result<()> {
    let mut state = lock(&STATE);
    if let Some(signal) = state.interruption {
        // This run was being set up when the signal came.
        listener(signal);
    }
    state.listeners.push(listener);
    if std::mem::replace(&mut state.is_started, true) {
        return Ok(());
    }
    let mut wanted = vec![SIGINT, SIGTERM, SIGQUIT, SIGTSTP, SIGWINCH, SIGUSR1, SIGUSR2];
    if !hangup_is_ignored() {
        wanted.push(SIGHUP);
    }
    let mut signals = Signals::new(wanted).cannot("handle signals")?;
    std::thread::spawn(move || {
        for signal in signals.forever() {
            let mut state = lock(&STATE);
            let is_held = state.is_holding && is_interruption(signal);
            if is_held {
                state.interruption.get_or_insert(signal);
            }
            state.listeners.retain(|listener| listener(signal));
            if state.listeners.is_empty() && !is_held {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        }
    });
    Ok(())
}

/// Stops sealrun as Ctrl-Z does, and returns for how long. Several runs that were told at once share
/// one pause.
pub fn suspend() -> Duration {
    static LAST: Mutex<Option<(Instant, Duration)>> = Mutex::new(None);
    let mut last = lock(&LAST);
    if let Some((end, pause)) = *last
        && end.elapsed() < Duration::from_millis(100)
        && lock(&STATE).is_holding
    {
        return pause;
    }
    let start = Instant::now();
    let _ = signal_hook::low_level::raise(SIGSTOP);
    last.insert((Instant::now(), start.elapsed())).1
}

/// Under `nohup`, a closed terminal must not end the run.
fn hangup_is_ignored() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}

/// A caller that ignores SIGCHLD hands that on, and no child's status could then be collected.
pub fn expect_children() {
    // SAFETY: this installs no handler, and nothing else in the process has one for SIGCHLD.
    let _ = unsafe { nix::sys::signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) };
}
