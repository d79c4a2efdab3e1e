//! `sample`: reads every process's maps at intervals. Passive, and blind to short-lived loads.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use super::ledger::Ledger;
use super::{Disturbance, Source, Target, maps};
use crate::util::files::{path, processes, tree};

pub struct Sampler {
    ledger: Arc<Ledger>,
    interval: Duration,
    /// Whom the suite descends from, where the process table is the host's.
    ancestor: Option<i32>,
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Sampler {
    pub fn new(target: &Target, ledger: Arc<Ledger>) -> Self {
        Self::every(Duration::from_millis(5), target, ledger)
    }

    pub fn every(interval: Duration, target: &Target, ledger: Arc<Ledger>) -> Self {
        let ancestor = (!target.has_own_proc).then_some(target.pid);
        Self { ledger, interval, ancestor, running: None }
    }
}

impl Source for Sampler {
    fn suite_started(&mut self, leader: i32) {
        let (stop, stopped) = mpsc::channel();
        let (ledger, interval, ancestor) = (Arc::clone(&self.ledger), self.interval, self.ancestor);
        let thread = std::thread::spawn(move || {
            let mut seen = HashSet::new();
            loop {
                let begun = Instant::now();
                seen = sweep(&ledger, &suite(&ledger.processes(), ancestor, leader), &seen);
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

/// The folders of the suite's processes in `table`. `leader` and those before it are sealrun's.
fn suite(table: &Path, ancestor: Option<i32>, leader: i32) -> Vec<PathBuf> {
    let Some(ancestor) = ancestor else {
        let mut all = tree::children_if_any(table);
        all.retain(|process| path::name(process).parse::<i32>().is_ok_and(|pid| pid > leader));
        return all;
    };
    let pids = processes::descendants(table, ancestor).into_iter().map(|process| process.pid);
    pids.filter(|pid| *pid != leader).map(|pid| table.join(pid.to_string())).collect()
}

/// Enters the mappings that the last sweep had not seen, and returns all that there are now.
fn sweep(
    ledger: &Ledger,
    suite: &[PathBuf],
    last: &HashSet<maps::Mapping>,
) -> HashSet<maps::Mapping> {
    let mut now = HashSet::new();
    for process in suite {
        for mapping in maps::read(process) {
            if !last.contains(&mapping) && !now.contains(&mapping) {
                ledger.enter_mapping(process, &mapping, SystemTime::now());
            }
            now.insert(mapping);
        }
    }
    now
}
