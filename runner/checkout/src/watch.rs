//! Notices edits to the host's files while a run is using them.
//!
//! The overlay shows the live checkout, so an edit reaches the suite even if it is undone before
//! the end. Comparing `stat` results catches that, where comparing content would not.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{FileType, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, Mode, OFlags, statat};

use common::parallel;
use files::watcher::{Events, Watcher};
use files::{FileStamp, ONLY_TO_SEARCH, path};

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
    pub entries: Vec<ListedEntry>,
}

pub struct ListedEntry {
    pub name: OsString,
    /// None for an entry that is not watched itself.
    pub stat: Option<EntryStat>,
}

#[derive(Clone, Copy)]
pub struct EntryStat {
    pub file_type: FileType,
    pub mode: u32,
    pub stamp: FileStamp,
}

impl FolderListing {
    /// `is_watched` says which entries to look at more closely.
    pub fn of(folder: &Path, is_watched: impl Fn(&OsStr) -> bool) -> io::Result<Self> {
        let file_stamp = FileStamp::of(&fs::metadata(folder)?);
        let mut entries = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let metadata = if is_watched(&name) { entry.metadata().ok() } else { None };
            let stat = metadata.map(|it| EntryStat {
                file_type: it.file_type(),
                mode: it.mode(),
                stamp: FileStamp::of(&it),
            });
            entries.push(ListedEntry { name, stat });
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { folder: folder.to_owned(), file_stamp, entries })
    }

    /// Whether an entry may have come or gone since.
    pub(crate) fn is_out_of_date(&self) -> bool {
        FileStamp::at(&self.folder) != Some(self.file_stamp)
    }

    fn has(&self, name: &OsStr) -> bool {
        self.entries.binary_search_by(|entry| (*entry.name).cmp(name)).is_ok()
    }

    fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.entries.iter().map(|entry| self.folder.join(&entry.name))
    }

    /// `came_or_went` are the paths in it that the watcher reported, if it reported any.
    fn changed(
        &self,
        came_or_went: Option<&BTreeSet<PathBuf>>,
        harmless: &impl Fn(&Path) -> bool,
    ) -> Vec<PathBuf> {
        let folder =
            rustix::fs::open(&self.folder, ONLY_TO_SEARCH | OFlags::CLOEXEC, Mode::empty());
        let mut changed = Vec::new();
        for ListedEntry { name, stat } in &self.entries {
            let Some(before) = stat else { continue };
            let now = folder.as_ref().map(|it| statat(it, name, AtFlags::SYMLINK_NOFOLLOW));
            if !matches!(now, Ok(Ok(now)) if before.stamp.is(&now)) {
                changed.push(self.folder.join(name));
            }
        }
        if !self.is_out_of_date() {
            return changed;
        }
        let now = Self::of(&self.folder, |_| false).ok();
        let present = now.iter().flat_map(Self::paths);
        let is_new = |path: &PathBuf| path.file_name().is_none_or(|name| !self.has(name));
        let new = present.chain(came_or_went.into_iter().flatten().cloned()).filter(is_new);
        changed.extend(new.filter(|path| !harmless(path)));
        // Something else may have come and gone, and nothing says what.
        if now.is_none() || came_or_went.is_none() && changed.is_empty() {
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
        let children = listing.paths().collect();
        self.folders.push(listing);
        Ok(children)
    }

    pub fn listings(&self) -> &[FolderListing] {
        &self.folders
    }

    pub(crate) fn add_listing(&mut self, listing: FolderListing) {
        self.folders.push(listing);
    }

    pub(crate) fn forget(&mut self, folder: &Path) {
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
        let is_edited = |(path, before): &(PathBuf, _)| FileStamp::at(path) != *before;
        let edited = parallel::filter(&self.files, 256, is_edited).map(|(path, _)| path.clone());
        let mut events = Events::default();
        if let Some(watcher) = &self.names {
            watcher.drain(&mut events);
        }
        let mut came_or_went: HashMap<_, BTreeSet<_>> = HashMap::new();
        if events.lost.is_none() {
            for name in &events.paths {
                came_or_went.entry(path::parent(name)).or_default().insert(name.clone());
            }
        }
        let listed = parallel::map(&self.folders, 16, |listing| {
            listing.changed(came_or_went.get(&*listing.folder), &harmless)
        });
        let is_watched = |path: &PathBuf| !self.forgotten.iter().any(|it| path.starts_with(it));
        edited.chain(listed.into_iter().flatten()).filter(is_watched).collect()
    }
}
