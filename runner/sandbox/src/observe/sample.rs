//! `sample`: reads every process's maps at intervals. Passive, and blind to short-lived loads.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, Sender};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use super::{Disturbance, MappingSource, Recorder, maps};
use crate::processes;
use common::Result;
use files::{path, tree};

pub struct Sampler {
    recorder: Arc<Recorder>,
    /// False where it only helps seccomp. It then samples seldom, and ignores devices: it could see
    /// in the suite a kind of mapping that the filter did not see in the probe, which would then
    /// pass for a context.
    is_only_source: bool,
    /// What [`MappingSource::catch_up`] found the last time.
    before_suite: HashSet<maps::Mapping>,
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Sampler {
    pub fn new(recorder: Arc<Recorder>, is_only_source: bool) -> Self {
        Self { recorder, is_only_source, before_suite: HashSet::new(), running: None }
    }
}

impl MappingSource for Sampler {
    fn catch_up(&mut self) -> Result<()> {
        const INIT: i32 = 1;
        let record = |_: &Path, mapping: &_| self.recorder.devices.record_mapping(mapping);
        self.before_suite = sweep(&suite(&self.recorder, INIT), &self.before_suite, record);
        Ok(())
    }

    fn suite_started(&mut self, launcher: i32) {
        let (stop, stopped) = mpsc::channel();
        let (recorder, is_only_source) = (Arc::clone(&self.recorder), self.is_only_source);
        let interval = Duration::from_millis(if is_only_source { 5 } else { 200 });
        let thread = std::thread::spawn(move || {
            let mut seen = HashSet::new();
            loop {
                let begun = Instant::now();
                seen = sweep(&suite(&recorder, launcher), &seen, |process, mapping| {
                    if is_only_source {
                        recorder.devices.record_mapping(mapping);
                    }
                    recorder.files.record_mapping(process, mapping, SystemTime::now());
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

    fn finish(&mut self) -> Disturbance {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
        Disturbance::default()
    }
}

/// The folders of the suite's processes in `/proc`. `launcher` and those before it are sealrun's.
fn suite(recorder: &Recorder, launcher: i32) -> Vec<PathBuf> {
    let table = &recorder.files.processes();
    let Some(ancestor) = recorder.ancestor else {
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
