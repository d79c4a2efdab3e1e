//! Deletes folders without making the user wait for it.
//!
//! A folder is first moved to the trash, which takes one call. What a usual run leaves is some empty
//! folders, and the next run deletes those while its suite runs. For more than that, a process of its
//! own is started, which does nothing else and then ends.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::SystemTime;
use std::{fs, io};

use crate::state::Locations;
use crate::{Walk, disk, own_process, state, tree};

/// The first argument of that process. The trash folder follows it.
pub const ARGUMENT: &str = "--internal-empty-trash";
const NAME: &str = "trash";

/// A folder with more entries or bytes than these is worth a process.
const FEW_ENTRIES: usize = 200;
const FEW_BYTES: u64 = 4 << 20;
/// So is a trash in which this many folders have piled up.
const PILE: usize = 8;

static DISCARDED: AtomicUsize = AtomicUsize::new(0);
static IS_HEAVY: AtomicBool = AtomicBool::new(false);

fn location() -> Option<PathBuf> {
    Some(Locations::find().ok()?.caches.join(NAME))
}

/// When this returns, nothing is at `folder` any more.
pub fn discard(folder: &Path) -> io::Result<()> {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let number = DISCARDED.fetch_add(1, Ordering::Relaxed);
    let Some(trash) = location() else { return tree::remove(folder) };
    let place = trash.join(format!("{}-{}-{number}", now.as_nanos(), std::process::id()));
    let is_moved = !disk::is_nearly_full(folder)
        && DirBuilder::new().recursive(true).mode(0o700).create(trash).is_ok()
        && fs::rename(folder, &place).is_ok();
    if !is_moved {
        return tree::remove(folder);
    }
    if !IS_HEAVY.load(Ordering::Relaxed) && !remove_few_files(&place) {
        IS_HEAVY.store(true, Ordering::Relaxed);
    }
    Ok(())
}

/// Leaves only folders, so that nothing which a suite wrote waits for the next run. Returns false if
/// there is too much.
fn remove_few_files(folder: &Path) -> bool {
    // An overlay's work folder has the mode 0.
    let Ok(mut all) = Walk::new(folder).unlocking().at_most(FEW_ENTRIES).list_whole() else {
        return false;
    };
    let is_few = all.len() < FEW_ENTRIES;
    all.retain(|found| !found.metadata.is_dir());
    is_few
        && all.iter().map(|file| file.metadata.len()).sum::<u64>() <= FEW_BYTES
        && all.iter().all(|file| fs::remove_file(&file.path).is_ok())
}

fn empty_folder(trash: &Path) {
    for folder in tree::children_if_any(trash) {
        // What cannot be removed now is tried again later.
        let _ = tree::remove(&folder);
    }
}

pub fn empty() {
    if let Some(trash) = location() {
        empty_folder(&trash);
    }
}

/// Empties the trash on a thread that nobody waits for.
pub fn empty_meanwhile() {
    let _ = std::thread::Builder::new().spawn(empty);
}

/// Call this before the process ends.
pub fn finish() {
    if DISCARDED.load(Ordering::Relaxed) == 0 {
        return;
    }
    let Some(trash) = location() else { return };
    let left = tree::children_if_any(&trash).len();
    if left > PILE || left > 0 && IS_HEAVY.load(Ordering::Relaxed) {
        let mut command = own_process::command();
        command.arg(ARGUMENT).arg(&trash).env_clear().current_dir("/").process_group(0);
        if command.spawn().is_err() {
            empty_folder(&trash);
        }
    }
}

/// The whole life of that process.
pub fn main(trash: &Path) -> ExitCode {
    if !trash.ends_with(Path::new(state::CACHES).join(NAME)) {
        return ExitCode::FAILURE;
    }
    // The user's next command goes first.
    let _ = rustix::process::nice(19);
    empty_folder(trash);
    ExitCode::SUCCESS
}
