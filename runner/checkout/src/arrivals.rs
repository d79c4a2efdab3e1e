//! Notes the names that come and go in some folders.
//!
//! A folder's ctime says that something came or went, and not what. An editor's swap file would
//! then hide a file that was there only for a while.

use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use files::path;

pub struct Arrivals {
    inotify: OwnedFd,
    folders: HashMap<i32, PathBuf>,
}

impl Arrivals {
    /// None where the host has no inotify. A folder past the user's limit of watches is left out.
    pub fn watch<'a>(folders: impl Iterator<Item = &'a Path>) -> Option<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let events = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let watch = |folder: &Path| {
            Some((inotify::add_watch(&inotify, folder, events).ok()?, folder.to_owned()))
        };
        Some(Self { folders: folders.filter_map(watch).collect(), inotify })
    }

    /// For each folder, the paths that have come or gone. None if the kernel dropped some.
    pub fn take(&self) -> Option<HashMap<&Path, BTreeSet<PathBuf>>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut found: HashMap<_, BTreeSet<_>> = HashMap::new();
        loop {
            let event = match reader.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                Err(Errno::AGAIN) => return Some(found),
                Ok(_) | Err(_) => return None,
            };
            if let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) {
                let paths = found.entry(folder.as_path()).or_default();
                paths.insert(folder.join(path::from_bytes(name.to_bytes())));
            }
        }
    }
}
