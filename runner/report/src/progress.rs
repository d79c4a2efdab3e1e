//! Says how far a long series of attempts has come: as a bar on a terminal, and else in a line now
//! and then.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const BETWEEN_LINES: Duration = Duration::from_secs(10);

pub struct Progress {
    bar: ProgressBar,
    noun: &'static str,
    deadline: Option<Instant>,
    last_line: Mutex<Instant>,
}

pub fn time_left(left: Duration) -> String {
    format!("about {} left", humantime::format_duration(Duration::from_secs(left.as_secs().max(1))))
}

impl Progress {
    pub fn new(total: usize, noun: &'static str, deadline: Option<Instant>) -> Self {
        let bar = ProgressBar::new(total as u64).with_finish(ProgressFinish::AndClear);
        if let Ok(style) = ProgressStyle::with_template("{wide_bar} {msg}") {
            bar.set_style(style);
        }
        Self { bar, noun, deadline, last_line: Mutex::new(Instant::now()) }
    }

    pub fn say(&self, text: &str) {
        self.bar.suspend(|| super::say(text));
    }

    pub fn step(&self) {
        self.bar.inc(1);
        let (done, total) = (self.bar.position(), self.bar.length().unwrap_or(0));
        let left = self.bar.elapsed().mul_f64(total.saturating_sub(done) as f64 / done as f64);
        let allowed =
            self.deadline.map_or(left, |end| end.saturating_duration_since(Instant::now()));
        let text = format!("{done} of {total} {}, {}", self.noun, time_left(left.min(allowed)));
        let mut last_line = self.last_line.lock().unwrap_or_else(PoisonError::into_inner);
        if self.bar.is_hidden() && last_line.elapsed() >= BETWEEN_LINES {
            *last_line = Instant::now();
            super::say(&format!("sealrun: {text}"));
        }
        self.bar.set_message(text);
    }
}
