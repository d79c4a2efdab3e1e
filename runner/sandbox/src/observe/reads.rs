//! Tells which files in some folders any process has opened.
//!
//! A watch that is set through the sandbox's own mount sees only the sandbox's processes.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, PipeReader, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use files::path;

/// The kernel's queue holds 16,384 events, and a process needs longer than this to open that many.
const DOZE: Timespec = Timespec { tv_sec: 0, tv_nsec: 3_000_000 };

#[derive(Default)]
pub struct Opened {
    pub files: BTreeSet<PathBuf>,
    /// Why there may have been more.
    pub error: Option<String>,
}

pub struct ReadWatch {
    running: Option<(PipeWriter, JoinHandle<Opened>)>,
    error: Option<String>,
}

impl ReadWatch {
    /// Each place is a folder or a file: its name in the results, and the path to watch it by. A
    /// folder's watch does not reach into the folders in it.
    pub fn start(places: Vec<(PathBuf, PathBuf)>) -> Self {
        let mut watch = Self { running: None, error: None };
        if !places.is_empty()
            && let Err(cause) = watch.try_start(places)
        {
            watch.error = Some(format!("inotify is not available: {cause}"));
        }
        watch
    }

    fn try_start(&mut self, places: Vec<(PathBuf, PathBuf)>) -> io::Result<()> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let mut names: HashMap<_, Vec<_>> = HashMap::new();
        for (name, place) in places {
            match inotify::add_watch(&inotify, &place, WatchFlags::OPEN) {
                Ok(watch) => names.entry(watch).or_default().push(name),
                // The suite cannot open what is hidden from it.
                Err(Errno::NOENT | Errno::NOTDIR) => {}
                Err(Errno::NOSPC) => {
                    self.error = Some("`fs.inotify.max_user_watches` allows too few watches".into())
                }
                Err(cause) => {
                    self.error = Some(format!("cannot watch {}: {cause}", name.display()))
                }
            }
        }
        let (stopped, stop) = io::pipe()?;
        self.running = Some((stop, std::thread::spawn(move || follow(inotify, &names, &stopped))));
        Ok(())
    }

    /// Call this when the suite has ended, and before sealrun itself opens any of the files.
    pub fn finish(self) -> Opened {
        let Some((stop, thread)) = self.running else {
            return Opened { error: self.error, ..Opened::default() };
        };
        drop(stop);
        let opened = thread.join().expect("reading events does not panic");
        Opened { error: self.error.or(opened.error), ..opened }
    }
}

fn follow(inotify: OwnedFd, names: &HashMap<i32, Vec<PathBuf>>, stopped: &PipeReader) -> Opened {
    let (mut opened, mut buffer) = (Opened::default(), vec![MaybeUninit::uninit(); 64 << 10]);
    let mut reader = inotify::Reader::new(&inotify, &mut buffer);
    let mut is_last = false;
    loop {
        match reader.next() {
            Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                opened.error =
                    Some("the suite opened files faster than they could be noted".into());
            }
            Ok(event) if event.events() == ReadFlags::OPEN => {
                let name = event
                    .file_name()
                    .map(|name| path::from_bytes(name.to_bytes()))
                    .unwrap_or_default();
                let places = names.get(&event.wd()).into_iter().flatten();
                opened.files.extend(places.map(|place| path::join(place, &name)));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(Errno::AGAIN) if is_last => break,
            Err(Errno::AGAIN) => {
                // Waking this thread for each event would cost the suite time.
                let mut waiting =
                    [PollFd::new(stopped, PollFlags::IN), PollFd::new(&inotify, PollFlags::IN)];
                let _ = rustix::event::poll(&mut waiting[..1], Some(&DOZE));
                let _ = rustix::event::poll(&mut waiting, None);
                is_last = !waiting[0].revents().is_empty();
            }
            Err(cause) => {
                opened.error = Some(format!("cannot read inotify's events: {cause}"));
                break;
            }
        }
    }
    // The kernel takes several milliseconds to close one.
    std::thread::spawn(move || drop(inotify));
    opened
}
