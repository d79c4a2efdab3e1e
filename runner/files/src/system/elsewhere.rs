//! What stands in for Linux's calls on macOS. Each answer is the one that costs time, and never the
//! one that could hide a change.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, StatFs};
use rustix::time::ClockId;

use crate::disk::FileSystem;
use crate::watcher::{Events, Places};

pub const ONLY_TO_SEARCH: OFlags = OFlags::DIRECTORY;
pub const FILE_CLOCK: ClockId = ClockId::Realtime;
/// APFS has been seen to report holes where a file has data, and a copy would have zeros there.
pub const TELLS_OF_HOLES: bool = false;

const CANNOT_WATCH: &str = "files can be watched only on Linux";

/// A Mac takes its name from the network that it is on, so the hardware's id comes first.
pub fn host_id() -> Vec<u8> {
    #[cfg(target_os = "macos")]
    #[allow(unsafe_code)]
    {
        let (mut id, patience) = ([0; 16], libc::timespec { tv_sec: 5, tv_nsec: 0 });
        // SAFETY: the call writes a UUID, which has 16 bytes, and keeps neither pointer.
        if unsafe { libc::gethostuuid(id.as_mut_ptr(), &raw const patience) } == 0 {
            return hex::encode(id).into();
        }
    }
    rustix::system::uname().nodename().to_bytes().to_owned()
}

/// It is empty if the system does not say, and a command then fails to start.
pub fn own_program() -> PathBuf {
    std::env::current_exe().unwrap_or_default()
}

/// When a write moves a file's times here has not been established, so no stamp may be trusted.
pub fn file_system(_disk: &StatFs) -> FileSystem {
    FileSystem::Unknown
}

pub fn counts_folders_as_links(_path: &Path) -> bool {
    false
}

pub fn reflink(_from: &File, _to: &File) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

/// The sync at the end then does all the writing.
pub fn start_writing(_file: &File, _start: u64, _length: u64) {}

pub fn start_writeback(_file: &File) -> bool {
    false
}

/// None can be made.
pub enum Watcher {}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match *self {}
    }
}

impl Watcher {
    pub fn of_names(_folders: Places) -> io::Result<Self> {
        Err(io::Error::new(ErrorKind::Unsupported, CANNOT_WATCH))
    }

    pub fn drain(&self, _events: &mut Events) {
        match *self {}
    }
}

pub struct OpenWatcher;

impl OpenWatcher {
    pub fn start(_places: Places) -> Self {
        Self
    }

    pub fn finish(self) -> Events {
        Events { lost: Some(CANNOT_WATCH.into()), ..Events::default() }
    }
}
