//! Prunes the runs of the checkouts that are no longer used, since no new run does it there.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::killed::Recovery;
use super::outputs::Output;
use super::runs::{Runs, id_of};
use super::{killed, locks};
use files::{path, tree};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// How long after its last run a checkout that is gone keeps its evidence.
const GRACE: Duration = DAY.saturating_mul(30);

/// Beside the checkouts' folders. Its mtime is that of the last sweep.
const SWEPT: &str = "swept";

impl Runs {
    /// The runs of each of this user's checkouts, on any host.
    pub fn all_in(folder: &Path) -> Vec<Self> {
        tree::children_if_any(folder).into_iter().filter_map(Self::at).collect()
    }

    pub fn others(&self) -> Vec<Self> {
        let mut all = Self::all_in(path::parent(&self.folder));
        all.retain(|runs| runs.folder != self.folder);
        all
    }

    /// Once a day, prunes the runs of this host's other checkouts. Returns what `prune` does.
    pub fn sweep_others(&self, recovery: Recovery) -> Vec<String> {
        let all = path::parent(&self.folder);
        let swept = fs::metadata(all.join(SWEPT)).and_then(|metadata| metadata.modified());
        if swept.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < DAY))
            || files::write_atomically(&all.join(SWEPT), &[]).is_err()
        {
            return Vec::new();
        }
        let mut notices = Vec::new();
        for runs in self.others().into_iter().filter(Runs::is_of_this_host) {
            let named = |notice| format!("in {}, {notice}", runs.checkout.display());
            notices.extend(runs.prune(recovery).into_iter().map(named));
            // A folder that cannot be reached is not known to be gone.
            if runs.checkout.try_exists().is_ok_and(|exists| !exists) {
                runs.remove_if_old();
            }
        }
        notices
    }

    fn remove_if_old(&self) {
        let Ok(_lock) = locks::lock_folder(&self.folder) else { return };
        let Ok(runs) = self.run_folders() else { return };
        let is_over = |run: &PathBuf| {
            id_of(run).started().is_some_and(|time| time.elapsed().is_ok_and(|age| age > GRACE))
                && killed::is_cleared_up(run)
                && locks::try_lock_run(run).is_ok()
        };
        if !runs.iter().all(is_over) {
            return;
        }
        for run in &runs {
            if let Ok(outputs) = Output::all_in_run(run) {
                self.remove_run(run, &outputs);
            }
        }
        if self.run_folders().is_ok_and(|runs| runs.is_empty())
            && self.outliving_outputs().is_ok_and(|outputs| outputs.is_empty())
        {
            let _ = tree::remove(&self.folder);
        }
    }
}
