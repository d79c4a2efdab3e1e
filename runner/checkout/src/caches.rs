//! Recognises the changes that every run makes and nobody wants listed.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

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

pub struct Caches<'a> {
    root: &'a Path,
    /// The names of the test runners' cache folders.
    of_runners: Vec<&'static str>,
    /// The marker files that the run itself wrote.
    written: HashSet<&'a Path>,
    known: HashMap<PathBuf, bool>,
}

impl<'a> Caches<'a> {
    /// `changed` are a run's changes, relative to the checkout at `root`.
    pub fn new(
        root: &'a Path,
        of_runners: Vec<&'static str>,
        changed: impl Iterator<Item = &'a Path>,
    ) -> Self {
        let written = changed.filter(|path| path.ends_with(TAG) || path.ends_with(VENV)).collect();
        Self { root, of_runners, written, known: HashMap::new() }
    }

    /// Whether the last part of `path` is a well-known cache.
    pub fn is_named(path: &Path, of_runners: &[&str]) -> bool {
        // A linked worktree and a submodule have their index deeper in git's folder.
        let is_git_index = path.ends_with("index") && path.iter().any(|part| part == ".git");
        is_git_index
            || FOLDERS.iter().chain(&PATHS).chain(of_runners).any(|name| path.ends_with(name))
    }

    /// Whether `relative` is, or lies in, a cache.
    pub fn hold(&mut self, relative: &Path) -> bool {
        relative.ancestors().any(|path| Self::is_named(path, &self.of_runners))
            || relative.ancestors().skip(1).any(|folder| self.is_tagged(folder))
    }

    fn is_tagged(&mut self, folder: &Path) -> bool {
        let has = |name| {
            self.written.contains(&*folder.join(name)) || self.root.join(folder).join(name).exists()
        };
        // Virtual environments carry the tag too, but a test that installs a package is news.
        let tagged = || !folder.as_os_str().is_empty() && has(TAG) && !has(VENV);
        *self.known.entry(folder.to_owned()).or_insert_with(tagged)
    }
}
