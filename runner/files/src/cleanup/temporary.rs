//! Makes temporary files and folders, and clears away those of a sealrun that was killed.
//!
//! Before a process makes a temporary file outside its runs' folders, it lists that file's folder in
//! a journal, which it keeps locked. The names of its temporary files hold the journal's name. The
//! next command that finds a journal unlocked can therefore remove those files, and no others.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{fs, io};

use tempfile::NamedTempFile;

use crate::state::Locations;
use crate::{host_id, path, privacy, tree};
use common::digest;

/// How the name of each of our temporary files and folders starts.
pub const TEMPORARY: &str = ".sealrun-";

struct Journal {
    file: NamedTempFile,
    folders: BTreeSet<PathBuf>,
}

static JOURNAL: Mutex<Option<Journal>> = Mutex::new(None);
static RUNS: LazyLock<Option<PathBuf>> = LazyLock::new(|| Some(Locations::find().ok()?.runs));

/// Each host has its own, because a lock may not show on another one.
fn journals(runs: &Path) -> PathBuf {
    let host = digest::sha256_bytes(&host_id());
    runs.join(format!("temporary-{}", digest::short(&host)))
}

fn prefix_of(journal: &Path) -> String {
    format!("{TEMPORARY}{}-", path::name(journal))
}

/// A file in `folder` that vanishes unless it is persisted, with the mode that a new file gets.
pub fn temporary_in(folder: &Path) -> io::Result<NamedTempFile> {
    let mode = fs::Permissions::from_mode(0o666);
    // A run must be able to leave its notes on a disk that has no space for a journal too.
    let is_among_runs = RUNS.as_deref().is_some_and(|runs| folder.starts_with(runs));
    let prefix = if is_among_runs { TEMPORARY.to_owned() } else { prefix(folder) };
    tempfile::Builder::new().prefix(&prefix).permissions(mode).tempfile_in(folder)
}

/// A folder that vanishes with all that is in it.
pub struct TemporaryFolder(PathBuf);

impl TemporaryFolder {
    fn new(parent: &Path, prefix: &str) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        Ok(Self(tempfile::Builder::new().prefix(prefix).tempdir_in(parent)?.keep()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        let _ = tree::remove(&self.0);
    }
}

pub fn temporary_folder_in(parent: &Path) -> io::Result<TemporaryFolder> {
    TemporaryFolder::new(parent, &prefix(parent))
}

/// A folder for a suite's own temporary files. Its name has no dot in front, because many tools skip
/// hidden folders. After a kill it stays until [`clear_folders_of_suites`].
pub fn suite_folder_in(parent: &Path) -> io::Result<TemporaryFolder> {
    TemporaryFolder::new(parent, &prefix(parent)[1..])
}

/// How the name of a temporary file in `folder` must start.
fn prefix(folder: &Path) -> String {
    // Without a journal, a kill only leaves a file behind.
    RUNS.as_deref()
        .and_then(|runs| enter(runs, folder).ok())
        .unwrap_or_else(|| TEMPORARY.to_owned())
}

fn enter(runs: &Path, folder: &Path) -> io::Result<String> {
    let mut slot = JOURNAL.lock().unwrap_or_else(PoisonError::into_inner);
    let journal = match &mut *slot {
        Some(journal) => journal,
        None => {
            privacy::create(runs)?;
            fs::create_dir_all(journals(runs))?;
            let file = tempfile::Builder::new().prefix("").tempfile_in(journals(runs))?;
            file.as_file().lock()?;
            slot.insert(Journal { file, folders: BTreeSet::new() })
        }
    };
    let folder = std::path::absolute(folder)?;
    if !journal.folders.contains(&folder) {
        journal.file.write_all(&[folder.as_os_str().as_bytes(), &[0]].concat())?;
        journal.folders.insert(folder);
    }
    Ok(prefix_of(journal.file.path()))
}

/// Removes this process's journal. Its temporary files must be gone.
pub fn close_journal() {
    JOURNAL.lock().unwrap_or_else(PoisonError::into_inner).take();
}

pub fn clear_hidden() {
    clear(false);
}

/// Call this when a run ends, since the last run's temporary files stay until then.
pub fn clear_folders_of_suites() {
    clear(true);
}

/// What cannot be removed now is tried again by the next command.
fn clear(with_folders_of_suites: bool) {
    let Some(runs) = RUNS.as_deref() else { return };
    for journal in tree::children_if_any(&journals(runs)) {
        // An empty journal may be one that its process is about to lock.
        if !fs::metadata(&journal).is_ok_and(|metadata| metadata.len() > 0) {
            continue;
        }
        let lock = File::options().read(true).write(true).open(&journal);
        let Some(_lock) = lock.ok().filter(|file| file.try_lock().is_ok()) else { continue };
        let Ok(list) = fs::read(&journal) else { continue };
        let (folders, prefix) = (list.split(|byte| *byte == 0), prefix_of(&journal));
        let files = folders.flat_map(|folder| tree::children_if_any(&path::from_bytes(folder)));
        let mut is_clear = true;
        for file in files {
            let is_hidden = path::name(&file).starts_with(&prefix);
            if is_hidden || path::name(&file).starts_with(&prefix[1..]) {
                is_clear &= (is_hidden || with_folders_of_suites) && tree::remove(&file).is_ok();
            }
        }
        if is_clear {
            let _ = fs::remove_file(&journal);
        }
    }
}
