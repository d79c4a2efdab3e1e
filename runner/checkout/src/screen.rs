//! Keeps the files that appear in the checkout during a run out of the suite's sight.
//!
//! An overlay shows the live checkout. So one of its layers is a tree of empty folders, in which a
//! thread covers each new name with a whiteout. The suite may be quicker than that thread, but the
//! kernel then remembers what it found. So the name is looked up through each sandbox afterwards, and
//! counts as unseen only if it is absent there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::watch::FolderListing;
use files::watcher::{Events, Watcher};
use files::{copy, path, tree};

/// A whiteout that came later than this proves nothing, since the kernel may forget a look-up.
const IN_TIME: Duration = Duration::from_secs(5);
const HEARTBEAT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub struct Screen {
    shared: Arc<ScreenState>,
    /// The thread ends when this closes.
    _stop: PipeWriter,
}

struct ScreenState {
    /// It mirrors the host's root.
    tree: PathBuf,
    /// The device of sealrun's scratch space.
    device: u64,
    watcher: Watcher,
    /// The names that each folder had at the audit, in order.
    known: HashMap<PathBuf, Vec<OsString>>,
    /// Says which new files are left in sight.
    is_exempt: fn(&Path) -> bool,
    sightings: Mutex<NewFiles>,
}

struct NewFiles {
    by_path: BTreeMap<PathBuf, NewFile>,
    /// The roots of the sandboxes that are running.
    sandboxes: BTreeSet<PathBuf>,
    last_look: Instant,
    has_lost_events: bool,
}

struct NewFile {
    is_covered: bool,
    may_be_seen: bool,
}

/// One running sandbox. Drop this while its root can still be reached.
pub struct Screened<'a>(&'a ScreenState, PathBuf);

/// Makes nothing where the file system takes no whiteouts. A copy of the checkout needs none.
fn make_folders(top: &Path, folders: &BTreeSet<&Path>) -> io::Result<()> {
    let trial = top.join("trial");
    if tree::white_out(&trial).is_err() {
        return Ok(());
    }
    fs::remove_file(trial)?;
    folders.iter().try_for_each(|folder| fs::create_dir_all(path::under(top, folder)))?;
    // The suite sees the attributes of the topmost layer that has a folder.
    for folder in folders.iter().rev() {
        copy::attributes(&fs::metadata(folder)?, &path::under(top, folder))?;
    }
    Ok(())
}

impl Screen {
    /// Screens the folders of these `listings`, which lie in `root`, with the new folder `tree`.
    pub fn start(
        root: &Path,
        listings: &[&FolderListing],
        tree: PathBuf,
        is_exempt: fn(&Path) -> bool,
    ) -> io::Result<Self> {
        let names = |it: &FolderListing| it.entries.iter().map(|it| it.name.clone()).collect();
        let known = HashMap::from_iter(listings.iter().map(|it| (it.folder.clone(), names(it))));
        let folders = listings.iter().flat_map(|it| path::upward(&it.folder, root));
        fs::create_dir_all(&tree)?;
        make_folders(&tree, &folders.collect())?;
        let places = listings.iter().map(|it| (it.folder.clone(), it.folder.clone()));
        let watcher = Watcher::of_names(places.collect())?;
        let sightings = Mutex::new(NewFiles {
            by_path: BTreeMap::new(),
            sandboxes: BTreeSet::new(),
            last_look: Instant::now(),
            has_lost_events: false,
        });
        let device = fs::metadata(&tree)?.dev();
        let shared = Arc::new(ScreenState { tree, device, watcher, known, is_exempt, sightings });
        let changed = listings.iter().filter(|listing| listing.is_out_of_date());
        let since_audit = changed.flat_map(|listing| tree::children_if_any(&listing.folder));
        shared.cover(&mut shared.catch_up(), since_audit);

        let (stopped, stop) = io::pipe()?;
        let for_thread = Arc::clone(&shared);
        thread::Builder::new().spawn(move || for_thread.follow(&stopped))?;
        Ok(Self { shared, _stop: stop })
    }

    /// The layer to lay over the checkout. It loses the folders that are to be absent in a sandbox.
    pub fn layer(&self, is_absent: impl Fn(&Path) -> bool) -> PathBuf {
        let ScreenState { tree, known, .. } = &*self.shared;
        for folder in known.keys().filter(|folder| is_absent(folder)) {
            // If this fails, the sandbox has an empty folder there.
            let _ = tree::remove(&path::under(tree, folder));
        }
        tree.clone()
    }

    /// Call this before anything runs in the sandbox whose root is at `sandbox`.
    pub fn enter(&self, sandbox: PathBuf) -> Screened<'_> {
        let mut new = self.shared.catch_up();
        for (file, state) in &mut new.by_path {
            state.may_be_seen |= self.shared.shows(&sandbox, file, state.is_covered);
        }
        new.sandboxes.insert(sandbox.clone());
        Screened(&self.shared, sandbox)
    }

    /// The new files that no sandbox has shown, and the other new files.
    pub fn unseen_and_seen(&self) -> (BTreeSet<PathBuf>, BTreeSet<PathBuf>) {
        let new = self.shared.catch_up();
        let is_unseen = |file: &PathBuf| !new.has_lost_events && !new.by_path[file].may_be_seen;
        new.by_path.keys().cloned().partition(is_unseen)
    }
}

impl Drop for Screened<'_> {
    fn drop(&mut self) {
        self.0.catch_up().sandboxes.remove(&self.1);
    }
}

impl ScreenState {
    fn follow(&self, stopped: &PipeReader) {
        loop {
            let mut waiting =
                [PollFd::new(stopped, PollFlags::IN), PollFd::new(&self.watcher, PollFlags::IN)];
            let _ = rustix::event::poll(&mut waiting, Some(&HEARTBEAT));
            if !waiting[0].revents().is_empty() {
                return;
            }
            drop(self.catch_up());
        }
    }

    /// Covers the names that have come since the last call.
    fn catch_up(&self) -> MutexGuard<'_, NewFiles> {
        let mut new = self.sightings.lock().unwrap_or_else(PoisonError::into_inner);
        let (now, mut events) = (Instant::now(), Events::default());
        self.watcher.drain(&mut events);
        new.has_lost_events |= events.lost.is_some();
        self.cover(&mut new, events.paths);
        new.last_look = now;
        new
    }

    fn cover(&self, new: &mut NewFiles, files: impl IntoIterator<Item = PathBuf>) {
        for file in files {
            let (names, name) = (self.known.get(path::parent(&file)), file.file_name());
            let is_new = names.zip(name).is_some_and(|(names, name)| {
                names.binary_search_by(|known| known.as_os_str().cmp(name)).is_err()
            });
            if !is_new || new.by_path.contains_key(&file) || (self.is_exempt)(&file) {
                continue;
            }
            let is_covered = tree::white_out(&path::under(&self.tree, &file)).is_ok()
                && new.last_look.elapsed() < IN_TIME;
            let may_be_seen = new.sandboxes.iter().any(|root| self.shows(root, &file, is_covered));
            new.by_path.insert(file, NewFile { is_covered, may_be_seen });
        }
    }

    /// Whether the suite in `sandbox` has found the new `file`, or may yet find it.
    fn shows(&self, sandbox: &Path, file: &Path, is_covered: bool) -> bool {
        let inside = path::under(sandbox, file);
        let is_absent =
            fs::symlink_metadata(&inside).is_err_and(|it| it.kind() == ErrorKind::NotFound);
        // A copy lies in the scratch space, and an overlay is a device of its own.
        let is_copy =
            || fs::metadata(path::parent(&inside)).is_ok_and(|it| it.dev() == self.device);
        !(is_absent && (is_covered || is_copy()))
    }
}
