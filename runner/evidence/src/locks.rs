//! The lock files in a checkout's folder of runs.
//!
//! ```text
//! .lock           held briefly, to begin or list runs, or to change the counter or the total
//! .outputs-lock   held by the one command that is taking or discarding files
//! .contents-lock  shared while an output is added to the total, and exclusive for a recount
//! ID/lock         shared by those who use a run, and exclusive to clear it up or prune it
//! ```
//!
//! Some cluster file systems have no locks. Runs still work there, and are never pruned.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

const CONTENTS_LOCK: &str = ".contents-lock";
const RUN_LOCK: &str = "lock";

/// The locked `.lock`. The file holds the last number that a run or an output was given.
pub struct FolderLock(pub File);

pub fn lock_folder(runs: &Path) -> io::Result<FolderLock> {
    // `open_lock` opens a file for appending, and the number must be overwritten.
    let mut options = File::options();
    let file = options.read(true).write(true).create(true).open(runs.join(".lock"))?;
    let _ = file.lock();
    Ok(FolderLock(file))
}

fn wait_for(file: &Path, lock: fn(&File) -> io::Result<()>) -> Option<File> {
    files::open_lock(file).ok().filter(|file| lock(file).is_ok())
}

/// Without this lock, which a full disk may refuse, two commands only get in each other's way.
pub fn lock_outputs(runs: &Path) -> Option<File> {
    wait_for(&runs.join(".outputs-lock"), File::lock)
}

/// Without this lock, which a full disk may refuse, equal bytes may only be kept twice.
pub fn lock_contents_for_adding(runs: &Path) -> Option<File> {
    wait_for(&runs.join(CONTENTS_LOCK), File::lock_shared)
}

/// While this is held, no output is half added.
pub fn lock_contents_for_counting(runs: &Path) -> Option<File> {
    wait_for(&runs.join(CONTENTS_LOCK), File::lock)
}

/// Keeps `run` from being pruned. This waits for a command that is clearing up after it.
pub fn share_run(run: &Path) -> io::Result<File> {
    let file = files::open_lock(&run.join(RUN_LOCK))?;
    let _ = file.lock_shared();
    Ok(file)
}

/// `WouldBlock` says that `run` is in use, which is also assumed if its lock file cannot be opened.
/// Any other error says that the file system has no locks.
pub fn try_lock_run(run: &Path) -> Result<File, TryLockError> {
    let file = files::open_lock(&run.join(RUN_LOCK)).or(Err(TryLockError::WouldBlock))?;
    file.try_lock().map(|()| file)
}
