//! Notices edits to the host's files while a run is using them.
//!
//! The overlay shows the live checkout, so an edit reaches the suite even if it is undone before
//! the end. Comparing stamps catches that, where comparing content would not.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use crate::files::Stamp;

#[derive(Default)]
pub struct Watch {
    files: BTreeMap<PathBuf, Option<Stamp>>,
    folders: BTreeMap<PathBuf, Listing>,
}

struct Listing {
    stamp: Stamp,
    inodes: BTreeMap<PathBuf, u64>,
}

impl Listing {
    fn of(folder: &Path) -> io::Result<Self> {
        let stamp = Stamp::of(&fs::metadata(folder)?);
        let entries =
            fs::read_dir(folder)?.map(|entry| entry.map(|entry| (entry.path(), entry.ino())));
        Ok(Self { stamp, inodes: entries.collect::<io::Result<_>>()? })
    }
}

impl Watch {
    pub fn file(&mut self, path: &Path) {
        self.files.insert(path.to_owned(), Stamp::at(path));
    }

    pub fn stamped(&mut self, path: &Path, metadata: &Metadata) {
        self.files.insert(path.to_owned(), Some(Stamp::of(metadata)));
    }

    /// Watches `folder` for new entries, and returns those that it has.
    pub fn folder(&mut self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let listing = Listing::of(folder)?;
        let children = listing.inodes.keys().cloned().collect();
        self.folders.insert(folder.to_owned(), listing);
        Ok(children)
    }

    pub fn forget(&mut self, folder: &Path) {
        self.files.retain(|path, _| !path.starts_with(folder));
        self.folders.retain(|path, _| !path.starts_with(folder));
    }

    /// What has changed, apart from new entries that are `harmless`.
    pub fn changed(&self, harmless: impl Fn(&Path) -> bool) -> BTreeSet<PathBuf> {
        let edited = self.files.iter().filter(|(path, stamp)| Stamp::at(path) != **stamp);
        let mut changed: BTreeSet<_> = edited.map(|(path, _)| path.clone()).collect();
        for (folder, before) in &self.folders {
            if Stamp::at(folder) == Some(before.stamp) {
                continue;
            }
            match Listing::of(folder) {
                Ok(now) if now.inodes != before.inodes => {
                    let new =
                        now.inodes.into_keys().filter(|path| !before.inodes.contains_key(path));
                    changed.extend(new.filter(|path| !harmless(path)));
                }
                // The same entries under a new stamp: something came and went.
                _ => drop(changed.insert(folder.clone())),
            }
        }
        changed
    }
}
