//! Sorts everything in the work tree into committed, edited, untracked and ignored.
//!
//! Content is compared with the commit directly: `git status` believes assume-unchanged bits,
//! sparse patterns and clean filters. Folders are listed directly too, so that whatever git does
//! not mention is still known, and can be hidden.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::clean::Clean;
use super::content::Comparison;
use super::git::{EntryKind, Repository, Tree};
use super::walk::{WalkResult, Walked, walk};
use super::watch::Watch;
use super::{annex, content, conversion};
use common::{Result, parallel};
use files::{OrCannot, path, progress, tree};

/// With fewer files to read than this, asking git about them takes longer.
const FEW: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Thoroughness {
    /// Reads every file that sealrun has not itself read as it is now.
    Content,
    /// Skips a file that has not changed since git's index saw the committed content in it.
    TrustIndex,
}

/// Every path is absolute.
#[derive(Default)]
pub struct Audit {
    pub commit: Option<String>,
    /// The commit's files, those of submodules included.
    pub committed: Committed,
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

/// Each repository's root, with its commit's files.
#[derive(Default)]
pub struct Committed(Vec<(PathBuf, Tree)>);

impl Committed {
    /// The committed files in `folder`.
    pub fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
        self.0.iter().flat_map(move |(root, tree)| {
            // With a slash at its end, the folder sorts just before its files.
            let start =
                folder.strip_prefix(root).map_or_else(|_| PathBuf::new(), |name| name.join(""));
            let first = tree.0.partition_point(|(name, _)| name.as_os_str() < start.as_os_str());
            let files = tree.0[first..].iter().map(|(name, _)| root.join(name));
            files.take_while(move |file| file.starts_with(folder))
        })
    }

    /// The committed files whose paths in their repository are wanted.
    pub fn named(&self, is_wanted: fn(&Path) -> bool) -> impl Iterator<Item = PathBuf> {
        self.0.iter().flat_map(move |(root, tree)| {
            tree.names().filter(move |name| is_wanted(name)).map(|name| root.join(name))
        })
    }

    pub fn contains(&self, file: &Path) -> bool {
        let tidy: PathBuf = file.components().collect();
        self.0
            .iter()
            .any(|(root, tree)| tidy.strip_prefix(root).is_ok_and(|name| tree.get(name).is_some()))
    }
}

impl Audit {
    pub fn of(repository: &Repository, thoroughness: Thoroughness) -> Result<Self> {
        let (mut audit, mut clean) = (Self::default(), Clean::default());
        let listed = repository.unignored(|| {
            audit.commit = repository.head()?;
            clean = Clean::load(&repository.root);
            audit.commit.as_ref().map_or(Ok(Tree::default()), |commit| repository.tree(commit))
        })?;
        audit.add(repository, listed, thoroughness, &mut clean)?;
        clean.save();
        Ok(audit)
    }

    /// Whether there is an untracked file at or below `location`.
    pub fn has_untracked_in(&self, location: &Path) -> bool {
        let mut after = self.untracked.range(location.to_owned()..);
        after.next().is_some_and(|file| file.starts_with(location))
    }

    /// Lets `folder` have files that the commit lacks. A committed file in it still counts.
    pub fn exempt(&mut self, folder: &Path) {
        self.untracked.retain(|path| !path.starts_with(folder));
        self.watch.forget(folder);
    }

    fn add(
        &mut self,
        repository: &Repository,
        (tree, others): (Tree, Vec<PathBuf>),
        thoroughness: Thoroughness,
        clean: &mut Clean,
    ) -> Result<()> {
        let root = &repository.root;
        self.untracked
            .extend(others.iter().map(|file| root.join(file)).filter(|file| files::present(file)));
        let Walked { mut found, extra, missing } = walk(root, &tree, &mut self.watch)?;
        self.extra.extend(extra);
        self.edited.extend(missing);
        let is_submodule = |found: &mut WalkResult| {
            found.entry.kind == EntryKind::Submodule
                && FileType::from_raw_mode(found.mode) == FileType::Directory
        };
        for submodule in found.extract_if(.., is_submodule).collect::<Vec<_>>() {
            self.add_submodule(
                &root.join(submodule.file),
                &submodule.entry.id,
                thoroughness,
                clean,
            )?;
        }
        self.compare_modes(repository, &found)?;
        let (known, mut found): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|file| clean.has(file.key));
        clean.keep(known.iter().map(|file| file.key));
        if thoroughness == Thoroughness::TrustIndex
            && (found.len() > FEW || found.iter().any(|file| file.file_stamp.size() > 1 << 20))
        {
            let index = repository.index()?;
            found.retain(|WalkResult { file, entry, file_stamp, .. }| {
                !index
                    .get(*file)
                    .is_some_and(|seen| seen.id == entry.id && seen.ctime == file_stamp.ctime())
            });
        }
        self.compare_contents(repository, &tree, &found, clean)?;
        self.committed.0.push((root.clone(), tree));
        Ok(())
    }

    fn add_submodule(
        &mut self,
        location: &Path,
        commit: &str,
        thoroughness: Thoroughness,
        clean: &mut Clean,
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
        self.add(&submodule, submodule.unignored(|| submodule.tree(commit))?, thoroughness, clean)
    }

    fn compare_modes(&mut self, repository: &Repository, found: &[WalkResult]) -> Result<()> {
        let is_executable = |mode: u32| mode & 0o100 != 0;
        let differs = |file: &&WalkResult| {
            file.entry.kind == EntryKind::File { executable: !is_executable(file.mode) }
        };
        let mut differing: Vec<_> = found.iter().filter(differs).collect();
        // Windows drives show every file as executable and a mounted Drive shows none, so git
        // turns `core.fileMode` off there. Elsewhere that setting must not hide a `chmod +x`.
        if !differing.is_empty() && repository.setting("core.fileMode")?.as_deref() == Some("false")
        {
            let dot_git = repository.root.join(".git");
            let plain = if dot_git.is_dir() { dot_git.join("HEAD") } else { dot_git };
            let all_executable =
                fs::metadata(plain).is_ok_and(|metadata| is_executable(metadata.mode()));
            differing.retain(|file| is_executable(file.mode) && !all_executable);
        }
        self.edited.extend(differing.into_iter().map(|found| repository.root.join(found.file)));
        Ok(())
    }

    fn compare_contents(
        &mut self,
        repository: &Repository,
        tree: &Tree,
        found: &[WalkResult],
        clean: &mut Clean,
    ) -> Result<()> {
        let bar = progress::files(found.len(), "reading the checkout");
        let compare = |WalkResult { file, entry, mode, file_stamp, .. }: &WalkResult| {
            bar.inc(1);
            let location = repository.root.join(file);
            match content::compare(&location, *mode, file_stamp, entry) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    Ok((Comparison::OtherType, false))
                }
                result => result.cannot_at("read", &location),
            }
        };
        let mut suspects = Vec::new();
        for (entry, comparison) in found.iter().zip(parallel::map(found, FEW, compare)) {
            match comparison? {
                (Comparison::Same, lasts) => clean.keep(lasts.then_some(entry.key).into_iter()),
                (Comparison::OtherBytes, _) => suspects.push(entry.file.to_owned()),
                (Comparison::OtherType, _) => {
                    self.edited.insert(repository.root.join(entry.file));
                }
            }
        }
        let edited = conversion::edited(repository, tree, suspects)?;
        self.edited.extend(edited.into_iter().map(|file| repository.root.join(file)));
        Ok(())
    }

    /// The suite sees git's own folders, so a committed link into one leads to content that the
    /// commit does not hold. Adds such a link to `edited` if its content contradicts the hash in its
    /// name, and returns it if its name has no hash.
    pub fn check_links_into(&mut self, git_folders: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let folders: Vec<_> = git_folders.iter().map(|folder| path::resolve(folder).real).collect();
        let links = self.committed.0.iter().flat_map(|(root, tree)| {
            let links = tree.0.iter().filter(|(_, entry)| entry.kind == EntryKind::Symlink);
            links.map(|(name, _)| root.join(name))
        });
        let check = |link: &PathBuf| {
            let target = path::resolve(link).real;
            let is_gits = folders.iter().any(|folder| target.starts_with(folder))
                || target.iter().any(|part| part == ".git");
            let metadata = fs::metadata(&target).ok().filter(|_| is_gits)?;
            Some((annex::matches(path::name(&target), &target), target, metadata))
        };
        let (links, mut unverified) = (Vec::from_iter(links), Vec::new());
        for (link, checked) in links.iter().zip(parallel::map(&links, FEW, check)) {
            let Some((matches, target, metadata)) = checked else { continue };
            self.watch.with_metadata(&target, &metadata);
            match matches.transpose().cannot_at("read", link)? {
                Some(true) => {}
                Some(false) => drop(self.edited.insert(link.clone())),
                None => unverified.push(link.clone()),
            }
        }
        Ok(unverified)
    }

    /// Whether the commit holds every file at or below `location`.
    pub fn holds_all_of(&self, location: &Path) -> bool {
        tree::leaves(location)
            .is_ok_and(|leaves| leaves.iter().all(|leaf| self.committed.contains(leaf)))
    }
}
