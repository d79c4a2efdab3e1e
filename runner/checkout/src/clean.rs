//! Remembers which files were found to be the commit's, for as long as `stat` says the same of
//! them. [`files::stamp`] says when that is sound.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use files::cache;
use files::state::Locations;

/// A digest of a path, its `stat` result and its blob's id.
pub type CleanKey = [u8; 16];

#[derive(Default)]
pub struct Clean {
    file: Option<PathBuf>,
    before: HashSet<CleanKey>,
    now: Vec<CleanKey>,
}

impl Clean {
    pub fn load(root: &Path) -> Self {
        let folder = Locations::outside(root).ok().map(|locations| locations.runs_of(root));
        // A folder that no run has made yet would get the wrong mode here.
        let file = folder.filter(|folder| folder.is_dir()).map(|folder| folder.join("clean-1"));
        let bytes = file.as_deref().and_then(cache::read_sealed).unwrap_or_default();
        let before = bytes.as_chunks().0.iter().copied().collect();
        Self { file, before, now: Vec::new() }
    }

    pub fn has(&self, key: CleanKey) -> bool {
        self.before.contains(&key)
    }

    pub fn keep(&mut self, keys: impl Iterator<Item = CleanKey>) {
        self.now.extend(keys);
    }

    pub fn save(self) {
        let is_news =
            || self.now.len() != self.before.len() || self.now.iter().any(|key| !self.has(*key));
        if let Some(file) = self.file.as_ref().filter(|_| is_news()) {
            cache::write_sealed(file, self.now.concat());
        }
    }
}
