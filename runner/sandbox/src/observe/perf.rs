//! `perf`: the kernel's feed of mappings. Complete, and the suite never waits for it.
//!
//! Code and data have rings of their own, so that a flood of data mappings can neither slow the
//! suite with wake-ups nor crowd a library out. Data is watched only where there are devices to watch.

use std::collections::HashSet;
use std::fs;
use std::io::PipeReader;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::maps::Mapping;
use super::ring::{PerfRecord, Ring, RingKind, records};
use super::{Disturbance, MappingSource, Recorder};
use crate::container;
use crate::threads::PollingThread;
use common::{Error, Result};
use files::OrCannot;

/// No record is longer: a path, and some numbers.
const LONGEST_RECORD: usize = 4096 + 128;

const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

pub struct Perf {
    pid: i32,
    recorder: Arc<Recorder>,
    /// The rings for code, until the suite begins and `code` reads them.
    waiting: Vec<Ring>,
    code: Option<PollingThread<ReadRings>>,
    data: Option<PollingThread<ReadRings>>,
    /// Whether a process has run under these events before the suite.
    is_used: bool,
}

impl Perf {
    pub fn open(pid: i32, recorder: Arc<Recorder>) -> Result<Self> {
        let mut perf =
            Self { pid, recorder, waiting: Vec::new(), code: None, data: None, is_used: false };
        perf.open_rings()?;
        Ok(perf)
    }

    fn open_rings(&mut self) -> Result<()> {
        let pid = self.pid;
        let with_cure = |error: Error| error.cure(cure());
        let open = |kind| Ring::open_all(pid, kind).cannot("open a perf event").map_err(with_cure);
        self.waiting = open(RingKind::Code)?;
        if !self.recorder.devices.is_empty() {
            self.read_data(open(RingKind::Data)?)?;
        }
        Ok(())
    }

    fn read_data(&mut self, rings: Vec<Ring>) -> Result<()> {
        let recorder = Arc::clone(&self.recorder);
        self.data = Some(start_reading(rings, move |_, mapping, _| {
            recorder.devices.record_mapping(&mapping);
            true
        })?);
        Ok(())
    }

    /// Records the data mappings that are still waiting, and returns their rings.
    fn stop_reading_data(&mut self) -> Option<Vec<Ring>> {
        let ReadRings { rings, lost } = stop_reading(self.data.take()?);
        if lost > 0 {
            self.recorder.devices.note_gap();
        }
        Some(rings)
    }
}

fn cure() -> String {
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    match paranoia.trim().parse::<i32>() {
        Ok(3..) => "run `sudo sysctl kernel.perf_event_paranoid=2`".into(),
        Ok(_) => format!(
            "`perf_event_paranoid` allows it, so look for a seccomp filter; {}",
            container::how_to_allow(&[container::NO_SECCOMP])
        ),
        Err(_) => "use a kernel that has perf events".into(),
    }
}

impl MappingSource for Perf {
    fn catch_up(&mut self) -> Result<()> {
        self.is_used = true;
        match self.stop_reading_data() {
            Some(rings) => self.read_data(rings),
            None => Ok(()),
        }
    }

    fn begin(&mut self) -> Result<()> {
        // Emptying the rings would not do. The kernel may swap a parent's events with its child's,
        // so an earlier child's `execve` can use up `enable_on_exec`, and leave the suite unwatched.
        if self.is_used {
            self.stop_reading_data();
            self.waiting.clear();
            self.open_rings()?;
        }
        let recorder = Arc::clone(&self.recorder);
        let mut known = HashSet::new();
        let record = move |pid, mapping: Mapping, when| {
            recorder.files.record_mapping(&PathBuf::from(format!("/proc/{pid}")), &mapping, when);
            mapping.is_anonymous() || !known.insert(mapping.path)
        };
        self.code = Some(start_reading(std::mem::take(&mut self.waiting), record)?);
        Ok(())
    }

    fn finish(&mut self) -> Disturbance {
        self.stop_reading_data();
        let lost = self.code.take().map_or(0, |reader| stop_reading(reader).lost);
        Disturbance { lost, ..Disturbance::default() }
    }
}

struct ReadRings {
    rings: Vec<Ring>,
    /// How many records the kernel dropped.
    lost: u64,
}

/// `record` gets each mapping, with its process and its time, and returns whether it was routine.
fn start_reading(
    rings: Vec<Ring>,
    record: impl FnMut(u32, Mapping, SystemTime) -> bool + Send + 'static,
) -> Result<PollingThread<ReadRings>> {
    let read = move |stopped| ReadRings { lost: follow(&rings, &stopped, record), rings };
    PollingThread::start(read).cannot("start reading perf's events")
}

/// Reads the last records first.
fn stop_reading(reader: PollingThread<ReadRings>) -> ReadRings {
    reader.finish().expect("reading events does not panic")
}

/// Returns how many records the kernel dropped.
fn follow(
    rings: &[Ring],
    stopped: &PipeReader,
    mut record: impl FnMut(u32, Mapping, SystemTime) -> bool,
) -> u64 {
    let mut lost = 0;
    // The kernel reports a loss with the next record that fits, and there may be no next one.
    let mut maybe_losing = vec![false; rings.len()];
    let mut is_routine = false;
    loop {
        // Waking this thread costs the suite time, so it pauses while nothing new is being mapped.
        if is_routine {
            let _ = rustix::event::poll(&mut [PollFd::new(stopped, PollFlags::IN)], Some(&PAUSE));
        }
        is_routine = true;
        let mut waiting: Vec<_> =
            rings.iter().map(|ring| PollFd::new(&ring.event, PollFlags::IN)).collect();
        waiting.push(PollFd::new(stopped, PollFlags::IN));
        let polled = rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, None));
        let is_last =
            polled.is_err() || waiting.iter().any(|fd| fd.revents().contains(PollFlags::HUP));
        for (ring, maybe_losing) in rings.iter().zip(&mut maybe_losing) {
            let bytes = ring.take();
            if !bytes.is_empty() {
                is_routine &= bytes.len() < ring.bytes / 8;
                *maybe_losing = bytes.len() + LONGEST_RECORD > ring.bytes;
            }
            for event in records(&bytes) {
                match event {
                    PerfRecord::Mapped { pid, mapping, when } => {
                        is_routine &= record(pid, mapping, when)
                    }
                    PerfRecord::Lost(count) => lost += count,
                    PerfRecord::Other => {}
                }
            }
        }
        if is_last {
            return lost + u64::from(polled.is_err() || maybe_losing.contains(&true));
        }
    }
}
