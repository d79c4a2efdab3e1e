//! `sample`: reads every process's maps at intervals. Passive, and blind to short-lived loads.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use super::mapped_files::MappedFiles;
use super::{Disturbance, Source, Target, maps};
use crate::util::files::{path, processes, tree};

pub struct Sampler {
    mapped_files: Arc<MappedFiles>,
    interval: Duration,
    /// Whom the suite descends from, where the process table is the host's.
    ancestor: Option<i32>,
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Sampler {
    pub fn new(target: &Target, mapped_files: Arc<MappedFiles>) -> Self {
        Self::every(Duration::from_millis(5), target, mapped_files)
    }

    pub fn every(interval: Duration, target: &Target, mapped_files: Arc<MappedFiles>) -> Self {
        let ancestor = (!target.has_own_proc).then_some(target.pid);
        Self { mapped_files, interval, ancestor, running: None }
    }
}

impl Source for Sampler {
    fn suite_started(&mut self, launcher: i32) {
        let (stop, stopped) = mpsc::channel();
        let (mapped_files, interval, ancestor) =
            (Arc::clone(&self.mapped_files), self.interval, self.ancestor);
        let thread = std::thread::spawn(move || {
            let mut seen = HashSet::new();
            loop {
                let begun = Instant::now();
                seen = sweep(
                    &mapped_files,
                    &suite(&mapped_files.processes(), ancestor, launcher),
                    &seen,
                );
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

/// The folders of the suite's processes in `table`. `launcher` and those before it are sealrun's.
fn suite(table: &Path, ancestor: Option<i32>, launcher: i32) -> Vec<PathBuf> {
    let Some(ancestor) = ancestor else {
        let mut all = tree::children_if_any(table);
        all.retain(|process| path::name(process).parse::<i32>().is_ok_and(|pid| pid > launcher));
        return all;
    };
    let pids = processes::descendants(table, ancestor).into_iter().map(|process| process.pid);
    pids.filter(|pid| *pid != launcher).map(|pid| table.join(pid.to_string())).collect()
}

/// Enters the mappings that the last sweep had not seen, and returns all that there are now.
fn sweep(
    mapped_files: &MappedFiles,
    suite: &[PathBuf],
    last: &HashSet<maps::Mapping>,
) -> HashSet<maps::Mapping> {
    let mut now = HashSet::new();
    for process in suite {
        for mapping in maps::read(process) {
            if !last.contains(&mapping) && !now.contains(&mapping) {
                mapped_files.enter_mapping(process, &mapping, SystemTime::now());
            }
            now.insert(mapping);
        }
    }
    now
}
