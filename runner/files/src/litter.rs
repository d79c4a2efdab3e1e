//! Clears away the temporary files of a sealrun that was killed.
//!
//! Before a process makes a temporary file outside its runs' folders, it lists that file's folder in
//! a journal, which it keeps locked. The names of its temporary files hold the journal's name. The
//! next command that finds a journal unlocked can therefore remove those files, and no others.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{fs, io};

use tempfile::NamedTempFile;

use crate::state::Locations;
use crate::{TEMPORARY, path, privacy, tree};
use common::digest;

struct Journal {
    file: NamedTempFile,
    folders: BTreeSet<PathBuf>,
}

static JOURNAL: Mutex<Option<Journal>> = Mutex::new(None);
static RUNS: LazyLock<Option<PathBuf>> = LazyLock::new(|| Some(Locations::find().ok()?.runs));

/// Each host has its own, because a lock may not show on another one.
fn journals(runs: &Path) -> PathBuf {
    let host = digest::sha256_bytes(rustix::system::uname().nodename().to_bytes());
    runs.join(format!("temporary-{}", digest::short(&host)))
}

fn prefix_of(journal: &Path) -> String {
    format!("{TEMPORARY}{}-", path::name(journal))
}

/// How the name of a temporary file in `folder` must start.
pub fn prefix(folder: &Path) -> String {
    let outside = RUNS.as_deref().filter(|runs| !folder.starts_with(runs));
    // Without a journal, a kill only leaves a file behind.
    outside.and_then(|runs| enter(runs, folder).ok()).unwrap_or_else(|| TEMPORARY.to_owned())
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
pub fn finish() {
    JOURNAL.lock().unwrap_or_else(PoisonError::into_inner).take();
}

/// What cannot be removed now is tried again by the next command.
pub fn clear() {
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
        let litter = files.filter(|file| path::name(file).starts_with(&prefix));
        if litter.filter(|file| tree::remove(file).is_err()).count() == 0 {
            let _ = fs::remove_file(&journal);
        }
    }
}
