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

use super::clean::CleanFiles;
use super::content::FileComparison;
use super::filters::Filtered;
use super::git::{EntryKind, Repository, Tree};
use super::omission::Omission;
use super::walk::{CommittedFile, WalkedFiles, walk};
use super::watch::Watch;
use super::{annex, content, conversion, git_folders};
use common::{Result, parallel};
use files::{OrCannot, path, progress, tree};
use model::ties::TreeId;

/// With fewer files to read than this, asking git about them takes longer.
const FEW: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Thoroughness {
    /// Reads every file that sealrun has not itself read as it is now.
    Content,
    /// The same, but a file that a clean filter explains is `filtered`, and not `edited`.
    ContentAndFilters,
    /// Skips a file that has not changed since git's index saw the committed content in it.
    TrustIndex,
}

/// Every path is absolute.
#[derive(Default)]
pub struct Audit {
    pub commit: Option<String>,
    /// The id of its tree. An audit that trusts the index saves the process that finds it.
    pub tree: Option<String>,
    /// The commit's files, those of submodules included.
    pub committed: Committed,
    pub edited: BTreeSet<PathBuf>,
    /// The files whose bytes differ from the commit's by a conversion, such as that of Git LFS.
    pub converted: BTreeSet<PathBuf>,
    /// The files of which the suite must get the commit's bytes, in place of the work tree's.
    pub filtered: Filtered,
    /// Files that are neither committed nor ignored.
    pub untracked: BTreeSet<PathBuf>,
    /// The topmost entries that the commit lacks, whether untracked or ignored.
    pub extra: BTreeSet<PathBuf>,
    /// The committed pointers that stand in place of their content. A comparison that trusts the
    /// index may miss some.
    pub pointers: BTreeSet<PathBuf>,
    /// Submodules that are not checked out.
    pub absent_submodules: Vec<PathBuf>,
    /// The state that all this was read from.
    pub watch: Watch,
}

/// Each repository's root, with its commit's files.
#[derive(Default)]
pub struct Committed(Vec<(PathBuf, Tree)>);

impl Committed {
    pub fn roots(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|(root, _)| root.as_path())
    }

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
    pub fn named(&self, is_wanted: impl Fn(&Path) -> bool + Copy) -> impl Iterator<Item = PathBuf> {
        self.0.iter().flat_map(move |(root, tree)| {
            tree.names().filter(move |name| is_wanted(name)).map(|name| root.join(name))
        })
    }

    pub fn links(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().flat_map(|(root, tree)| {
            let links = tree.0.iter().filter(|(_, entry)| entry.kind == EntryKind::Symlink);
            links.map(|(name, _)| root.join(name))
        })
    }

    /// The entries of the repository at `root`, without the files of its submodules.
    pub fn tree_at(&self, root: &Path) -> Option<&Tree> {
        self.0.iter().find(|(own, _)| own == root).map(|(_, tree)| tree)
    }

    /// The real path of each folder from which git takes the objects of these repositories.
    pub fn object_stores(&self) -> BTreeSet<PathBuf> {
        self.0.iter().flat_map(|(root, _)| git_folders::object_stores(root)).collect()
    }

    pub fn contains(&self, file: &Path) -> bool {
        let tidy: PathBuf = file.components().collect();
        let mut trees = self.0.iter();
        trees.any(|(root, tree)| tidy.strip_prefix(root).is_ok_and(|name| tree.get(name).is_some()))
    }
}

impl Audit {
    pub fn of(repository: &Repository, thoroughness: Thoroughness) -> Result<Self> {
        let (mut commit, mut tree_id) = (None, None);
        let mut clean = CleanFiles::default();
        let (tree, others) = repository.unignored(|| {
            commit = repository.head()?;
            clean = CleanFiles::load(&repository.root);
            let Some(commit) = &commit else { return Ok(Tree::default()) };
            if thoroughness == Thoroughness::TrustIndex {
                return repository.tree(commit);
            }
            let (id, tree) =
                parallel::both(|| repository.tree_id(commit), || repository.tree(commit));
            let tree = tree?;
            tree_id = Some(id?);
            Ok(tree)
        })?;
        let mut auditor = Auditor { audit: Self::default(), thoroughness, clean };
        auditor.add(repository, tree, &others)?;
        auditor.clean.save();
        Ok(Self { commit, tree: tree_id, ..auditor.audit })
    }

    /// `root` is the checkout's. None where [`Self::tree`] is.
    pub fn tree_id(&self, root: &Path, omission: &Omission) -> Option<TreeId> {
        let whole = self.tree.clone()?;
        Some(TreeId { whole, without_omitted: omission.digest(self.committed.tree_at(root)?) })
    }

    /// Whether there is an untracked file at or below `location`.
    pub fn has_untracked_in(&self, location: &Path) -> bool {
        path::at_or_below(&self.untracked, location).next().is_some()
    }

    /// Lets `folder` have files that the commit lacks. A committed file in it still counts.
    pub fn exempt(&mut self, folder: &Path) {
        self.untracked.retain(|path| !path.starts_with(folder));
        self.watch.forget(folder);
    }

    /// The suite sees git's own folders, so a committed link into one leads to content that the
    /// commit does not hold. Adds such a link to `edited` if its content contradicts the hash in its
    /// name, and returns it if its name has no hash.
    pub fn check_links_into(&mut self, git_folders: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let folders: Vec<_> = git_folders.iter().map(|folder| path::resolve(folder).real).collect();
        let links = Vec::from_iter(self.committed.links());
        let check = |link: &PathBuf| {
            let target = path::resolve(link).real;
            let is_in_git = folders.iter().any(|folder| target.starts_with(folder))
                || target.iter().any(|part| part == ".git");
            let metadata = if is_in_git { fs::metadata(&target).ok()? } else { return None };
            Some((annex::matches(path::name(&target), &target), target, metadata))
        };
        let mut unverified = Vec::new();
        for (checked, link) in parallel::map(&links, FEW, check).into_iter().zip(links) {
            let Some((matches, target, metadata)) = checked else { continue };
            self.watch.with_metadata(&target, &metadata);
            match matches.transpose().cannot_at("read", &link)? {
                Some(true) => {}
                Some(false) => {
                    self.edited.insert(link);
                }
                None => unverified.push(link),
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

/// Fills in an audit, one repository at a time.
struct Auditor {
    audit: Audit,
    thoroughness: Thoroughness,
    clean: CleanFiles,
}

impl Auditor {
    /// Adds one repository. `others` are the files that it neither has in `tree` nor ignores.
    fn add(&mut self, repository: &Repository, tree: Tree, others: &[PathBuf]) -> Result<()> {
        let root = &repository.root;
        let others = others.iter().map(|file| root.join(file));
        self.audit.untracked.extend(others.filter(|file| files::present(file)));
        let WalkedFiles { mut found, extra, missing } = walk(root, &tree, &mut self.audit.watch)?;
        self.audit.extra.extend(extra);
        self.audit.edited.extend(missing);
        let is_submodule = |file: &mut CommittedFile| {
            file.entry.kind == EntryKind::Submodule && file.stat.file_type.is_dir()
        };
        for CommittedFile { file, entry, .. } in found.extract_if(.., is_submodule) {
            self.add_submodule(&root.join(file), &entry.id)?;
        }
        self.compare_modes(repository, &found)?;
        found.retain(|file| !self.clean.keep_if_known(file.key));
        if self.thoroughness == Thoroughness::TrustIndex
            && (found.len() > FEW || found.iter().any(|file| file.stat.stamp.size() > 1 << 20))
        {
            let index = repository.index()?;
            found.retain(|CommittedFile { file, entry, stat, .. }| {
                let seen = index.get(*file);
                seen.is_none_or(|seen| seen.id != entry.id || seen.ctime != stat.stamp.ctime())
            });
        }
        self.compare_contents(repository, &tree, &found)?;
        self.audit.committed.0.push((root.clone(), tree));
        Ok(())
    }

    fn add_submodule(&mut self, location: &Path, commit: &str) -> Result<()> {
        if !files::present(&location.join(".git")) {
            let strays = self.audit.watch.folder(location).cannot_at("list", location)?;
            self.audit.extra.extend(strays.iter().cloned());
            self.audit.untracked.extend(strays);
            self.audit.absent_submodules.push(location.to_owned());
            return Ok(());
        }
        let submodule = Repository::at(location);
        if submodule.head()?.as_deref() != Some(commit) {
            self.audit.edited.insert(location.to_owned());
            return Ok(());
        }
        let (tree, others) = submodule.unignored(|| submodule.tree(commit))?;
        self.add(&submodule, tree, &others)
    }

    fn compare_modes(&mut self, repository: &Repository, found: &[CommittedFile]) -> Result<()> {
        let is_executable = |mode: u32| mode & 0o100 != 0;
        let differs = |file: &&CommittedFile| {
            file.entry.kind == EntryKind::File { executable: !is_executable(file.stat.mode) }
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
            differing.retain(|file| is_executable(file.stat.mode) && !all_executable);
        }
        let edited = differing.into_iter().map(|found| repository.root.join(found.file));
        self.audit.edited.extend(edited);
        Ok(())
    }

    fn compare_contents(
        &mut self,
        repository: &Repository,
        tree: &Tree,
        found: &[CommittedFile],
    ) -> Result<()> {
        let bar = progress::files(found.len(), "reading the checkout");
        let compare = |committed: &CommittedFile| {
            bar.inc(1);
            let location = repository.root.join(committed.file);
            match content::compare(&location, committed) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(FileComparison::Edited),
                result => result.cannot_at("read", &location),
            }
        };
        let (mut edited, mut suspects) = (Vec::new(), Vec::new());
        for (committed, comparison) in found.iter().zip(parallel::map(found, FEW, compare)) {
            match comparison? {
                FileComparison::SameWhileUntouched => self.clean.keep(committed.key),
                FileComparison::SameForNow => {}
                // It is not remembered as clean, so that the next audit finds it too.
                FileComparison::Pointer => {
                    self.audit.pointers.insert(repository.root.join(committed.file));
                }
                FileComparison::OtherBytes => suspects.push(committed.file.to_owned()),
                FileComparison::Edited => edited.push(committed.file.to_owned()),
            }
        }
        self.audit.converted.extend(suspects.iter().map(|file| repository.root.join(file)));
        let mut unexplained = conversion::edited(repository, tree, suspects)?;
        for file in &unexplained {
            self.audit.converted.remove(&repository.root.join(file));
        }
        if self.thoroughness == Thoroughness::ContentAndFilters {
            self.audit.filtered.take_from(repository, tree, &mut unexplained)?;
        }
        edited.extend(unexplained);
        self.audit.edited.extend(edited.into_iter().map(|file| repository.root.join(file)));
        Ok(())
    }
}
