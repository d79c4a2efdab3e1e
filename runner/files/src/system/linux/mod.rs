//! The calls that only Linux has, and what is known of its file systems.

mod inotify;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Advice, OFlags, StatFs};
use rustix::time::ClockId;

pub use self::inotify::{OpenWatcher, Watcher};
use crate::disk::FileSystem;

/// Opens a folder for looking up names in it.
pub const ONLY_TO_SEARCH: OFlags = OFlags::PATH;
/// The clock from which files get their times.
pub const FILE_CLOCK: ClockId = ClockId::RealtimeCoarse;
/// Whether `lseek` can be believed when it calls a part of a file a hole.
pub const TELLS_OF_HOLES: bool = true;

/// What tells this machine from another one that shares its home folder.
pub fn host_id() -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().to_owned()
}

/// The link reaches the binary even where no mount shows it.
pub fn own_program() -> PathBuf {
    "/proc/self/exe".into()
}

pub fn file_system(disk: &StatFs) -> FileSystem {
    match disk.f_type {
        0xEF53 | 0x5846_5342 | 0x9123_683E | 0x2FC1_2FC1 | 0xF2F5_2010 | 0xCA45_1A4E => {
            FileSystem::Local
        }
        0x0102_1994 | 0x8584_58F6 => FileSystem::Memory,
        0x794C_7630 => FileSystem::Overlay,
        0x6969 | 0x0BD0_0BD0 | 0x4750_4653 | 0x00C3_6400 => FileSystem::Network,
        0x6573_5546 => FileSystem::Fuse,
        _ => FileSystem::Unknown,
    }
}

/// Whether a folder here has one link for each folder in it, as on ext4, XFS and tmpfs.
pub fn counts_folders_as_links(path: &Path) -> bool {
    rustix::fs::statfs(path)
        .is_ok_and(|disk| matches!(disk.f_type, 0xEF53 | 0x5846_5342 | 0x0102_1994))
}

/// Has the empty file `to` share the blocks of `from`.
pub fn reflink(from: &File, to: &File) -> io::Result<()> {
    Ok(rustix::fs::ioctl_ficlone(to, from)?)
}

/// Asks the disk to start on a part of `file` that has just been written.
pub fn start_writing(file: &File, start: u64, length: u64) {
    // For dirty pages, this advice only starts their writing.
    let _ = rustix::fs::fadvise(file, start, length.try_into().ok(), Advice::DontNeed);
}

/// Hands the dirty pages of `file` to the disk, and does not wait for it to write them.
#[allow(unsafe_code)]
pub fn start_writeback(file: &File) -> bool {
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE;
    // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, flags) == 0 }
}
