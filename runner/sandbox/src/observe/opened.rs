//! Tells which of a few files any process has opened.
//!
//! A watch that is set through the sandbox's own overlay sees only the sandbox's processes.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// Each `T` stands for one or more files.
pub struct OpenWatch<T> {
    inotify: Option<OwnedFd>,
    /// Each with the descriptors of its watches, or None if one could not be set.
    watched: Vec<(T, Option<Vec<i32>>)>,
}

impl<T> OpenWatch<T> {
    pub fn new(subjects: Vec<(T, Vec<PathBuf>)>) -> Self {
        let flags = CreateFlags::CLOEXEC | CreateFlags::NONBLOCK;
        let inotify = (!subjects.is_empty()).then(|| inotify::init(flags).ok()).flatten();
        let watch = |file: &PathBuf| {
            inotify::add_watch(inotify.as_ref()?, file, WatchFlags::OPEN | WatchFlags::ONESHOT).ok()
        };
        let watched =
            subjects.into_iter().map(|(name, files)| (name, files.iter().map(watch).collect()));
        Self { watched: watched.collect(), inotify }
    }

    /// Those that were opened. One that could not be watched may have been, and so is among them.
    pub fn opened(self) -> Vec<T> {
        let (mut events, mut buffer) = (HashMap::new(), [MaybeUninit::uninit(); 4096]);
        let mut is_whole = true;
        if let Some(inotify) = &self.inotify {
            let mut reader = inotify::Reader::new(inotify, &mut buffer);
            is_whole = loop {
                match reader.next() {
                    Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => break false,
                    Ok(event) => {
                        *events.entry(event.wd()).or_insert(ReadFlags::empty()) |= event.events()
                    }
                    Err(error) => break error == Errno::AGAIN,
                }
            };
        }
        let was_opened =
            |watch: &i32| events.get(watch).is_some_and(|seen| seen.contains(ReadFlags::OPEN));
        let opened = self.watched.into_iter().filter(|(_, watches)| {
            !is_whole || watches.as_ref().is_none_or(|watches| watches.iter().any(was_opened))
        });
        opened.map(|(name, _)| name).collect()
    }
}
