//! The side of the repository that is being copied.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;

use super::{ReceivedHistory, RepositoryState};
use crate::{Audit, Repository, Thoroughness, git};
use common::{Error, Result};
use files::{OrCannot, path, tree};

/// How a work tree differs from fresh checkouts of its repositories. Every path is absolute.
#[derive(Default)]
pub struct WorkInProgress {
    /// The root and the commit of the repository, and then of each submodule that is checked out.
    pub repositories: Vec<(PathBuf, String)>,
    /// Committed files that have been edited or deleted, or that git converts as it checks them out.
    pub changed: BTreeSet<PathBuf>,
    /// Committed files that differ only by what a clean filter takes out.
    pub filtered: BTreeSet<PathBuf>,
    /// A repository that is not a submodule is here as one folder.
    pub untracked: BTreeSet<PathBuf>,
}

impl WorkInProgress {
    pub fn of(audit: &Audit) -> Result<Self> {
        let mut found = Self::default();
        let mut moved = found.add(audit)?;
        // An audit does not look into a submodule that is at another commit.
        while let Some(root) = moved.pop() {
            let inner = Audit::of(&Repository::at(&root), Thoroughness::ContentAndFilters)?;
            moved.extend(found.add(&inner)?);
        }
        found.repositories.sort();
        Ok(found)
    }

    /// Returns the submodules that are at another commit.
    fn add(&mut self, audit: &Audit) -> Result<Vec<PathBuf>> {
        for root in audit.committed.roots() {
            let commit = Repository::at(root).head()?.ok_or_else(|| {
                Error::refused(format!("{} has no commit yet", root.display()))
                    .cure("make a first commit there")
            })?;
            self.repositories.push((root.to_owned(), commit));
        }
        let is_repository = |file: &PathBuf| files::present(&file.join(".git"));
        let (moved, edited): (Vec<_>, Vec<_>) =
            audit.edited.iter().cloned().partition(|it| !it.is_symlink() && is_repository(it));
        self.changed.extend(edited);
        self.changed.extend(audit.converted.iter().cloned());
        self.filtered.extend(audit.filtered.paths().cloned());
        self.untracked.extend(audit.untracked.iter().cloned());
        Ok(moved)
    }
}

impl Repository {
    fn text(&self, arguments: &[&str], input: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.ask(arguments, input.as_bytes())?).into_owned())
    }

    /// `commit` is HEAD's.
    pub fn state(&self, commit: &str, base: Option<&str>) -> Result<RepositoryState> {
        let paths = self.ask(&["rev-parse", "--git-path", "shallow"], &[])?;
        let file = self.root.join(path::from_bytes(paths.trim_ascii_end()));
        let shallow = tree::if_present(fs::read_to_string(&file)).cannot_at("read", &file)?;
        let format = "--format=%(objectname) %(refname)";
        let tags = self.text(&["for-each-ref", format, "--merged", commit, "refs/tags"], "")?;
        let tags = tags.lines().filter_map(|line| line.split_once(' '));
        Ok(RepositoryState {
            commit: commit.to_owned(),
            branch: git::optional(&mut self.git(&["symbolic-ref", "--quiet", "HEAD"]))?,
            base: base.map(str::to_owned),
            tags: tags.map(|(id, name)| (id.to_owned(), name.to_owned())).collect(),
            shallow: shallow.unwrap_or_default(),
            autocrlf: self.setting("core.autocrlf")?,
        })
    }

    /// Writes a pack of the objects that a copy needs for `state`. Returns false, and writes nothing,
    /// if the copy has them all.
    pub fn write_pack(
        &self,
        state: &RepositoryState,
        received: &ReceivedHistory,
        pack: File,
    ) -> Result<bool> {
        // A clone that has been deepened, or has fetched more files, has more behind the same tips.
        let is_same_commit = received.tips.first() == Some(&state.commit) && state.base.is_none();
        let is_reliable =
            received.shallow == state.shallow && (is_same_commit || !self.is_partial_clone());
        let known = BTreeSet::from_iter(if is_reliable { &received.tips[..] } else { &[] });
        let mut revisions = String::new();
        for tip in state.tips().filter(|tip| !known.contains(tip)) {
            revisions += &format!("{tip}\n");
        }
        if revisions.is_empty() {
            return Ok(false);
        }
        let ids = String::from_iter(known.iter().map(|id| format!("{id}\n")));
        // For an object that this clone lacks, git prints more than the id.
        let found = self.text(&["cat-file", "--batch-check=%(objectname)"], &ids)?;
        for id in found.lines().filter(|line| !line.contains(' ')) {
            revisions += &format!("^{id}\n");
        }
        let mut pack_objects = self.git(&["pack-objects", "--quiet", "--revs", "--stdout"]);
        pack_objects.args(["--thin", "--shallow", "--missing=allow-promisor"]);
        git::output_to(&mut pack_objects, revisions.as_bytes(), pack)?;
        Ok(true)
    }
}
