//! Recognises the changes that every run makes and nobody wants listed.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::Tools;

const FOLDERS: [&str; 7] = [
    "__pycache__",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".nyc_output",
    ".turbo",
    ".parcel-cache",
];
const PATHS: [&str; 4] =
    ["node_modules/.cache", "node_modules/.vite", "node_modules/.vite-temp", ".venv/.lock"];

const TAG: &str = "CACHEDIR.TAG";
const VENV: &str = "pyvenv.cfg";

impl Tools {
    /// Whether the last part of `path` is a well-known cache.
    pub fn is_named_cache(&self, path: &Path) -> bool {
        // A linked worktree and a submodule have their index deeper in git's folder.
        let is_git_index = path.ends_with("index") && path.iter().any(|part| part == ".git");
        let of_runners = self.runners.iter().flat_map(|runner| runner.conventions().cache_folders);
        is_git_index
            || FOLDERS.iter().chain(&PATHS).chain(of_runners).any(|name| path.ends_with(name))
    }
}

/// Knows the caches below one folder, by their names and by the tag that marks them.
pub struct CachePaths<'a> {
    tools: &'a Tools,
    root: &'a Path,
    /// The marker files that the run itself wrote.
    written: HashSet<&'a Path>,
    known: HashMap<PathBuf, bool>,
}

impl<'a> CachePaths<'a> {
    /// `changed` are a run's changes, relative to `root`.
    pub fn new(tools: &'a Tools, root: &'a Path, changed: impl Iterator<Item = &'a Path>) -> Self {
        let written = changed.filter(|path| path.ends_with(TAG) || path.ends_with(VENV)).collect();
        Self { tools, root, written, known: HashMap::new() }
    }

    /// Whether `relative` is, or lies in, a cache.
    pub fn contains(&mut self, relative: &Path) -> bool {
        relative.ancestors().any(|path| self.tools.is_named_cache(path))
            || relative.ancestors().skip(1).any(|folder| self.is_tagged(folder))
    }

    fn is_tagged(&mut self, folder: &Path) -> bool {
        let has = |name| {
            self.written.contains(&*folder.join(name)) || self.root.join(folder).join(name).exists()
        };
        // Virtual environments carry the tag too, but a package that a test installs must be listed.
        let tagged = || !folder.as_os_str().is_empty() && has(TAG) && !has(VENV);
        *self.known.entry(folder.to_owned()).or_insert_with(tagged)
    }
}
