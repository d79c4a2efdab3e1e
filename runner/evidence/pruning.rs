//! Which runs are kept.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::killed::{self, SaveTraining};
use super::runs::{Runs, lock_file};
use crate::model::RunId;
use crate::util::files::{trash, tree};

/// A checkout keeps this many of its latest runs, and as many of the latest that wrote files.
const KEPT: usize = 5;
/// Beyond this many bytes, only the latest of each kind is kept.
const ROOM: u64 = 10 << 30;

/// Marks a run that wrote more than caches.
pub const WROTE: &str = "wrote-files";
/// Marks a complete run, with what it is evidence of. The latest of each kind is kept for `gate`.
pub const COMPLETE: &str = "complete";
/// Marks a killed run that has been cleared up.
pub const KILLED: &str = "killed";
const SIZE: &str = "size";

impl Runs {
    /// Every run, newest first, with its lock if no other process is using it.
    fn lock_all(&self) -> Vec<(RunId, PathBuf, Option<File>)> {
        let Ok(_turn) = self.take_turn() else { return Vec::new() };
        let lock = |id: RunId| {
            let folder = self.folder.join(id.as_str());
            let lock = lock_file(&folder).ok().filter(|lock| lock.try_lock().is_ok());
            (id, folder, lock)
        };
        self.ids().into_iter().rev().map(lock).collect()
    }

    /// Clears up after the runs that were killed, and returns notices about what they had written.
    pub fn recover(&self, save: SaveTraining) -> Vec<String> {
        let ended = self.lock_all().into_iter().filter(|(.., lock)| lock.is_some());
        ended.flat_map(|(id, folder, _lock)| killed::recover(&id, &folder, save)).collect()
    }

    /// Does what [`Self::recover`] does, and removes old runs. What cannot be removed now is tried
    /// again after the next run.
    pub fn prune(&self, save: SaveTraining) -> Vec<String> {
        let (mut notices, mut kinds) = (Vec::new(), BTreeSet::new());
        let (mut writers, mut bytes) = (0, 0);
        for (age, (id, folder, lock)) in self.lock_all().into_iter().enumerate() {
            if lock.is_some() {
                notices.extend(killed::recover(&id, &folder, save));
            }
            let wrote = folder.join(WROTE).exists();
            writers += usize::from(wrote);
            let is_latest_complete =
                fs::read(folder.join(COMPLETE)).is_ok_and(|kind| kinds.insert(kind));
            let is_latest = age == 0 || wrote && writers == 1 || is_latest_complete;
            let is_recent = age < KEPT || wrote && writers <= KEPT;
            let size = if is_latest || is_recent { size(&folder, lock.is_some()) } else { 0 };
            let must_stay = lock.is_none() || killed::may_hold_training(&folder);
            if is_latest || is_recent && bytes + size <= ROOM || must_stay {
                bytes += size;
            } else {
                let _ = trash::discard(&folder);
            }
        }
        notices
    }
}

/// A run that `has_ended` is measured once.
fn size(run: &Path, has_ended: bool) -> u64 {
    let noted = fs::read_to_string(run.join(SIZE)).ok().and_then(|text| text.parse().ok());
    noted.unwrap_or_else(|| {
        let files = ["evidence", "files"].into_iter().chain(has_ended.then_some("scratch"));
        let files = files.flat_map(|part| tree::leaves(&run.join(part)).unwrap_or_default());
        let size = files
            .filter_map(|file| fs::symlink_metadata(file).ok())
            .map(|stat| stat.len().min(stat.blocks() * 512))
            .sum();
        if has_ended {
            let _ = fs::write(run.join(SIZE), format!("{size}"));
        }
        size
    })
}
