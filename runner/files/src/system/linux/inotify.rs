//! The one inotify loop. It tells which files were opened, or which names came and went.
//!
//! A watch that is set through a sandbox's own mount sees only that sandbox's processes.

use std::collections::HashMap;
use std::io::{self, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::path;
use crate::watcher::{Events, Places};
use common::parallel;

/// The kernel's queue holds 16,384 events, and a process needs longer than this to open that many.
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 3_000_000 };

/// Leaves the events in the kernel's queue until they are asked for.
pub struct Watcher {
    inotify: OwnedFd,
    names: HashMap<i32, Vec<PathBuf>>,
    is_of_opens: bool,
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

impl Watcher {
    /// Watches for the names that come and go in `folders`, as far as the host allows.
    pub fn of_names(folders: Places) -> io::Result<Self> {
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        Self::new(folders, flags, &mut Events::default())
    }

    fn new(places: Places, flags: WatchFlags, events: &mut Events) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let mut names: HashMap<_, Vec<_>> = HashMap::new();
        let added =
            parallel::map(&places, 256, |(_, place)| inotify::add_watch(&inotify, place, flags));
        for ((name, _), watch) in places.into_iter().zip(added) {
            let reason = match watch {
                Ok(watch) => {
                    names.entry(watch).or_default().push(name);
                    continue;
                }
                // Nobody can open what is not there.
                Err(Errno::NOENT | Errno::NOTDIR) => continue,
                Err(Errno::NOSPC) => "`fs.inotify.max_user_watches` allows too few watches".into(),
                Err(cause) => format!("cannot watch {}: {cause}", name.display()),
            };
            events.unwatched.push((name, reason));
        }
        Ok(Self { inotify, names, is_of_opens: flags.contains(WatchFlags::OPEN) })
    }

    /// Moves the events that have come so far into `events`.
    pub fn drain(&self, events: &mut Events) {
        let moves = ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO;
        let of_names = ReadFlags::CREATE | ReadFlags::DELETE | moves;
        let mut buffer = vec![MaybeUninit::uninit(); 64 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            match reader.next() {
                Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    events.lost = Some("files were opened faster than they could be noted".into());
                }
                Ok(event)
                    if event.events() == ReadFlags::OPEN || event.events().intersects(of_names) =>
                {
                    let name = path::from_bytes(event.file_name().unwrap_or_default().to_bytes());
                    let places = self.names.get(&event.wd()).into_iter().flatten();
                    let list = match event.events() {
                        kind if !self.is_of_opens || kind == ReadFlags::OPEN => &mut events.paths,
                        kind if kind.contains(ReadFlags::DELETE) => &mut events.deleted,
                        _ => &mut events.moved,
                    };
                    list.extend(places.map(|place| path::join(place, &name)));
                }
                Ok(_) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return,
                Err(cause) => {
                    events.lost = Some(format!("cannot read inotify's events: {cause}"));
                    return;
                }
            }
        }
    }
}

/// Notes on a thread of its own which files are opened, so that the kernel's queue never fills.
pub struct OpenWatcher(Result<(PipeWriter, JoinHandle<Events>), Events>);

impl OpenWatcher {
    pub fn start(places: Places) -> Self {
        if places.is_empty() {
            return Self(Err(Events::default()));
        }
        Self(Self::try_start(places).map_err(|cause| Events {
            lost: Some(format!("inotify is not available: {cause}")),
            ..Events::default()
        }))
    }

    fn try_start(places: Places) -> io::Result<(PipeWriter, JoinHandle<Events>)> {
        let mut events = Events::default();
        let flags = WatchFlags::OPEN | WatchFlags::MOVED_FROM | WatchFlags::DELETE;
        let watcher = Watcher::new(places, flags, &mut events)?;
        let (stopped, stop) = io::pipe()?;
        let follow = move || {
            let mut is_last = false;
            while !is_last {
                let mut waiting = [
                    PollFd::new(&stopped, PollFlags::IN),
                    PollFd::new(&watcher.inotify, PollFlags::IN),
                ];
                // Waking this thread for each event would cost the suite time.
                let _ = rustix::event::poll(&mut waiting[..1], Some(&PAUSE));
                let _ = rustix::event::poll(&mut waiting, None);
                is_last = !waiting[0].revents().is_empty();
                watcher.drain(&mut events);
            }
            // The kernel takes several milliseconds to close an inotify descriptor.
            std::thread::spawn(move || drop(watcher));
            events
        };
        Ok((stop, std::thread::spawn(follow)))
    }

    /// Call this when the suite has ended, and before sealrun itself opens any of the files.
    pub fn finish(self) -> Events {
        match self.0 {
            Ok((stop, thread)) => {
                drop(stop);
                thread.join().expect("reading events does not panic")
            }
            Err(events) => events,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn opens_and_passing_names_are_reported_under_the_names_of_their_places() {
        let folder = tempfile::tempdir().expect("a folder");
        let at = |name: &str| folder.path().join(name);
        for name in ["read", "unread"] {
            fs::write(at(name), "").expect("a file");
        }
        let places = || vec![("top".into(), at("")), ("absent".into(), at("absent"))];
        let opens = OpenWatcher::start(places());
        fs::read(at("read")).expect("a read");
        fs::read_dir(at("")).expect("a listing");
        let events = opens.finish();
        assert_eq!(events.paths, ["top/read".into()].into());
        assert!(events.unwatched.is_empty() && events.lost.is_none());

        let names = Watcher::of_names(places()).expect("inotify");
        fs::create_dir(at("passing")).and_then(|()| fs::remove_dir(at("passing"))).expect("both");
        let mut events = Events::default();
        names.drain(&mut events);
        assert_eq!(events.paths, ["top/passing".into()].into());
    }
}
