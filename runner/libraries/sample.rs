//! `sample`: reads every process's maps at intervals. Passive, and blind to short-lived loads.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use super::ledger::Ledger;
use super::{Disturbance, Source, maps};
use crate::files::{path, tree};
use crate::plan::OWN_PROCESSES;

pub struct Sampler {
    ledger: Arc<Ledger>,
    interval: Duration,
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Sampler {
    pub fn new(ledger: Arc<Ledger>) -> Self {
        Self::every(Duration::from_millis(5), ledger)
    }

    pub fn every(interval: Duration, ledger: Arc<Ledger>) -> Self {
        Self { ledger, interval, running: None }
    }
}

impl Source for Sampler {
    fn suite_started(&mut self) {
        let (stop, stopped) = mpsc::channel();
        let (ledger, interval) = (Arc::clone(&self.ledger), self.interval);
        let thread = std::thread::spawn(move || {
            let mut seen = HashSet::new();
            loop {
                let begun = Instant::now();
                seen = sweep(&ledger, &seen);
                // With many large processes, sampling takes at most a tenth of one CPU.
                if stopped.recv_timeout(interval.max(begun.elapsed() * 9))
                    != Err(RecvTimeoutError::Timeout)
                {
                    return;
                }
            }
        });
        self.running = Some((stop, thread));
    }

    fn finish(self: Box<Self>) -> Disturbance {
        if let Some((stop, thread)) = self.running {
            drop(stop);
            let _ = thread.join();
        }
        Disturbance::default()
    }
}

/// Enters the mappings that the last sweep had not seen, and returns all that there are now.
fn sweep(ledger: &Ledger, last: &HashSet<maps::Mapping>) -> HashSet<maps::Mapping> {
    let mut now = HashSet::new();
    for process in tree::children_if_any(&ledger.processes()) {
        if path::name(&process).parse::<u32>().is_ok_and(|pid| pid > OWN_PROCESSES) {
            for mapping in maps::read(&process) {
                if !last.contains(&mapping) && !now.contains(&mapping) {
                    ledger.enter_mapping(&process, &mapping, SystemTime::now());
                }
                now.insert(mapping);
            }
        }
    }
    now
}
