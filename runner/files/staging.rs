//! A temporary folder that goes when it is dropped, or else when the next one is made beside it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::{path, tree};

const PREFIX: &str = ".staging-";

pub struct Staging {
    path: PathBuf,
    _lock: File,
}

impl Staging {
    pub fn new(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        // Clearing up must not come between another process's making its folder and locking it.
        let turn = File::open(parent)?;
        let has_locks = turn.lock().is_ok();
        let is_abandoned = |folder: &PathBuf| {
            path::name(folder).starts_with(PREFIX)
                && File::open(folder).is_ok_and(|it| it.try_lock().is_ok())
        };
        let abandoned: Vec<_> = tree::children_if_any(parent)
            .into_iter()
            .filter(|it| has_locks && is_abandoned(it))
            .collect();
        let path = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?.keep();
        let lock = File::open(&path)?;
        let _ = lock.lock();
        drop(turn);
        abandoned.iter().for_each(|folder| drop(tree::remove(folder)));
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = tree::remove(&self.path);
    }
}
