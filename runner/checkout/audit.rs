//! Sorts everything in the work tree into committed, edited, untracked and ignored.
//!
//! Content is compared with the commit directly: `git status` believes assume-unchanged bits,
//! sparse patterns and clean filters. Folders are listed directly too, so that whatever git does
//! not mention is still known, and can be hidden.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::num::NonZero;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::content::{self, Comparison};
use super::conversion;
use super::git::{Entry, Kind, Repository, Tree};
use super::watch::Watch;
use crate::error::{Context, Result};
use crate::files::{self, path, tree};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Thoroughness {
    /// Reads every file.
    Content,
    /// Skips a file that has not changed since git's index saw the committed content in it.
    TrustIndex,
}

/// Every path is absolute.
#[derive(Default)]
pub struct Audit {
    pub commit: Option<String>,
    /// The commit's files, those of submodules included.
    pub committed: BTreeSet<PathBuf>,
    pub edited: BTreeSet<PathBuf>,
    /// Files that are neither committed nor ignored.
    pub untracked: BTreeSet<PathBuf>,
    /// The topmost entries that the commit lacks, whether untracked or ignored.
    pub extra: BTreeSet<PathBuf>,
    /// Submodules that are not checked out.
    pub absent_submodules: Vec<PathBuf>,
    /// The state that all this was read from.
    pub watch: Watch,
}

impl Audit {
    pub fn of(repository: &Repository, thoroughness: Thoroughness) -> Result<Self> {
        let mut audit = Self { commit: repository.head()?, ..Self::default() };
        let tree =
            audit.commit.as_ref().map_or(Ok(Tree::new()), |commit| repository.tree(commit))?;
        audit.add(repository, &tree, thoroughness)?;
        Ok(audit)
    }

    /// Leaves `folder` out of the audit.
    pub fn exempt(&mut self, folder: &Path) {
        self.edited.retain(|path| !path.starts_with(folder));
        self.untracked.retain(|path| !path.starts_with(folder));
        self.watch.forget(folder);
    }

    fn add(
        &mut self,
        repository: &Repository,
        tree: &Tree,
        thoroughness: Thoroughness,
    ) -> Result<()> {
        let root = &repository.root;
        let reachable = self.list_folders(root, tree)?;
        for file in repository.unignored()? {
            if !tree.contains_key(&file) && files::present(&root.join(&file)) {
                self.untracked.insert(root.join(file));
            }
        }
        let mut found = Vec::new();
        for (file, entry) in tree {
            let location = root.join(file);
            // Behind a link that replaced a folder lies something other than the committed file.
            let metadata = fs::symlink_metadata(&location)
                .ok()
                .filter(|_| reachable.contains(path::parent(file)));
            match metadata {
                Some(metadata) if entry.kind == Kind::Submodule && metadata.is_dir() => {
                    self.add_submodule(&location, &entry.id, thoroughness)?;
                }
                Some(metadata) => {
                    self.watch.stamped(&location, &metadata);
                    found.push((file, entry, metadata));
                }
                None => drop(self.edited.insert(location.clone())),
            }
            self.committed.insert(location);
        }
        self.compare_modes(repository, &found)?;
        if thoroughness == Thoroughness::TrustIndex {
            let index = repository.index()?;
            found.retain(|(file, entry, metadata)| {
                let ctime = (metadata.ctime(), metadata.ctime_nsec());
                !index.get(*file).is_some_and(|seen| seen.id == entry.id && seen.ctime == ctime)
            });
        }
        self.compare_contents(repository, tree, &found)
    }

    /// Notes what else is in each of the commit's folders, and returns those that are real folders.
    fn list_folders<'a>(&mut self, root: &Path, tree: &'a Tree) -> Result<BTreeSet<&'a Path>> {
        let mut folders: BTreeSet<_> =
            tree.keys().flat_map(|file| file.ancestors().skip(1)).collect();
        folders.insert(Path::new(""));
        let mut reachable = BTreeSet::new();
        for &folder in &folders {
            let location = path::join(root, folder);
            if !folder.parent().is_none_or(|above| reachable.contains(above))
                || !files::is_real_dir(&location)
            {
                continue;
            }
            reachable.insert(folder);
            for child in self.watch.folder(&location).cannot_at("list", &location)? {
                let relative = child.strip_prefix(root).unwrap_or(&child);
                if relative != Path::new(".git")
                    && !folders.contains(relative)
                    && !tree.contains_key(relative)
                {
                    self.extra.insert(child);
                }
            }
        }
        Ok(reachable)
    }

    fn add_submodule(
        &mut self,
        location: &Path,
        commit: &str,
        thoroughness: Thoroughness,
    ) -> Result<()> {
        if !files::present(&location.join(".git")) {
            let strays = self.watch.folder(location).cannot_at("list", location)?;
            self.extra.extend(strays.iter().cloned());
            self.untracked.extend(strays);
            self.absent_submodules.push(location.to_owned());
            return Ok(());
        }
        let submodule = Repository::at(location);
        if submodule.head()?.as_deref() != Some(commit) {
            self.edited.insert(location.to_owned());
            return Ok(());
        }
        self.add(&submodule, &submodule.tree(commit)?, thoroughness)
    }

    fn compare_modes(&mut self, repository: &Repository, found: &[Found]) -> Result<()> {
        let is_executable = |metadata: &Metadata| metadata.mode() & 0o100 != 0;
        let mut differing: Vec<_> = found
            .iter()
            .filter(|(_, entry, metadata)| {
                entry.kind == Kind::File { executable: !is_executable(metadata) }
            })
            .collect();
        // Windows drives show every file as executable and a mounted Drive shows none, so git
        // turns `core.fileMode` off there. Elsewhere that setting must not hide a `chmod +x`.
        if !differing.is_empty() && repository.setting("core.fileMode")?.as_deref() == Some("false")
        {
            let dot_git = repository.root.join(".git");
            let plain = if dot_git.is_dir() { dot_git.join("HEAD") } else { dot_git };
            let all_executable = fs::metadata(plain).is_ok_and(|metadata| is_executable(&metadata));
            differing.retain(|(_, _, metadata)| is_executable(metadata) && !all_executable);
        }
        self.edited.extend(differing.into_iter().map(|(file, ..)| repository.root.join(file)));
        Ok(())
    }

    fn compare_contents(
        &mut self,
        repository: &Repository,
        tree: &Tree,
        found: &[Found],
    ) -> Result<()> {
        let compare = |(file, entry, metadata): &Found| {
            let location = repository.root.join(file);
            match content::compare(&location, metadata, entry) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Comparison::OtherType),
                result => result.cannot_at("read", &location),
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
        let comparisons: Vec<_> = std::thread::scope(|scope| {
            let chunks = found.chunks(found.len().div_ceil(threads).max(64));
            let workers: Vec<_> = chunks
                .map(|chunk| scope.spawn(|| Vec::from_iter(chunk.iter().map(compare))))
                .collect();
            workers
                .into_iter()
                .flat_map(|worker| worker.join().expect("hashing does not panic"))
                .collect()
        });
        let mut suspects = Vec::new();
        for ((file, ..), comparison) in found.iter().zip(comparisons) {
            match comparison? {
                Comparison::Same => {}
                Comparison::OtherBytes => suspects.push((*file).clone()),
                Comparison::OtherType => drop(self.edited.insert(repository.root.join(file))),
            }
        }
        let edited = conversion::edited(repository, tree, suspects)?;
        self.edited.extend(edited.into_iter().map(|file| repository.root.join(file)));
        Ok(())
    }

    /// Whether the commit holds every file at or below `location`.
    pub fn holds_all_of(&self, location: &Path) -> bool {
        tree::leaves(location)
            .is_ok_and(|leaves| leaves.iter().all(|leaf| self.committed.contains(leaf)))
    }
}

/// A committed path, its entry, and what the work tree has there.
type Found<'a> = (&'a PathBuf, &'a Entry, Metadata);
