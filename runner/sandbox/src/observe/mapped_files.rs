//! Finds the file behind each mapping, and hashes it once.

use std::collections::{BTreeSet, HashSet};
use std::fs::{File, Metadata};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::SystemTime;

use super::maps::Mapping;
use super::{MappedFile, maps};
use common::digest;
use files::{FileStamp, hashes, path, tree};

/// A library that the suite itself wrote may be rewritten at any moment, so up to this size it is
/// hashed on the spot. Everything else waits for a background thread.
const AT_ONCE: u64 = 16 << 20;

pub struct MappedFiles {
    root: Mutex<Option<OwnedFd>>,
    layers: Vec<PathBuf>,
    opened: SystemTime,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    seen: HashSet<(PathBuf, FileStamp)>,
    done: BTreeSet<MappedFile>,
    worker: Option<(Sender<HashJob>, JoinHandle<Vec<MappedFile>>)>,
}

struct HashJob {
    path: PathBuf,
    file: File,
    before: Metadata,
}

impl HashJob {
    fn hash(self) -> MappedFile {
        let written = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        let unchanged =
            || self.file.metadata().is_ok_and(|after| written(&after) == written(&self.before));
        let read = || {
            let reading = hashes::Reading::begin(&self.path, &self.file, &self.before);
            let sha256 = digest::sha256(&self.file).ok().filter(|_| unchanged())?;
            reading.remember(&sha256);
            Some(sha256)
        };
        let sha256 = hashes::known(&self.path, &self.before).or_else(read);
        MappedFile::new(&self.path, sha256)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Opens a regular file through one of `/proc`'s links, which reach deleted files too.
pub fn open_link(link: &Path) -> Option<File> {
    link.is_file()
        .then(|| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(link).ok())?
}

/// Whether this is the file that `mapping` had at the time `when`. Devices are not compared:
/// overlayfs and btrfs give `stat` another one than the mapping has. File systems hand out an inode
/// number again at once, so a newer file may be another.
fn is_mapped(file: &Metadata, mapping: &Mapping, when: SystemTime) -> bool {
    file.ino() == mapping.inode && FileStamp::of(file).changed() <= when
}

impl MappedFiles {
    pub fn new(root: OwnedFd, layers: Vec<PathBuf>) -> Self {
        let (jobs, queue) = mpsc::channel::<HashJob>();
        let worker = std::thread::spawn(move || queue.into_iter().map(HashJob::hash).collect());
        let state = Mutex::new(State { worker: Some((jobs, worker)), ..State::default() });
        // A file's ctime comes from a clock that may be a tick behind.
        let opened = SystemTime::now() - std::time::Duration::from_millis(20);
        Self { root: Mutex::new(Some(root)), layers, opened, state }
    }

    /// The sandbox's own `/proc`.
    pub fn processes(&self) -> PathBuf {
        let root = lock(&self.root).as_ref().map_or(-1, AsRawFd::as_raw_fd);
        PathBuf::from(format!("/proc/self/fd/{root}/proc"))
    }

    /// Enters a file that is in hand, under the name that the kernel has for it.
    pub fn enter(&self, name: &Path, file: File) {
        match file.metadata() {
            Ok(metadata) => self.enter_seen(name, file, metadata),
            Err(_) => self.enter_unread(name),
        }
    }

    fn enter_seen(&self, name: &Path, file: File, before: Metadata) {
        let is_deleted = || {
            self.open(name)
                .and_then(|named| named.metadata().ok())
                .is_none_or(|named| named.ino() != before.ino())
        };
        let path =
            maps::without_deleted(name).filter(|_| is_deleted()).unwrap_or_else(|| name.to_owned());
        let file_stamp = FileStamp::of(&before);
        let mut state = lock(&self.state);
        if !state.seen.insert((path.clone(), file_stamp)) {
            return;
        }
        let at_once = file_stamp.changed() >= self.opened && before.len() <= AT_ONCE;
        let job = HashJob { path, file, before };
        match &state.worker {
            Some((jobs, _)) if !at_once => drop(jobs.send(job)),
            _ => drop(state.done.insert(job.hash())),
        }
    }

    fn open(&self, path: &Path) -> Option<File> {
        files::open_in_root(lock(&self.root).as_ref()?, path).ok()
    }

    /// Enters a mapping that `process`, a folder of `/proc`, had at the time `when`.
    pub fn enter_mapping(&self, process: &Path, mapping: &Mapping, when: SystemTime) {
        if !mapping.is_code || mapping.is_anonymous() {
            return;
        }
        if let Some((name, file, metadata)) = self.by_name(mapping, when) {
            return self.enter_seen(&name, file, metadata);
        }
        match self.search(process, mapping, when) {
            Some(file) => self.enter(&mapping.path, file),
            None => {
                let path =
                    maps::without_deleted(&mapping.path).unwrap_or_else(|| mapping.path.clone());
                self.enter_unread(&path);
            }
        }
    }

    /// Enters a file that was mapped but cannot be read.
    pub fn enter_unread(&self, path: &Path) {
        lock(&self.state).done.insert(MappedFile::new(path, None));
    }

    fn by_name(&self, mapping: &Mapping, when: SystemTime) -> Option<(PathBuf, File, Metadata)> {
        // Some kernels name a file in an overlay by its path within the layer.
        let in_layers = self.layers.iter().map(|layer| path::under(layer, &mapping.path));
        std::iter::once(mapping.path.clone()).chain(in_layers).find_map(|name| {
            let file = self.open(&name)?;
            let metadata = file.metadata().ok().filter(|found| is_mapped(found, mapping, when))?;
            Some((name, file, metadata))
        })
    }

    /// Finds a file that does not have its name any more, or never had it in the sandbox's root.
    fn search(&self, process: &Path, mapping: &Mapping, when: SystemTime) -> Option<File> {
        // `map_files` opens for root only. The rest finds a program, and a deleted file or memfd
        // that is still open.
        let descriptors = std::iter::once_with(|| tree::children_if_any(&process.join("fd")));
        let links = [mapping.link(process), process.join("exe")].into_iter();
        let is_intact = |now: Metadata| {
            now.ino() == mapping.inode && now.modified().is_ok_and(|time| time <= when)
        };
        let mut held = links.chain(descriptors.flatten()).filter_map(|link| open_link(&link));
        let under_another_root = || {
            open_link(&path::under(&process.join("root"), &mapping.path))
                .filter(|file| file.metadata().is_ok_and(|now| is_mapped(&now, mapping, when)))
        };
        // FUSE and stacked overlays may disagree on the inode too; a file from before the run is
        // still the one.
        let is_old = |now: Metadata| FileStamp::of(&now).changed() <= self.opened;
        let untouched =
            || self.open(&mapping.path).filter(|file| file.metadata().is_ok_and(is_old));
        held.find(|file| file.metadata().is_ok_and(is_intact))
            .or_else(under_another_root)
            .or_else(untouched)
    }

    /// Waits for the hashes, and lets go of the sandbox's mounts.
    pub fn close(&self) -> Vec<MappedFile> {
        lock(&self.root).take();
        let mut state = lock(&self.state);
        if let Some((jobs, worker)) = state.worker.take() {
            drop(jobs);
            state.done.extend(worker.join().expect("hashing does not panic"));
        }
        std::mem::take(&mut state.done).into_iter().collect()
    }
}
