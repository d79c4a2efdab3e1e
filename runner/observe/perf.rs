//! `perf`: the kernel's feed of executable mappings. Complete, and the suite never waits for it.

use std::collections::HashSet;
use std::fs;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use perf_event_open_sys::bindings as abi;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::mm::{MapFlags, ProtFlags};

use super::mapped_files::MappedFiles;
use super::maps::Mapping;
use super::{Disturbance, Source};
use crate::util::error::{OrCannot, Result};
use crate::util::files::path;

/// Half of what the kernel lets a user lock for each CPU by default.
const RING_BYTES: usize = 256 << 10;
/// No record is longer: a path, and some numbers.
const LONGEST_RECORD: usize = 4096 + 128;

const DOZE: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

pub struct Perf {
    stop: PipeWriter,
    thread: JoinHandle<u64>,
}

impl Perf {
    pub fn open(pid: i32, mapped_files: Arc<MappedFiles>) -> Result<Self> {
        let open_all = |bytes| {
            cpus()?
                .into_iter()
                .map(|cpu| Ring::open(pid, cpu, bytes))
                .collect::<io::Result<Vec<_>>>()
        };
        // Several runs at once share the user's allowance of locked memory.
        let rings = open_all(RING_BYTES)
            .or_else(|_| open_all(RING_BYTES / 4))
            .cannot("open a perf event")
            .map_err(|error| error.cure(cure()))?;
        let (stopped, stop) = io::pipe().cannot("make a pipe")?;
        Ok(Self {
            stop,
            thread: std::thread::spawn(move || follow(&rings, &stopped, &mapped_files)),
        })
    }
}

fn cure() -> &'static str {
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    match paranoia.trim().parse::<i32>() {
        Ok(3..) => "run `sudo sysctl kernel.perf_event_paranoid=2`",
        Ok(_) => {
            "`perf_event_paranoid` allows it, so look for a seccomp filter; Docker's goes with \
             `--security-opt seccomp=unconfined`"
        }
        Err(_) => "use a kernel that has perf events",
    }
}

impl Source for Perf {
    fn finish(self: Box<Self>) -> Disturbance {
        drop(self.stop);
        Disturbance {
            lost: self.thread.join().expect("reading events does not panic"),
            ..Disturbance::default()
        }
    }
}

/// An event that children inherit can only have a ring if it is tied to one CPU.
fn cpus() -> io::Result<Vec<i32>> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online")?;
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let ranges: Option<Vec<_>> = list.trim().split(',').map(range).collect();
    Ok(ranges
        .ok_or_else(|| io::Error::other("cannot tell which CPUs are online"))?
        .into_iter()
        .flatten()
        .collect())
}

/// Returns how many records the kernel dropped.
fn follow(rings: &[Ring], stopped: &PipeReader, mapped_files: &MappedFiles) -> u64 {
    let mut lost = 0;
    // The kernel reports a loss with the next record that fits, and there may be no next one.
    let mut maybe_losing = vec![false; rings.len()];
    let (mut known, mut is_routine) = (HashSet::new(), false);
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
                        is_routine &= mapping.is_anonymous() || !known.insert(mapping.path.clone());
                        mapped_files.enter_mapping(
                            &PathBuf::from(format!("/proc/{pid}")),
                            &mapping,
                            when,
                        );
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

enum PerfRecord {
    Mapped { pid: u32, mapping: Mapping, when: SystemTime },
    Lost(u64),
    Other,
}

/// The layouts are those of `linux/perf_event.h`, each with the time appended.
fn records(mut bytes: &[u8]) -> impl Iterator<Item = PerfRecord> {
    fn field<const N: usize>(record: &[u8], offset: usize) -> Option<[u8; N]> {
        record.get(offset..)?.first_chunk().copied()
    }
    std::iter::from_fn(move || {
        let size = usize::from(u16::from_ne_bytes(field(bytes, 6)?)).max(8);
        let record;
        (record, bytes) = bytes.split_at_checked(size)?;
        let long = |offset| field(record, offset).map(u64::from_ne_bytes);
        Some(match u32::from_ne_bytes(field(record, 0)?) {
            abi::PERF_RECORD_MMAP2 => PerfRecord::Mapped {
                pid: u32::from_ne_bytes(field(record, 8)?),
                mapping: Mapping {
                    start: long(16)?,
                    end: long(16)? + long(24)?,
                    inode: long(48)?,
                    path: path::from_bytes(record.get(72..)?.split(|&byte| byte == 0).next()?),
                },
                when: UNIX_EPOCH + Duration::from_nanos(long(size - 8)?),
            },
            abi::PERF_RECORD_LOST => PerfRecord::Lost(long(16)?),
            _ => PerfRecord::Other,
        })
    })
}

/// One CPU's buffer: a page of header, then `bytes` of records.
struct Ring {
    event: OwnedFd,
    memory: *mut u8,
    bytes: usize,
}

// SAFETY: the mapping belongs to this value alone, and is tied to no thread.
unsafe impl Send for Ring {}

impl Ring {
    fn open(pid: i32, cpu: i32, bytes: usize) -> io::Result<Self> {
        let mut attributes = abi::perf_event_attr {
            type_: abi::PERF_TYPE_SOFTWARE,
            size: abi::PERF_ATTR_SIZE_VER5,
            config: abi::PERF_COUNT_SW_DUMMY.into(),
            sample_type: abi::PERF_SAMPLE_TIME.into(),
            clockid: libc::CLOCK_REALTIME,
            ..Default::default()
        };
        // Off in init itself, and on in each descendant from its first `execve`.
        attributes.set_disabled(1);
        attributes.set_inherit(1);
        attributes.set_enable_on_exec(1);
        attributes.set_exclude_kernel(1);
        attributes.set_exclude_hv(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_sample_id_all(1);
        attributes.set_use_clockid(1);
        // Wake up for every record: the sooner a file is opened, the less can have happened to it.
        // Each wake-up costs the suite an interrupt, but a timer misses most short-lived files.
        attributes.set_watermark(1);
        attributes.__bindgen_anon_2.wakeup_watermark = 1;
        // SAFETY: `attributes` is at least as large as its `size` says, and outlives the call.
        let fd = unsafe {
            perf_event_open_sys::perf_event_open(
                &raw mut attributes,
                pid,
                cpu,
                -1,
                abi::PERF_FLAG_FD_CLOEXEC.into(),
            )
        };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
        let event = unsafe { OwnedFd::from_raw_fd(fd) };
        let length = rustix::param::page_size() + bytes;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let memory = unsafe {
            rustix::mm::mmap(
                std::ptr::null_mut(),
                length,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::SHARED,
                &event,
                0,
            )?
        };
        Ok(Self { event, memory: memory.cast(), bytes })
    }

    /// Copies out the whole records that are waiting, and frees their space.
    fn take(&self) -> Vec<u8> {
        let header = self.memory.cast::<abi::perf_event_mmap_page>();
        // SAFETY: the first page is a `perf_event_mmap_page`. Both counters are aligned, live as
        // long as `self`, and are only ever read and written whole.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*header).data_head),
                AtomicU64::from_ptr(&raw mut (*header).data_tail),
            )
        };
        let (from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let within = |count: u64| usize::try_from(count).unwrap_or(usize::MAX).min(self.bytes);
        let (start, length) = (within(from % self.bytes as u64), within(to.wrapping_sub(from)));
        let first = length.min(self.bytes - start);
        // SAFETY: both slices lie within the `bytes` that follow the header, and the kernel leaves
        // everything between tail and head alone until the tail moves.
        let records = unsafe {
            let data = self.memory.add(rustix::param::page_size());
            [
                std::slice::from_raw_parts(data.add(start), first),
                std::slice::from_raw_parts(data, length - first),
            ]
            .concat()
        };
        tail.store(to, Ordering::Release);
        records
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and no reference into it outlives `take`.
        let _ = unsafe {
            rustix::mm::munmap(self.memory.cast(), rustix::param::page_size() + self.bytes)
        };
    }
}
