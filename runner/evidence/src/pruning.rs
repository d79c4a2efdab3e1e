//! Which runs keep their evidence. What a run holds is never removed here; it outlives the run.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::killed::Recovery;
use super::outputs::{Keeping, Output};
use super::run_note::RunNote;
use super::runs::{HELD, Runs};
use super::{killed, locks};
use files::{Walk, trash, tree};
use model::RunId;

/// A checkout keeps this many of its latest runs, and as many of the latest that wrote files.
const KEPT: usize = 5;
/// Beyond this many bytes, only the latest of each kind is kept.
const SIZE_LIMIT: u64 = 10 << 30;

/// Marks a run that wrote more than caches.
pub const WROTE: &str = "wrote-files";
/// Marks a complete run, with what it is evidence of. The latest of each kind is kept for `gate`.
pub const COMPLETE: &str = "complete";
const SIZE: &str = "size";

impl Runs {
    /// Every run's folder, newest first, each locked if no other process is using it.
    fn lock_all(&self) -> Vec<(Option<File>, PathBuf)> {
        let Ok(_lock) = locks::lock_folder(&self.folder) else { return Vec::new() };
        let runs = self.run_folders().unwrap_or_default().into_iter().rev();
        runs.map(|run| (locks::try_lock_run(&run).ok(), run)).collect()
    }

    /// Clears up after the runs that were killed, and returns notices about what they had written.
    pub fn recover(&self, recovery: Recovery) -> Vec<String> {
        let idle = self.lock_all().into_iter().rev().filter(|(lock, _)| lock.is_some());
        idle.flat_map(|(_lock, run)| self.clear_up(&run, recovery, false)).collect()
    }

    /// Clears up after a run of another host, of which the user has said that it is over.
    pub fn recover_as_ended(&self, id: &RunId, recovery: Recovery) -> Vec<String> {
        self.clear_up(&self.folder.join(id.as_str()), recovery, true)
    }

    /// Removes the files of this kind from each run that has ended and is not in use. Returns
    /// whether there were any.
    pub fn drop_files(&self, keeping: Keeping) -> bool {
        assert!(keeping != Keeping::Held, "only the user removes what is held");
        let mut had_any = false;
        for (lock, run) in self.lock_all().into_iter().rev() {
            if lock.is_some() && killed::has_ended(&run) {
                for output in Output::all_in_run(&run).unwrap_or_default() {
                    had_any |= output.drop_tree(keeping);
                }
            }
        }
        had_any
    }

    /// Does what [`Self::recover`] does, and removes old runs. What cannot be removed now is tried
    /// again after the next run.
    pub fn prune(&self, recovery: Recovery) -> Vec<String> {
        let mut notices = Vec::new();
        let mut kinds = BTreeSet::new();
        let (mut writers, mut bytes) = (0, 0);
        for (age, (lock, folder)) in self.lock_all().into_iter().enumerate() {
            if lock.is_some() {
                notices.extend(self.clear_up(&folder, recovery, false));
            }
            let wrote = folder.join(WROTE).exists();
            writers += usize::from(wrote);
            let is_latest_complete =
                fs::read(folder.join(COMPLETE)).is_ok_and(|kind| kinds.insert(kind));
            if lock.is_none() || !killed::is_cleared_up(&folder) {
                continue;
            }
            let Ok(outputs) = Output::all_in_run(&folder) else { continue };
            let has_temporary =
                outputs.iter().any(|it| files::present(&it.tree(Keeping::Temporary)));
            let is_latest =
                age == 0 || wrote && writers == 1 || is_latest_complete || has_temporary;
            let is_recent = age < KEPT || wrote && writers <= KEPT;
            if !is_latest && !is_recent {
                self.remove_run(&folder, &outputs);
                continue;
            }
            let size = size(&folder, &outputs);
            if bytes + size <= SIZE_LIMIT {
                bytes += size;
            } else if !is_latest {
                self.remove_run(&folder, &outputs);
            } else if RunNote::read(&folder).is_ok_and(|note| note.rules.holds_writes) {
                // These are only caches, reports, and second copies of what has been taken.
                for output in &outputs {
                    output.drop_tree(Keeping::Recent);
                    output.drop_tree(Keeping::Cache);
                }
                forget_size(&folder);
            } else {
                bytes += size;
            }
        }
        notices
    }

    /// If what it holds cannot be moved out, the run stays.
    pub(super) fn remove_run(&self, run: &Path, outputs: &[Output]) {
        if outputs.iter().all(|output| output.outlive_run(&self.folder.join(HELD)).is_ok()) {
            let _ = trash::discard(run);
        }
    }
}

/// The bytes that go with a run that has ended. It is measured once.
fn size(run: &Path, outputs: &[Output]) -> u64 {
    if let Ok(Ok(size)) = fs::read_to_string(run.join(SIZE)).map(|text| text.parse()) {
        return size;
    }
    let trees = outputs.iter().flat_map(|it| [it.tree(Keeping::Recent), it.tree(Keeping::Cache)]);
    let trees = trees.chain([run.join("evidence")]);
    let files = trees.flat_map(|top| Walk::new(&top).list_files().unwrap_or_default());
    let size = files.map(|file| file.metadata.len().min(tree::disk_size(&file.metadata))).sum();
    let _ = fs::write(run.join(SIZE), format!("{size}"));
    size
}

/// Has the run measured again.
pub fn forget_size(run: &Path) {
    let _ = fs::remove_file(run.join(SIZE));
}
