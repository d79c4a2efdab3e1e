//! `perf`: the kernel's feed of mappings. Complete, and the suite never waits for it.
//!
//! Code and data have rings of their own, so that a flood of data mappings can neither slow the
//! suite with wake-ups nor crowd a library out. Data is watched only where there are devices to watch.

use std::collections::HashSet;
use std::io::{PipeReader, PipeWriter};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::SystemTime;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::devices::Devices;
use super::mapped_files::MappedFiles;
use super::maps::Mapping;
use super::ring::{PerfRecord, Ring, Subject, records};
use super::{Disturbance, Source};
use crate::container;
use common::Result;
use files::OrCannot;

/// No record is longer: a path, and some numbers.
const LONGEST_RECORD: usize = 4096 + 128;

const DOZE: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

pub struct Perf {
    pid: i32,
    mapped_files: Arc<MappedFiles>,
    devices: Arc<Devices>,
    /// The rings for code, until the suite begins and `code` reads them.
    waiting: Vec<Ring>,
    code: Option<Reader>,
    data: Option<Reader>,
    /// Whether a process has run under these events before the suite.
    is_used: bool,
}

impl Perf {
    pub fn open(pid: i32, mapped_files: Arc<MappedFiles>, devices: Arc<Devices>) -> Result<Self> {
        let mut perf = Self {
            pid,
            mapped_files,
            devices,
            waiting: Vec::new(),
            code: None,
            data: None,
            is_used: false,
        };
        perf.open_rings()?;
        Ok(perf)
    }

    fn open_rings(&mut self) -> Result<()> {
        let pid = self.pid;
        let open = |subject| {
            Ring::open_all(pid, subject)
                .cannot("open a perf event")
                .map_err(|error| error.cure(cure()))
        };
        self.waiting = open(Subject::Code)?;
        if !self.devices.is_empty() {
            self.read_data(open(Subject::Data)?)?;
        }
        Ok(())
    }

    fn read_data(&mut self, rings: Vec<Ring>) -> Result<()> {
        let devices = Arc::clone(&self.devices);
        self.data = Some(Reader::start(rings, move |_, mapping, _| {
            devices.enter_mapping(&mapping);
            true
        })?);
        Ok(())
    }

    /// Enters the data mappings that are still waiting, and returns their rings.
    fn stop_reading_data(&mut self) -> Option<Vec<Ring>> {
        let (rings, lost) = self.data.take()?.finish();
        if lost > 0 {
            self.devices.note_gap();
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

impl Source for Perf {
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
        let (mapped_files, mut known) = (Arc::clone(&self.mapped_files), HashSet::new());
        let enter = move |pid, mapping: Mapping, when| {
            mapped_files.enter_mapping(&PathBuf::from(format!("/proc/{pid}")), &mapping, when);
            mapping.is_anonymous() || !known.insert(mapping.path)
        };
        self.code = Some(Reader::start(std::mem::take(&mut self.waiting), enter)?);
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Disturbance {
        self.stop_reading_data();
        let lost = self.code.map_or(0, |reader| reader.finish().1);
        Disturbance { lost, ..Disturbance::default() }
    }
}

/// Takes in a mapping, with its process and its time. It returns whether the mapping was routine.
trait Enter: FnMut(u32, Mapping, SystemTime) -> bool + Send + 'static {}
impl<T: FnMut(u32, Mapping, SystemTime) -> bool + Send + 'static> Enter for T {}

/// A thread that empties a set of rings.
struct Reader {
    stop: PipeWriter,
    thread: JoinHandle<(Vec<Ring>, u64)>,
}

impl Reader {
    fn start(rings: Vec<Ring>, enter: impl Enter) -> Result<Self> {
        let (stopped, stop) = io::pipe().cannot("make a pipe")?;
        let thread = std::thread::spawn(move || {
            let lost = follow(&rings, &stopped, enter);
            (rings, lost)
        });
        Ok(Self { stop, thread })
    }

    /// Reads the last records. Returns the rings, and how many records the kernel dropped.
    fn finish(self) -> (Vec<Ring>, u64) {
        drop(self.stop);
        self.thread.join().expect("reading events does not panic")
    }
}

/// Returns how many records the kernel dropped.
fn follow(rings: &[Ring], stopped: &PipeReader, mut enter: impl Enter) -> u64 {
    let mut lost = 0;
    // The kernel reports a loss with the next record that fits, and there may be no next one.
    let mut maybe_losing = vec![false; rings.len()];
    let mut is_routine = false;
    loop {
        // Waking this thread costs the suite time, so it dozes while nothing new is being mapped.
        if is_routine {
            let _ = rustix::event::poll(&mut [PollFd::new(stopped, PollFlags::IN)], Some(&DOZE));
        }
        is_routine = true;
        let mut waiting: Vec<_> =
            rings.iter().map(|ring| PollFd::new(&ring.event, PollFlags::IN)).collect();
        waiting.push(PollFd::new(stopped, PollFlags::IN));
        let polled = rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, None));
        let last =
            polled.is_err() || waiting.iter().any(|fd| fd.revents().contains(PollFlags::HUP));
        for (ring, maybe_losing) in rings.iter().zip(&mut maybe_losing) {
            let bytes = ring.take();
            if !bytes.is_empty() {
                is_routine &= bytes.len() < ring.bytes / 8;
                *maybe_losing = bytes.len() + LONGEST_RECORD > ring.bytes;
            }
            for record in records(&bytes) {
                match record {
                    PerfRecord::Mapped { pid, mapping, when } => {
                        is_routine &= enter(pid, mapping, when);
                    }
                    PerfRecord::Lost(count) => lost += count,
                    PerfRecord::Other => {}
                }
            }
        }
        if last {
            return lost + u64::from(polled.is_err() || maybe_losing.contains(&true));
        }
    }
}
