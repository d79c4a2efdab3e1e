//! Copies many files so that none is ever seen half-written, and all survive a power cut.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use crate::{OrCannot, content, open_own, path, temporary_folder_in, tree};
use common::{Result, parallel};

/// A disk commits the syncs that wait at the same time together, so many threads help on any machine.
pub const SYNCING_THREADS: usize = 32;

/// Waits until the content of each of `files` is on its disk.
pub fn sync_all(files: &[PathBuf]) -> io::Result<()> {
    let sync = |file: &PathBuf| open_own(file, &fs::symlink_metadata(file)?)?.sync_all();
    parallel::map_on(SYNCING_THREADS, files, sync).into_iter().collect()
}

/// Copies each file, link or empty folder to the second path of its pair. Nothing is replaced until
/// every copy has been made.
pub fn copy_all(pairs: &[(PathBuf, PathBuf)], verb: &str) -> Result<()> {
    let mut staging: BTreeMap<&Path, TempDir> = BTreeMap::new();
    let (mut staged, mut files) = (Vec::new(), Vec::new());
    for (number, (from, to)) in pairs.iter().enumerate() {
        let mut stage = || -> io::Result<()> {
            let (metadata, folder) = (fs::symlink_metadata(from)?, path::parent(to));
            if metadata.is_dir() {
                return fs::create_dir_all(to);
            }
            if !staging.contains_key(folder) {
                fs::create_dir_all(folder)?;
                staging.insert(folder, temporary_folder_in(folder)?);
            }
            let copy = staging[folder].path().join(number.to_string());
            if metadata.is_file() {
                content::copy(&open_own(from, &metadata)?, &File::create_new(&copy)?)?;
                tree::copy_attributes(&metadata, &copy)?;
                files.push(copy.clone());
            } else if !tree::copy_entry(from, &metadata, &copy)? {
                return Ok(());
            }
            staged.push((copy, to));
            Ok(())
        };
        stage().cannot_at(verb, to)?;
    }
    files.first().map_or(Ok(()), |first| {
        sync_all(&files).cannot_in(format!("{verb} the files"), Some(first))
    })?;
    staged.into_iter().try_for_each(|(copy, to)| fs::rename(copy, to).cannot_at(verb, to))
}
