//! Compares the work tree with the commit.

mod annex;
mod audit;
mod clean;
mod content;
mod conversion;
mod filters;
mod git;
mod git_folders;
mod history;
mod mirror;
mod omission;
mod pointer;
pub mod questions;
mod screen;
mod user_settings;
mod variant;
mod visibility;
mod walk;
mod watch;

use std::path::{Path, PathBuf};

use common::Result;
use files::OrCannot;

pub use audit::{Audit, Committed, Thoroughness};
pub use content::blob_id;
pub use filters::Filtered;
pub use git::{EntryKind, Repository, Tree};
pub use mirror::{ReceivedHistory, RepositoryCopy, RepositoryState, WorkInProgress};
pub use omission::{Omission, READ_BY_SEALRUN, is_never_omitted};
pub use pointer::LARGEST_POINTER;
pub use screen::{Screen, Screened};
pub use user_settings::content_settings;
pub use variant::Variant;
pub use visibility::{Selection, Visibility};
pub use watch::Watch;

pub struct Checkout {
    pub root: PathBuf,
    pub cwd: PathBuf,
    /// None for a project that is not under git.
    pub repository: Option<Repository>,
}

impl Checkout {
    /// The checkout that holds the current folder.
    pub fn here() -> Result<Self> {
        let cwd = std::env::current_dir().cannot("find the current folder")?;
        let nearest = |names: &[&str]| {
            let marked =
                |folder: &&Path| names.iter().any(|name| files::present(&folder.join(name)));
            cwd.ancestors().find(marked).map(Path::to_owned)
        };
        if let Some(root) = nearest(&[".git"]) {
            return Ok(Self { repository: Some(Repository::at(&root)), root, cwd });
        }
        let manifests = ["pyproject.toml", "setup.py", "package.json", "Cargo.toml", "go.mod"];
        let root = nearest(&[model::config::FILE_NAME]).or_else(|| nearest(&manifests));
        let root = root.unwrap_or_else(|| cwd.clone());
        Ok(Self { root, cwd, repository: None })
    }

    /// `path` relative to the root, if it lies inside.
    pub fn relative<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.strip_prefix(&self.root).ok()
    }

    /// The folders that git needs beside the work tree: those of a linked worktree or a
    /// submodule, and borrowed object stores.
    pub fn git_folders(&self) -> Vec<PathBuf> {
        git_folders::of(&self.root)
    }

    /// The real path of git's index.
    pub fn index(&self) -> PathBuf {
        files::path::resolve(&git_folders::own_and_common(&self.root).0.join("index")).real
    }
}
