//! Finds the file behind each mapping, and hashes it once.

use std::collections::{BTreeSet, HashSet};
use std::fs::{File, Metadata};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;
use std::sync::{Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::SystemTime;

use super::maps::Mapping;
use super::{MappedFile, maps};
use crate::backend::open_in_root;
use crate::threads::lock;
use common::{Sha256, digest};
use files::{FileStamp, hashes, path, tree};

/// A library that the suite itself wrote may be rewritten at any moment, so up to this size it is
/// hashed on the spot. Everything else waits for a background thread.
const AT_ONCE: u64 = 16 << 20;

pub struct MappedFiles {
    root: Mutex<Option<OwnedFd>>,
    /// Where overlays may be mounted.
    layers: Vec<PathBuf>,
    opened: SystemTime,
    state: Mutex<HashingState>,
}

#[derive(Default)]
struct HashingState {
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
        let sha256 = hashes::known(&self.path, &self.before).or_else(|| self.read());
        MappedFile::new(&self.path, sha256)
    }

    /// None if the file cannot be read, or is written to meanwhile.
    fn read(&self) -> Option<Sha256> {
        let reading = hashes::Reading::begin(&self.path, &self.file, &self.before);
        let sha256 = digest::sha256(&self.file).ok()?;
        let written = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        if written(&self.file.metadata().ok()?) != written(&self.before) {
            return None;
        }
        reading.remember(&sha256);
        Some(sha256)
    }
}

/// Opens a regular file through one of `/proc`'s links, which reach deleted files too.
pub fn open_link(link: &Path) -> Option<File> {
    if !link.is_file() {
        return None;
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(link).ok()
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
        let state =
            Mutex::new(HashingState { worker: Some((jobs, worker)), ..HashingState::default() });
        // A file's ctime comes from a clock that may be a tick behind.
        let opened = SystemTime::now() - std::time::Duration::from_millis(20);
        Self { root: Mutex::new(Some(root)), layers, opened, state }
    }

    /// The sandbox's own `/proc`.
    pub fn processes(&self) -> PathBuf {
        let root = lock(&self.root).as_ref().map_or(-1, AsRawFd::as_raw_fd);
        PathBuf::from(format!("/proc/self/fd/{root}/proc"))
    }

    /// Records an open file, under the name that the kernel has for it.
    pub fn record(&self, name: &Path, file: File) {
        match file.metadata() {
            Ok(metadata) => self.record_with_metadata(name, file, metadata),
            Err(_) => self.record_unread(name),
        }
    }

    fn record_with_metadata(&self, name: &Path, file: File, before: Metadata) {
        let inode_by_name = || Some(self.open(name)?.metadata().ok()?.ino());
        let path = match maps::without_deleted(name) {
            Some(path) if inode_by_name() != Some(before.ino()) => path,
            _ => name.to_owned(),
        };
        let file_stamp = FileStamp::of(&before);
        let mut state = lock(&self.state);
        if !state.seen.insert((path.clone(), file_stamp)) {
            return;
        }
        let at_once = file_stamp.changed() >= self.opened && before.len() <= AT_ONCE;
        let job = HashJob { path, file, before };
        if !at_once && let Some((jobs, _)) = &state.worker {
            let _ = jobs.send(job);
        } else {
            state.done.insert(job.hash());
        }
    }

    fn open(&self, path: &Path) -> Option<File> {
        open_in_root(lock(&self.root).as_ref()?, path).ok()
    }

    /// Records a mapping that `process`, a folder of `/proc`, had at the time `when`.
    pub fn record_mapping(&self, process: &Path, mapping: &Mapping, when: SystemTime) {
        if !mapping.is_code || mapping.is_anonymous() {
            return;
        }
        // Some kernels name a file in an overlay by its path within the layer.
        let in_layers = self.layers.iter().map(|layer| path::under(layer, &mapping.path));
        for name in std::iter::once(mapping.path.clone()).chain(in_layers) {
            if let Some(file) = self.open(&name)
                && let Ok(metadata) = file.metadata()
                && is_mapped(&metadata, mapping, when)
            {
                return self.record_with_metadata(&name, file, metadata);
            }
        }
        let name = &mapping.path;
        match self.search(process, mapping, when) {
            Some(file) => self.record(name, file),
            None => self.record_unread(maps::without_deleted(name).as_ref().unwrap_or(name)),
        }
    }

    /// Records a file that was mapped but cannot be read.
    pub fn record_unread(&self, path: &Path) {
        lock(&self.state).done.insert(MappedFile::new(path, None));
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
