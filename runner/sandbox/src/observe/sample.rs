//! `sample`: reads every process's maps at intervals. Passive, and blind to short-lived loads.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, Sender};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use super::devices::WatchedDevices;
use super::mapped_files::MappedFiles;
use super::{Disturbance, MappingSource, Target, maps};
use crate::processes;
use common::Result;
use files::{path, tree};

pub struct Sampler {
    mapped_files: Arc<MappedFiles>,
    devices: Arc<WatchedDevices>,
    interval: Duration,
    /// The process that the suite descends from, where the process table is the host's.
    ancestor: Option<i32>,
    /// What [`MappingSource::catch_up`] found the last time.
    before_suite: HashSet<maps::Mapping>,
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Sampler {
    pub fn every(
        interval: Duration,
        target: &Target,
        mapped_files: Arc<MappedFiles>,
        devices: Arc<WatchedDevices>,
    ) -> Self {
        let ancestor = if target.has_own_proc { None } else { Some(target.pid) };
        let before_suite = HashSet::new();
        Self { mapped_files, devices, interval, ancestor, before_suite, running: None }
    }
}

impl MappingSource for Sampler {
    fn catch_up(&mut self) -> Result<()> {
        const INIT: i32 = 1;
        let processes = suite(&self.mapped_files.processes(), self.ancestor, INIT);
        self.before_suite = sweep(&processes, &self.before_suite, |_, mapping| {
            self.devices.record_mapping(mapping)
        });
        Ok(())
    }

    fn suite_started(&mut self, launcher: i32) {
        let (stop, stopped) = mpsc::channel();
        let (mapped_files, devices) = (Arc::clone(&self.mapped_files), Arc::clone(&self.devices));
        let (interval, ancestor) = (self.interval, self.ancestor);
        let thread = std::thread::spawn(move || {
            let mut seen = HashSet::new();
            loop {
                let begun = Instant::now();
                let processes = suite(&mapped_files.processes(), ancestor, launcher);
                seen = sweep(&processes, &seen, |process, mapping| {
                    devices.record_mapping(mapping);
                    mapped_files.record_mapping(process, mapping, SystemTime::now());
                });
                // With many large processes, sampling takes at most a tenth of one CPU.
                let pause = interval.max(begun.elapsed() * 9);
                if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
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

/// Records the mappings that the last sweep had not seen, and returns all that there are now.
fn sweep(
    suite: &[PathBuf],
    last: &HashSet<maps::Mapping>,
    record: impl Fn(&Path, &maps::Mapping),
) -> HashSet<maps::Mapping> {
    let mut now = HashSet::new();
    for process in suite {
        for mapping in maps::read(process) {
            if !last.contains(&mapping) && !now.contains(&mapping) {
                record(process, &mapping);
            }
            now.insert(mapping);
        }
    }
    now
}
