//! When an unchanged `stat` result shows that a file's content is unchanged.
//!
//! No program can set a ctime, but three kinds of write do not move it:
//!
//! - one in the same tick of the disk's clock as the write before it;
//! - one through a shared mapping, to a page that is dirty already;
//! - on tmpfs, nearly any write through a shared mapping.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::{Duration, SystemTime};

use crate::FileStat;
use crate::disk::FileSystem;

/// Part of each stored key that rests on these rules. It changes when they become stricter, so that
/// what was trusted under the old ones is read again.
pub const RULES: &[u8] = b"2";

/// By default Linux writes a dirty page back within 35 seconds.
const WRITEBACK: Duration = Duration::from_secs(120);

/// Whether the ctime in `file_stat` is so far before `begun` that a later one would differ from it.
/// False where a ctime means nothing, as on FAT and most of FUSE.
pub fn has_settled(file_system: FileSystem, file_stat: &FileStat, begun: SystemTime) -> bool {
    // The kernel's clock for files ticks 100 times a second or more. A server has its own clock.
    let settling = match file_system {
        FileSystem::Local | FileSystem::Memory | FileSystem::Overlay => Duration::from_millis(25),
        FileSystem::Network => Duration::from_secs(600),
        FileSystem::Fuse | FileSystem::Unknown => return false,
    };
    // Some file systems keep whole seconds.
    let rounding = Duration::from_secs(if file_stat.ctime().1 == 0 { 2 } else { 0 });
    file_stat.changed() + settling + rounding < begun
}

/// Whether every write to `file` from now on will change `file_stat`. Call this before reading it.
pub fn will_show_writes(file: &File, file_stat: &FileStat) -> bool {
    let (file_system, now) = (FileSystem::of(file), SystemTime::now());
    if !has_settled(file_system, file_stat, now) {
        return false;
    }
    // Once a page has been handed to the disk, the next write to it moves the file's times again.
    match file_system {
        FileSystem::Memory => false,
        // Through an overlay only a full sync reaches the pages, and a small file is read sooner.
        FileSystem::Overlay => {
            file_stat.changed() + WRITEBACK < now
                || file_stat.size() >= 1 << 20 && file.sync_data().is_ok()
        }
        _ => start_writeback(file),
    }
}

/// Hands the dirty pages of `file` to the disk, and does not wait for it to write them.
#[allow(unsafe_code)]
fn start_writeback(file: &File) -> bool {
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE;
    // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, flags) == 0 }
}

/// Whether `file` still has `file_stat`.
pub fn is_unchanged(file: &File, file_stat: &FileStat) -> bool {
    file.metadata().is_ok_and(|now| FileStat::of(&now) == *file_stat)
}

/// Waits until the kernel's clock for files has passed `time`, which takes one tick at most. A
/// change to a file that was made at that time then moves its ctime.
pub fn wait_for_next_tick(time: SystemTime) {
    let Ok(time) = time.duration_since(SystemTime::UNIX_EPOCH) else { return };
    // The bound is for a clock that has been set back.
    for _ in 0..25 {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
        if Duration::try_from(now).is_ok_and(|now| now > time) {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
