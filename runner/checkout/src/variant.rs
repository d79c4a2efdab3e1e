//! Other content for some of the work tree's files, made outside it: by a patch, or from an
//! earlier commit.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use super::audit::{Audit, Thoroughness};
use super::git::{self, EntryKind, Repository, Tree};
use common::{Error, Result, digest};
use files::{OrCannot, copy, path, tree};

pub struct Variant {
    /// Holds each of `changed` that is not deleted.
    pub folder: PathBuf,
    /// From the checkout's root.
    pub changed: BTreeSet<PathBuf>,
}

impl Variant {
    pub fn empty(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), changed: BTreeSet::new() }
    }

    /// Gives the file `name` this `content`, with the mode that it has in the checkout at `root`.
    pub fn put(&mut self, root: &Path, name: &Path, content: &[u8]) -> Result<()> {
        let file = self.folder.join(name);
        let mode = fs::metadata(root.join(name)).map_or(0o644, |it| it.permissions().mode());
        files::write_atomically(&file, content)
            .and_then(|()| files::set_mode(&file, mode))
            .cannot_at("write", &file)?;
        self.changed.insert(name.to_owned());
        Ok(())
    }

    /// Applies `patch`, whose paths are from `root`, to copies of its files in the new `folder`.
    pub fn of_patch(root: &Path, patch: &[u8], folder: &Path) -> Result<Self> {
        // A patch may lack `a/` and `b/`, or have line endings that an editor changed.
        let apply = |options: &[&str]| Self::apply(root, patch, folder, options);
        let leniently = || apply(&["-p0"]).or_else(|_| apply(&["-p1", "--ignore-whitespace"]));
        apply(&["-p1"]).or_else(|first_error| leniently().or(Err(first_error)))
    }

    fn apply(root: &Path, patch: &[u8], folder: &Path, options: &[&str]) -> Result<Self> {
        tree::remove(folder).cannot_at("create", folder)?;
        fs::create_dir_all(folder).cannot_at("create", folder)?;
        let apply = |more: &[&str]| {
            let mut git = git::command(folder);
            git.env("GIT_CEILING_DIRECTORIES", path::parent(folder));
            git.args(["apply", "--whitespace=nowarn"]).args(options).args(more);
            let output = git::execute(&mut git, patch)?;
            if output.status.success() {
                return Ok(output.stdout);
            }
            let said = String::from_utf8_lossy(&output.stderr);
            let lines = Vec::from_iter(said.lines().map(|line| line.trim_start_matches("error: ")));
            Err(Error::usage(lines.join("; ")))
        };
        // In reverse, a rename is listed by its old name.
        let listing =
            [apply(&["--numstat", "-z"])?, apply(&["--numstat", "-z", "--reverse"])?].concat();
        let names =
            git::records(&listing).filter_map(|line| line.splitn(3, |byte| *byte == b'\t').nth(2));
        let mut changed: BTreeSet<_> = names.map(path::from_bytes).collect();
        for name in &changed {
            let (original, copy) = (root.join(name), folder.join(name));
            let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
            if !is_plain || path::locate(&original) != original {
                let message = format!("{} is not in the checkout itself", name.display());
                return Err(Error::usage(message));
            }
            if let Ok(metadata) = fs::symlink_metadata(&original) {
                fs::create_dir_all(path::parent(&copy)).cannot_at("copy", &original)?;
                copy::entry(&original, &metadata, &copy).cannot_at("copy", &original)?;
            }
        }
        apply(&[])?;
        changed.retain(|name| {
            !tree::same_entry(&root.join(name), &folder.join(name)).unwrap_or(false)
        });
        if changed.is_empty() {
            return Err(Error::usage("it changes nothing"));
        }
        Ok(Self { folder: folder.to_owned(), changed })
    }

    /// Puts each file back as `revision` has it, but for those that `stays` names.
    pub fn of_revision(
        repository: &Repository,
        revision: &str,
        stays: &dyn Fn(&Path) -> bool,
        folder: &Path,
    ) -> Result<Self> {
        let Some(commit) = repository.commit(revision)? else {
            return Err(Error::usage("there is no such commit here"));
        };
        let then = repository.tree(&commit)?;
        let audit = Audit::of(repository, Thoroughness::TrustIndex)?;
        let now = audit.commit.map_or(Ok(Tree::default()), |head| repository.tree(&head))?;
        let mut changed = then.differences(&now);
        for file in audit.edited.iter().chain(&audit.untracked) {
            changed.extend(file.strip_prefix(&repository.root).map(Path::to_owned));
        }
        changed.retain(|name| !stays(name));
        if changed.is_empty() {
            return Err(Error::usage(
                "only tests differ from it; `--tests` says which files those are",
            ));
        }
        Self::of_files(repository, &commit, changed, folder)
    }

    /// Puts the files in `changed` back as `commit` has them.
    pub fn of_files(
        repository: &Repository,
        commit: &str,
        changed: BTreeSet<PathBuf>,
        folder: &Path,
    ) -> Result<Self> {
        let then = repository.tree(commit)?;
        let old: Vec<_> = changed.iter().filter_map(|name| Some((name, then.get(name)?))).collect();
        let blobs = repository.contents(commit, &then, changed.iter().map(PathBuf::as_path))?;
        for (name, entry) in old {
            let blob = blobs.get(name.as_path());
            let Some(content) = blob.and_then(|blob| real_content(repository, blob)) else {
                let cause = "is a submodule, or its content was not fetched";
                return Err(Error::usage(format!("{} {cause}", name.display())));
            };
            let file = folder.join(name);
            write_entry(&file, entry.kind, &content).cannot_at("write", &file)?;
        }
        Ok(Self { folder: folder.to_owned(), changed })
    }
}

fn write_entry(file: &Path, kind: EntryKind, content: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path::parent(file))?;
    let EntryKind::File { executable } = kind else {
        return symlink(path::from_bytes(content), file);
    };
    fs::write(file, content)?;
    files::set_mode(file, if executable { 0o755 } else { 0o644 })
}

/// `blob`, or what Git LFS has for it if it is a pointer.
fn real_content<'a>(repository: &Repository, blob: &'a [u8]) -> Option<Cow<'a, [u8]>> {
    if !blob.starts_with(b"version https://git-lfs") {
        return Some(blob.into());
    }
    let pointer = std::str::from_utf8(blob).ok()?;
    let id = pointer.lines().find_map(|line| line.strip_prefix("oid sha256:"));
    let id = id.filter(|id| digest::is_sha256(id))?;
    let object = repository.root.join(format!(".git/lfs/objects/{}/{}/{id}", &id[..2], &id[2..4]));
    fs::read(object).ok().map(Cow::from)
}
