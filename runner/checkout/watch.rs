//! Notices edits to the host's files while a run is using them.
//!
//! The overlay shows the live checkout, so an edit reaches the suite even if it is undone before
//! the end. Comparing `stat` results catches that, where comparing content would not.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::util::files::FileStat;
use crate::util::parallel;

#[derive(Default)]
pub struct Watch {
    files: Vec<(PathBuf, Option<FileStat>)>,
    folders: Vec<FolderListing>,
    forgotten: Vec<PathBuf>,
}

pub struct FolderListing {
    pub folder: PathBuf,
    file_stat: FileStat,
    /// By name.
    pub entries: Vec<Listed>,
}

pub struct Listed {
    pub name: OsString,
    inode: u64,
    /// The mode and `stat` result of an entry that is watched itself.
    pub seen: Option<(u32, FileStat)>,
}

impl FolderListing {
    /// `is_watched` says which entries to look at more closely.
    pub fn of(folder: &Path, is_watched: impl Fn(&OsStr) -> bool) -> io::Result<Self> {
        let file_stat = FileStat::of(&fs::metadata(folder)?);
        let listed = |entry: DirEntry| {
            let name = entry.file_name();
            let metadata = is_watched(&name).then(|| entry.metadata().ok()).flatten();
            let seen = metadata
                .map(|found| (std::os::unix::fs::MetadataExt::mode(&found), FileStat::of(&found)));
            Listed { name, inode: entry.ino(), seen }
        };
        let mut entries =
            fs::read_dir(folder)?.map(|entry| entry.map(listed)).collect::<io::Result<Vec<_>>>()?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { folder: folder.to_owned(), file_stat, entries })
    }

    pub fn get(&self, name: &OsStr) -> Option<&Listed> {
        self.entries.get(self.entries.binary_search_by(|entry| (*entry.name).cmp(name)).ok()?)
    }

    fn changed(&self, harmless: &impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let open =
            rustix::fs::open(&self.folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
        let file_stat =
            |name: &OsStr| rustix::fs::statat(open.as_ref()?, name, AtFlags::SYMLINK_NOFOLLOW).ok();
        let is_edited = |entry: &&Listed| {
            entry
                .seen
                .is_some_and(|(_, was)| file_stat(&entry.name).is_none_or(|now| !was.is(&now)))
        };
        let mut changed: Vec<_> = self
            .entries
            .iter()
            .filter(is_edited)
            .map(|entry| self.folder.join(&entry.name))
            .collect();
        if FileStat::at(&self.folder) == Some(self.file_stat) {
            return changed;
        }
        fn inodes(listing: &FolderListing) -> impl Iterator<Item = (&OsString, u64)> {
            listing.entries.iter().map(|entry| (&entry.name, entry.inode))
        }
        match Self::of(&self.folder, |_| false) {
            Ok(now) if !inodes(&now).eq(inodes(self)) => {
                let new = now.entries.iter().filter(|entry| self.get(&entry.name).is_none());
                changed.extend(
                    new.map(|entry| self.folder.join(&entry.name)).filter(|path| !harmless(path)),
                );
            }
            // The same entries under a new `stat` result: something came and went.
            _ => changed.push(self.folder.clone()),
        }
        changed
    }
}

impl Watch {
    pub fn file(&mut self, path: &Path) {
        self.files.push((path.to_owned(), FileStat::at(path)));
    }

    pub fn with_metadata(&mut self, path: &Path, metadata: &Metadata) {
        self.files.push((path.to_owned(), Some(FileStat::of(metadata))));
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

    /// What has changed, apart from new entries that are `harmless`.
    pub fn changed(&self, harmless: impl Fn(&Path) -> bool + Sync) -> BTreeSet<PathBuf> {
        let edited = parallel::map(&self.files, 256, |(path, file_stat)| {
            (FileStat::at(path) != *file_stat).then(|| path.clone())
        });
        let listed = parallel::map(&self.folders, 16, |listing| listing.changed(&harmless));
        let changed = edited.into_iter().flatten().chain(listed.into_iter().flatten());
        changed
            .filter(|path| !self.forgotten.iter().any(|folder| path.starts_with(folder)))
            .collect()
    }
}
