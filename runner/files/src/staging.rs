//! A temporary folder that goes when it is dropped, or else when the next one is made beside it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::{path, tree};

const PREFIX: &str = "sealrun-staging-";

pub struct Staging {
    path: PathBuf,
    _lock: File,
}

impl Staging {
    pub fn new(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        // A new one is not locked yet.
        let is_old = |folder: &File| {
            let modified = folder.metadata().and_then(|metadata| metadata.modified());
            modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() >= 60))
        };
        let is_abandoned = |folder: &PathBuf| {
            path::name(folder).starts_with(PREFIX)
                && super::is_real_dir(folder)
                && File::open(folder).is_ok_and(|open| is_old(&open) && open.try_lock().is_ok())
        };
        for folder in tree::children_if_any(parent).into_iter().filter(is_abandoned) {
            let _ = tree::remove(&folder);
        }
        let path = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?.keep();
        let lock = File::open(&path)?;
        let _ = lock.lock();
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
