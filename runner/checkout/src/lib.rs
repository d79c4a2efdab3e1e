//! Compares the work tree with the commit.

mod annex;
mod audit;
mod clean;
mod content;
mod conversion;
mod git;
mod pointer;
pub mod questions;
mod user_settings;
mod variant;
mod visibility;
mod walk;
mod watch;

use std::fs;
use std::path::{Path, PathBuf};

use common::Result;
use files::{OrCannot, path, tree};

pub use audit::{Audit, Committed, Thoroughness};
pub use content::blob_id;
pub use git::Repository;
pub use pointer::LARGEST_POINTER;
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
        let pointer = |file: &Path, prefix: &str| {
            let text = fs::read(file).ok()?;
            let target = text.trim_ascii_end().strip_prefix(prefix.as_bytes())?;
            Some(path::parent(file).join(path::from_bytes(target)))
        };
        let dot_git = self.root.join(".git");
        let own = pointer(&dot_git, "gitdir: ").unwrap_or(dot_git);
        let common = pointer(&own.join("commondir"), "").unwrap_or_else(|| own.clone());
        let objects = common.join("objects");
        let alternates = fs::read(objects.join("info/alternates")).unwrap_or_default();
        let borrowed = alternates.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        let borrowed = borrowed.map(|line| objects.join(path::from_bytes(line)));
        // Google's `repo`, and people short of disk, make parts of git's folder links to elsewhere.
        let parts = tree::children_if_any(&common).into_iter().chain([common.join("lfs/objects")]);
        let linked = parts.filter(|part| part.is_symlink());
        [common, own].into_iter().chain(borrowed).chain(linked).collect()
    }
}
