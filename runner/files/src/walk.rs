//! The one walk through a tree of files.
//!
//! It follows no link, does not recurse, and has one folder open at a time on each thread. So no
//! tree is too deep for it: a folder whose entries' paths might be too long for the kernel is not
//! entered, and is marked like one that may not be read.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::{system, tree};
use common::parallel;

/// In bytes. A path may have 4,095, and this leaves space for a name and for a longer start.
const LONGEST_FOLDER: usize = 3000;

pub struct Found {
    pub path: PathBuf,
    pub metadata: Metadata,
    /// How many levels below the top it lies.
    pub depth: usize,
    /// Whether the walk found anything in it.
    pub has_entries: bool,
    /// Why this folder was not entered.
    pub error: Option<io::Error>,
}

impl Found {
    /// Whether losing it could lose data. That is so of a file, a link and a folder that was not
    /// entered, and not of a FIFO, a socket or a device.
    pub fn has_content(&self) -> bool {
        self.metadata.is_file() || self.metadata.is_symlink() || self.error.is_some()
    }

    pub fn is_too_deep(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.kind() == ErrorKind::InvalidFilename)
    }
}

pub struct Walk<'a> {
    top: &'a Path,
    is_skipped: Box<dyn Fn(&Path) -> bool + Sync + 'a>,
    most_entries: usize,
    most_levels: usize,
    only_folders: bool,
    unlocks: bool,
}

impl<'a> Walk<'a> {
    pub fn new(top: &'a Path) -> Self {
        Self {
            top,
            is_skipped: Box::new(|_| false),
            most_entries: usize::MAX,
            most_levels: usize::MAX,
            only_folders: false,
            unlocks: false,
        }
    }

    /// Leaves out these entries below the top, with all that is in them.
    pub fn skipping(self, is_skipped: impl Fn(&Path) -> bool + Sync + 'a) -> Self {
        Self { is_skipped: Box::new(is_skipped), ..self }
    }

    /// Stops when it has found this many entries, counting the top.
    pub fn at_most(self, most_entries: usize) -> Self {
        Self { most_entries, ..self }
    }

    /// Takes the folders that lie this many levels below the top for too deep.
    pub fn levels(self, most_levels: usize) -> Self {
        Self { most_levels, ..self }
    }

    /// Leaves out all but folders, without looking at the files of a data set one by one.
    pub fn only_folders(self) -> Self {
        Self { only_folders: true, ..self }
    }

    /// Gives the owner full access to each folder first, in case a suite has locked it.
    pub fn unlocking(self) -> Self {
        Self { unlocks: true, ..self }
    }

    /// The top and all below it, a level at a time. It is empty if nothing is at the top.
    pub fn list(&self) -> io::Result<Vec<Found>> {
        let metadata = match fs::symlink_metadata(self.top) {
            Err(error) if tree::is_absence(&error) => return Ok(Vec::new()),
            metadata => metadata?,
        };
        let counts_folders = self.only_folders && system::counts_folders_as_links(self.top);
        let counting_device = if counts_folders { Some(metadata.dev()) } else { None };
        let path = self.top.to_owned();
        let mut all = vec![Found { path, metadata, depth: 0, has_entries: false, error: None }];
        let mut next = 0;
        while next < all.len() && all.len() < self.most_entries {
            // With a limit, a folder is listed only once it is known to be needed.
            let end = if self.most_entries == usize::MAX { all.len() } else { next + 1 };
            let folders = Vec::from_iter((next..end).filter(|at| all[*at].metadata.is_dir()));
            let wanted = self.most_entries - all.len();
            let listings =
                parallel::map(&folders, 8, |at| self.enter(&all[*at], wanted, counting_device));
            for (at, listing) in folders.into_iter().zip(listings) {
                match listing {
                    Ok(entries) => {
                        all[at].has_entries = !entries.is_empty();
                        all.extend(entries);
                    }
                    Err(error) => all[at].error = Some(error),
                }
            }
            next = end;
        }
        Ok(all)
    }

    /// Like [`Self::list`], but it is an error if the top is missing or a folder is not entered.
    pub fn list_whole(&self) -> io::Result<Vec<Found>> {
        fs::symlink_metadata(self.top)?;
        let mut all = self.list()?;
        all.iter_mut().find_map(|found| found.error.take()).map_or(Ok(all), Err)
    }

    /// The entries of [`Self::list`] that [have content](Found::has_content).
    pub fn list_files(&self) -> io::Result<Vec<Found>> {
        Ok(self.list()?.into_iter().filter(Found::has_content).collect())
    }

    /// On `counting_device`, a folder that has two links has no folders in it.
    fn enter(
        &self,
        folder: &Found,
        wanted: usize,
        counting_device: Option<u64>,
    ) -> io::Result<Vec<Found>> {
        if self.unlocks {
            // If the folder is not ours, it may be open to us all the same.
            let _ = tree::unlock(&folder.path, &folder.metadata);
        }
        let mut entries = Vec::new();
        if counting_device == Some(folder.metadata.dev()) && folder.metadata.nlink() == 2 {
            return Ok(entries);
        }
        if folder.depth >= self.most_levels || folder.path.as_os_str().len() > LONGEST_FOLDER {
            let message = format!("a folder in it has a path of over {LONGEST_FOLDER} bytes");
            return Err(io::Error::new(ErrorKind::InvalidFilename, message));
        }
        for entry in fs::read_dir(&folder.path)? {
            let entry = entry?;
            if self.only_folders && !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                continue;
            }
            let path = entry.path();
            if (self.is_skipped)(&path) {
                continue;
            }
            let metadata = match entry.metadata() {
                Err(error) if tree::is_absence(&error) => continue,
                metadata => metadata?,
            };
            let depth = folder.depth + 1;
            entries.push(Found { path, metadata, depth, has_entries: false, error: None });
            if entries.len() == wanted {
                break;
            }
        }
        entries.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use rustix::fs::{Mode, OFlags};

    use super::*;

    fn sample() -> tempfile::TempDir {
        let top = tempfile::tempdir().expect("a folder");
        for folder in ["a/b", "empty"] {
            fs::create_dir_all(top.path().join(folder)).expect("a folder");
        }
        fs::write(top.path().join("a/b/file"), "").expect("a file");
        symlink("a", top.path().join("link")).expect("a link");
        top
    }

    fn names(top: &Path, found: io::Result<Vec<Found>>) -> String {
        let name = |found: Found| crate::path::name_from(top, &found.path);
        Vec::from_iter(found.expect("a walk").into_iter().map(name)).join(" ")
    }

    #[test]
    fn it_goes_a_level_at_a_time_and_follows_no_link() {
        let sample = sample();
        let top = sample.path();
        let walk = || Walk::new(top);
        assert_eq!(names(top, walk().list_whole()), ". a empty link a/b a/b/file");
        assert_eq!(names(top, walk().list_files()), "link a/b/file");
        assert_eq!(names(top, walk().only_folders().list()), ". a empty a/b");
        assert_eq!(names(top, walk().skipping(|it| it.ends_with("b")).list()), ". a empty link");
        assert_eq!(names(top, walk().at_most(5).list()), ". a empty link a/b");
        assert_eq!(names(top, Walk::new(&top.join("link")).list()), "link");
    }

    #[test]
    fn a_missing_top_is_empty_unless_the_whole_is_wanted() {
        let missing = sample().path().join("missing");
        assert!(Walk::new(&missing).list().expect("a walk").is_empty());
        assert!(Walk::new(&missing).list_whole().is_err());
    }

    /// That is more levels than a path can name, and than a thread has stack or descriptors for.
    #[test]
    fn a_tree_of_any_depth_is_marked_as_too_deep_and_can_be_removed() {
        let top = tempfile::tempdir().expect("a folder").keep();
        let mut folder = rustix::fs::open(&top, OFlags::DIRECTORY, Mode::empty()).expect("open");
        for _ in 0..20_000 {
            rustix::fs::mkdirat(&folder, "d", Mode::RWXU).expect("a folder");
            folder =
                rustix::fs::openat(&folder, "d", OFlags::DIRECTORY, Mode::empty()).expect("open");
        }
        drop(folder);
        let files = Walk::new(&top).list_files().expect("a walk");
        assert!(matches!(&files[..], [only] if only.is_too_deep()));
        assert!(Walk::new(&top).list_whole().is_err());
        tree::remove(&top).expect("it is removed");
        assert!(!crate::present(&top));
    }
}
