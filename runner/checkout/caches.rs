//! Recognises the changes that every run makes and nobody wants listed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

const FOLDERS: [&str; 8] = [
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".nyc_output",
    ".turbo",
    ".parcel-cache",
];
const PATHS: [&str; 5] = [
    "node_modules/.cache",
    "node_modules/.vite",
    "node_modules/.vite-temp",
    ".venv/.lock",
    ".git/index",
];

pub struct Caches<'a> {
    /// The trees to look for a `CACHEDIR.TAG` in: the checkout, and what the run wrote.
    trees: [&'a Path; 2],
    known: HashMap<PathBuf, bool>,
}

impl<'a> Caches<'a> {
    pub fn new(trees: [&'a Path; 2]) -> Self {
        Self { trees, known: HashMap::new() }
    }

    /// Whether the last part of `path` is a well-known cache.
    pub fn is_named(path: &Path) -> bool {
        FOLDERS.iter().chain(&PATHS).any(|name| path.ends_with(name))
    }

    /// Whether `relative` is, or lies in, a cache.
    pub fn hold(&mut self, relative: &Path) -> bool {
        relative.ancestors().any(Self::is_named)
            || relative.ancestors().skip(1).any(|folder| self.is_tagged(folder))
    }

    fn is_tagged(&mut self, folder: &Path) -> bool {
        let has = |name| self.trees.iter().any(|tree| tree.join(folder).join(name).exists());
        // Virtual environments carry the tag too, but a test that installs a package is news.
        let tagged = || !folder.as_os_str().is_empty() && has("CACHEDIR.TAG") && !has("pyvenv.cfg");
        *self.known.entry(folder.to_owned()).or_insert_with(tagged)
    }
}
