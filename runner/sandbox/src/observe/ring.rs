//! The buffers into which the kernel writes perf's records, and the layout of those records.

use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io, ptr, slice};

use perf_event_open_sys::{bindings as abi, perf_event_open};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

use super::maps::Mapping;
use files::path;

/// The mappings that a ring is told of.
#[derive(Clone, Copy)]
pub enum RingKind {
    /// The executable ones.
    Code,
    /// All the others, anonymous memory among them.
    Data,
}

/// An event that children inherit can only have a ring if it is tied to one CPU.
fn cpus() -> io::Result<Vec<i32>> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online")?;
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let ranges: Option<Vec<_>> = list.trim().split(',').map(range).collect();
    let ranges = ranges.ok_or_else(|| io::Error::other("cannot tell which CPUs are online"))?;
    Ok(ranges.into_iter().flatten().collect())
}

pub enum PerfRecord {
    Mapped { pid: u32, mapping: Mapping, when: SystemTime },
    Lost(u64),
    Other,
}

/// The layouts are those of `linux/perf_event.h`, each with the time appended.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = PerfRecord> {
    fn field<const N: usize>(record: &[u8], offset: usize) -> Option<[u8; N]> {
        record.get(offset..)?.first_chunk().copied()
    }
    std::iter::from_fn(move || {
        let size = usize::from(u16::from_ne_bytes(field(bytes, 6)?)).max(8);
        let record;
        (record, bytes) = bytes.split_at_checked(size)?;
        let long = |offset| field(record, offset).map(u64::from_ne_bytes);
        let word = |offset| field(record, offset).map(i32::from_ne_bytes);
        Some(match u32::from_ne_bytes(field(record, 0)?) {
            abi::PERF_RECORD_MMAP2 => PerfRecord::Mapped {
                pid: u32::from_ne_bytes(field(record, 8)?),
                mapping: Mapping {
                    start: long(16)?,
                    end: long(16)? + long(24)?,
                    inode: long(48)?,
                    is_code: word(64)? & libc::PROT_EXEC != 0,
                    is_shared: word(68)? & libc::MAP_SHARED != 0,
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
pub struct Ring {
    pub event: OwnedFd,
    memory: *mut u8,
    pub bytes: usize,
}

// SAFETY: the mapping belongs to this value alone, and is tied to no thread.
unsafe impl Send for Ring {}

impl Ring {
    /// A ring on each CPU, for the descendants of `pid`.
    pub fn open_all(pid: i32, kind: RingKind) -> io::Result<Vec<Self>> {
        // Together these are three quarters of what the kernel lets a user lock for each CPU.
        let bytes = match kind {
            RingKind::Code => 256 << 10,
            RingKind::Data => 128 << 10,
        };
        let open = |bytes| -> io::Result<Vec<Self>> {
            cpus()?.into_iter().map(|cpu| Self::open(pid, cpu, kind, bytes)).collect()
        };
        // Several runs at once share that allowance.
        open(bytes).or_else(|_| open(bytes / 4))
    }

    fn open(pid: i32, cpu: i32, kind: RingKind, bytes: usize) -> io::Result<Self> {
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
        attributes.set_mmap2(1);
        attributes.set_sample_id_all(1);
        attributes.set_use_clockid(1);
        attributes.set_watermark(1);
        match kind {
            // Wake up for every record: the sooner a file is opened, the less can have happened to
            // it. Each wake-up costs the suite an interrupt, but a timer misses short-lived files.
            RingKind::Code => {
                attributes.set_mmap(1);
                attributes.__bindgen_anon_2.wakeup_watermark = 1;
            }
            // These records are many, and only their names are wanted, so they are read in batches.
            RingKind::Data => {
                attributes.set_mmap_data(1);
                attributes.__bindgen_anon_2.wakeup_watermark =
                    u32::try_from(bytes / 4).map_err(io::Error::other)?;
            }
        }
        let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: `attributes` is at least as large as its `size` says, and outlives the call.
        let fd = unsafe { perf_event_open(&raw mut attributes, pid, cpu, -1, flags) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
        let event = unsafe { OwnedFd::from_raw_fd(fd) };
        let (length, access) = (page_size() + bytes, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let memory = unsafe { mmap(ptr::null_mut(), length, access, MapFlags::SHARED, &event, 0)? };
        Ok(Self { event, memory: memory.cast(), bytes })
    }

    /// Copies out the whole records that are waiting, and frees their space.
    pub fn take(&self) -> Vec<u8> {
        let header = self.memory.cast::<abi::perf_event_mmap_page>();
        // SAFETY: the first page is a `perf_event_mmap_page`. Both counters are aligned, live as
        // long as `self`, and are only ever read and written whole.
        let [head, tail] = unsafe {
            [&raw mut (*header).data_head, &raw mut (*header).data_tail]
                .map(|counter| AtomicU64::from_ptr(counter))
        };
        let (from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let within = |count: u64| usize::try_from(count).unwrap_or(usize::MAX).min(self.bytes);
        let (start, length) = (within(from % self.bytes as u64), within(to.wrapping_sub(from)));
        let first = length.min(self.bytes - start);
        // SAFETY: both slices lie within the `bytes` that follow the header, and the kernel leaves
        // everything between tail and head alone until the tail moves.
        let records = unsafe {
            let data = self.memory.add(page_size());
            let wrapped = slice::from_raw_parts(data, length - first);
            [slice::from_raw_parts(data.add(start), first), wrapped].concat()
        };
        tail.store(to, Ordering::Release);
        records
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and no reference into it outlives `take`.
        let _ = unsafe { munmap(self.memory.cast(), page_size() + self.bytes) };
    }
}
