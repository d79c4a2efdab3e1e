//! Sorts everything in the work tree into committed, edited, untracked and ignored.
//!
//! Content is compared with the commit directly: `git status` believes assume-unchanged bits,
//! sparse patterns and clean filters. Folders are listed directly too, so that whatever git does
//! not mention is still known, and can be hidden.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::clean::{self, Clean};
use super::content::{self, Comparison};
use super::conversion;
use super::git::{Entry, Kind, Repository, Tree};
use super::watch::{Listing, Watch};
use crate::error::{Context, Result};
use crate::files::{self, Stamp, path, tree};
use crate::parallel;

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
    pub fn contains(&self, file: &Path) -> bool {
        let tidy: PathBuf = file.components().collect();
        self.0
            .iter()
            .any(|(root, tree)| tidy.strip_prefix(root).is_ok_and(|it| tree.get(it).is_some()))
    }
}

/// A committed file that the work tree has.
struct Found<'a> {
    file: &'a Path,
    entry: &'a Entry,
    mode: u32,
    stamp: Stamp,
    key: clean::Key,
}

/// What the commit has in one folder, by name. A folder has no entry.
type Contents<'a> = HashMap<&'a OsStr, Option<&'a (PathBuf, Entry)>>;

/// Splits a path of git's at its last slash.
fn split(file: &OsStr) -> (&OsStr, &OsStr) {
    let (bytes, part) = (file.as_bytes(), OsStr::from_bytes);
    match memchr::memrchr(b'/', bytes) {
        Some(slash) => (part(&bytes[..slash]), part(&bytes[slash + 1..])),
        None => (part(b""), file),
    }
}

/// The commit's folders, each after the one above it.
fn folders(tree: &Tree) -> Vec<(&OsStr, Contents<'_>)> {
    let mut folders = HashMap::from([(OsStr::new(""), Contents::new())]);
    for run in tree.0.chunk_by(|(a, _), (b, _)| split(a.as_os_str()).0 == split(b.as_os_str()).0) {
        let (mut folder, _) = split(run[0].0.as_os_str());
        let names = run.iter().map(|entry| (split(entry.0.as_os_str()).1, Some(entry)));
        folders.entry(folder).or_default().extend(names);
        while !folder.is_empty() {
            let name;
            (folder, name) = split(folder);
            if folders.entry(folder).or_default().insert(name, None).is_some() {
                break;
            }
        }
    }
    let mut folders = Vec::from_iter(folders);
    folders.sort_by_key(|(folder, _)| *folder);
    folders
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

    /// Leaves `folder` out of the audit.
    pub fn exempt(&mut self, folder: &Path) {
        self.edited.retain(|path| !path.starts_with(folder));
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
            .extend(others.iter().map(|file| root.join(file)).filter(|it| files::present(it)));
        let mut found = self.list_folders(root, &tree)?;
        let is_submodule = |it: &mut Found| {
            it.entry.kind == Kind::Submodule
                && FileType::from_raw_mode(it.mode) == FileType::Directory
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
            found.into_iter().partition(|it| clean.has(it.key));
        clean.keep(known.iter().map(|it| it.key));
        if thoroughness == Thoroughness::TrustIndex
            && (found.len() > FEW || found.iter().any(|it| it.stamp.size() > 1 << 20))
        {
            let index = repository.index()?;
            found.retain(|Found { file, entry, stamp, .. }| {
                !index
                    .get(*file)
                    .is_some_and(|seen| seen.id == entry.id && seen.ctime == stamp.ctime())
            });
        }
        self.compare_contents(repository, &tree, &found, clean)?;
        self.committed.0.push((root.clone(), tree));
        Ok(())
    }

    /// Notes what else is in each of the commit's folders and what is missing, and returns the
    /// rest.
    fn list_folders<'a>(&mut self, root: &Path, tree: &'a Tree) -> Result<Vec<Found<'a>>> {
        let mut reachable = BTreeSet::new();
        let (folders, lost): (Vec<_>, Vec<_>) =
            folders(tree).into_iter().partition(|(folder, _)| {
                // Behind a link that replaced a folder lies something other than the committed
                // file.
                (folder.is_empty() || reachable.contains(split(folder).0))
                    && files::is_real_dir(&root.join(folder))
                    && reachable.insert(*folder)
            });
        let lost = lost.iter().flat_map(|(_, contents)| contents.values().flatten());
        self.edited.extend(lost.map(|(file, _)| root.join(file)));

        let list = |(folder, contents): &(&OsStr, Contents<'a>)| -> Result<_> {
            let location = path::join(root, Path::new(folder));
            let is_file = |name: &OsStr| contents.get(name).is_some_and(Option::is_some);
            let mut listing = Listing::of(&location, is_file).cannot_at("list", &location)?;
            let (mut found, mut extra) = (Vec::with_capacity(contents.len()), Vec::new());
            for listed in &mut listing.entries {
                match (contents.get(&*listed.name), listed.seen) {
                    (Some(Some((file, entry))), Some((mode, stamp))) => {
                        found.push(Found {
                            file,
                            entry,
                            mode,
                            stamp,
                            key: clean::key(file, &stamp, &entry.id),
                        });
                        // A submodule's folder is watched by its own listing.
                        listed.seen.take_if(|_| entry.kind == Kind::Submodule);
                    }
                    (None, _) if !(folder.is_empty() && listed.name == ".git") => {
                        extra.push(location.join(&listed.name))
                    }
                    _ => {}
                }
            }
            let mut missing = Vec::new();
            if found.len() < contents.values().flatten().count() {
                let present: BTreeSet<_> = found.iter().map(|it| it.file.as_os_str()).collect();
                let files = contents.values().flatten().map(|(file, _)| file);
                missing.extend(
                    files.filter(|it| !present.contains(it.as_os_str())).map(|it| root.join(it)),
                );
            }
            Ok((listing, found, extra, missing))
        };
        let mut all = Vec::with_capacity(tree.0.len());
        for listed in parallel::map(&folders, 16, list) {
            let (listing, found, extra, missing) = listed?;
            self.watch.listing(listing);
            all.extend(found);
            self.extra.extend(extra);
            self.edited.extend(missing);
        }
        Ok(all)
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

    fn compare_modes(&mut self, repository: &Repository, found: &[Found]) -> Result<()> {
        let is_executable = |mode: u32| mode & 0o100 != 0;
        let differs =
            |it: &&Found| it.entry.kind == Kind::File { executable: !is_executable(it.mode) };
        let mut differing: Vec<_> = found.iter().filter(differs).collect();
        // Windows drives show every file as executable and a mounted Drive shows none, so git
        // turns `core.fileMode` off there. Elsewhere that setting must not hide a `chmod +x`.
        if !differing.is_empty() && repository.setting("core.fileMode")?.as_deref() == Some("false")
        {
            let dot_git = repository.root.join(".git");
            let plain = if dot_git.is_dir() { dot_git.join("HEAD") } else { dot_git };
            let all_executable =
                fs::metadata(plain).is_ok_and(|metadata| is_executable(metadata.mode()));
            differing.retain(|it| is_executable(it.mode) && !all_executable);
        }
        self.edited.extend(differing.into_iter().map(|it| repository.root.join(it.file)));
        Ok(())
    }

    fn compare_contents(
        &mut self,
        repository: &Repository,
        tree: &Tree,
        found: &[Found],
        clean: &mut Clean,
    ) -> Result<()> {
        let compare = |Found { file, entry, mode, stamp, .. }: &Found| {
            let location = repository.root.join(file);
            match content::compare(&location, *mode, stamp, entry) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    Ok((Comparison::OtherType, false))
                }
                result => result.cannot_at("read", &location),
            }
        };
        let mut suspects = Vec::new();
        for (it, comparison) in found.iter().zip(parallel::map(found, FEW, compare)) {
            match comparison? {
                (Comparison::Same, lasts) => clean.keep(lasts.then_some(it.key).into_iter()),
                (Comparison::OtherBytes, _) => suspects.push(it.file.to_owned()),
                (Comparison::OtherType, _) => {
                    self.edited.insert(repository.root.join(it.file));
                }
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
