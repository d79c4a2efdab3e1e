//! Notices edits to the host's files while a run is using them.
//!
//! The overlay shows the live checkout, so an edit reaches the suite even if it is undone before
//! the end. Comparing `stat` results catches that, where comparing content would not.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{DirEntry, Metadata};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, Mode, OFlags};

use common::parallel;
use files::watcher::{Events, Watcher};
use files::{FileStamp, path};

#[derive(Default)]
pub struct Watch {
    files: Vec<(PathBuf, Option<FileStamp>)>,
    folders: Vec<FolderListing>,
    forgotten: Vec<PathBuf>,
    /// A folder's ctime says that something came or went, and not what. An editor's swap file would
    /// then hide a file that was there only for a while.
    names: Option<Watcher>,
}

pub struct FolderListing {
    pub folder: PathBuf,
    file_stamp: FileStamp,
    /// By name.
    pub entries: Vec<Listed>,
}

pub struct Listed {
    pub name: OsString,
    /// The mode and `stat` result of an entry that is watched itself.
    pub seen: Option<(u32, FileStamp)>,
}

impl FolderListing {
    /// `is_watched` says which entries to look at more closely.
    pub fn of(folder: &Path, is_watched: impl Fn(&OsStr) -> bool) -> io::Result<Self> {
        let file_stamp = FileStamp::of(&fs::metadata(folder)?);
        let listed = |entry: DirEntry| {
            let name = entry.file_name();
            let metadata = is_watched(&name).then(|| entry.metadata().ok()).flatten();
            let seen = metadata
                .map(|found| (std::os::unix::fs::MetadataExt::mode(&found), FileStamp::of(&found)));
            Listed { name, seen }
        };
        let mut entries =
            fs::read_dir(folder)?.map(|entry| entry.map(listed)).collect::<io::Result<Vec<_>>>()?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { folder: folder.to_owned(), file_stamp, entries })
    }

    pub fn get(&self, name: &OsStr) -> Option<&Listed> {
        self.entries.get(self.entries.binary_search_by(|entry| (*entry.name).cmp(name)).ok()?)
    }

    /// `passing` are the paths that came or went in it, as far as that is known.
    fn changed(
        &self,
        passing: Option<&BTreeSet<PathBuf>>,
        harmless: &impl Fn(&Path) -> bool,
    ) -> Vec<PathBuf> {
        let open =
            rustix::fs::open(&self.folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
        let file_stamp =
            |name: &OsStr| rustix::fs::statat(open.as_ref()?, name, AtFlags::SYMLINK_NOFOLLOW).ok();
        let is_edited = |entry: &&Listed| {
            entry
                .seen
                .is_some_and(|(_, was)| file_stamp(&entry.name).is_none_or(|now| !was.is(&now)))
        };
        let mut changed: Vec<_> = self
            .entries
            .iter()
            .filter(is_edited)
            .map(|entry| self.folder.join(&entry.name))
            .collect();
        if FileStamp::at(&self.folder) == Some(self.file_stamp) {
            return changed;
        }
        let now = Self::of(&self.folder, |_| false).ok();
        let present =
            now.iter().flat_map(|now| &now.entries).map(|entry| self.folder.join(&entry.name));
        let is_new = |path: &PathBuf| path.file_name().is_none_or(|name| self.get(name).is_none());
        let new = present.chain(passing.into_iter().flatten().cloned()).filter(is_new);
        changed.extend(new.filter(|path| !harmless(path)));
        // Something else may have come and gone, and nothing says what.
        if now.is_none() || passing.is_none() && changed.is_empty() {
            changed.push(self.folder.clone());
        }
        changed
    }
}

impl Watch {
    pub fn file(&mut self, path: &Path) {
        self.files.push((path.to_owned(), FileStamp::at(path)));
    }

    pub fn with_metadata(&mut self, path: &Path, metadata: &Metadata) {
        self.files.push((path.to_owned(), Some(FileStamp::of(metadata))));
    }

    /// Watches `folder` for new entries, and returns those that it has.
    pub fn folder(&mut self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let listing = FolderListing::of(folder, |_| false)?;
        let children = listing.entries.iter().map(|entry| folder.join(&entry.name)).collect();
        self.folders.push(listing);
        Ok(children)
    }

    pub fn listing(&mut self, listing: FolderListing) {
        self.folders.push(listing);
    }

    pub fn forget(&mut self, folder: &Path) {
        self.forgotten.push(folder.to_owned());
    }

    /// Starts to note which names come and go in the watched folders.
    pub fn start(&mut self) {
        let places =
            self.folders.iter().map(|listing| (listing.folder.clone(), listing.folder.clone()));
        self.names = Watcher::of_names(places.collect()).ok();
    }

    /// What has changed, apart from new entries that are `harmless`.
    pub fn changed(&self, harmless: impl Fn(&Path) -> bool + Sync) -> BTreeSet<PathBuf> {
        let edited = parallel::map(&self.files, 256, |(path, file_stamp)| {
            (FileStamp::at(path) != *file_stamp).then(|| path.clone())
        });
        let mut events = Events::default();
        if let Some(watcher) = &self.names {
            watcher.drain(&mut events);
        }
        let mut passing: HashMap<_, BTreeSet<_>> = HashMap::new();
        if events.lost.is_none() {
            for name in &events.paths {
                passing.entry(path::parent(name)).or_default().insert(name.clone());
            }
        }
        let listed = parallel::map(&self.folders, 16, |listing| {
            listing.changed(passing.get(&*listing.folder), &harmless)
        });
        let changed = edited.into_iter().flatten().chain(listed.into_iter().flatten());
        changed
            .filter(|path| !self.forgotten.iter().any(|folder| path.starts_with(folder)))
            .collect()
    }
}
