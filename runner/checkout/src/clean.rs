//! Remembers which files were found to match the commit, for as long as `stat` says the same of
//! them. [`files::stamp`] says when that is sound.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use files::state::Locations;
use files::{FileStamp, cache};

/// A digest of a path, its `stat` result and its blob's id.
pub type CleanKey = [u8; 16];

pub fn key(file: &Path, file_stamp: &FileStamp, blob_id: &str) -> CleanKey {
    file_stamp.key(file, &[blob_id, " and no pointer"].concat())
}

#[derive(Default)]
pub struct CleanFiles {
    file: Option<PathBuf>,
    before: HashSet<CleanKey>,
    now: Vec<CleanKey>,
}

impl CleanFiles {
    pub fn load(root: &Path) -> Self {
        let folder = Locations::outside(root).ok().map(|locations| locations.runs_of(root));
        // A folder that no run has made yet would get the wrong mode here.
        let file = folder.filter(|folder| folder.is_dir()).map(|folder| folder.join("clean-1"));
        let bytes = file.as_deref().and_then(cache::read_sealed).unwrap_or_default();
        let before = bytes.as_chunks().0.iter().copied().collect();
        Self { file, before, now: Vec::new() }
    }

    /// Returns whether the file was known to be clean, and if so remembers that again.
    pub fn keep_if_known(&mut self, key: CleanKey) -> bool {
        let known = self.before.get(&key);
        self.now.extend(known);
        known.is_some()
    }

    pub fn keep(&mut self, key: CleanKey) {
        self.now.push(key);
    }

    pub fn save(self) {
        let is_unchanged = self.now.len() == self.before.len()
            && self.now.iter().all(|key| self.before.contains(key));
        if !is_unchanged && let Some(file) = &self.file {
            cache::write_sealed(file, self.now.concat());
        }
    }
}
