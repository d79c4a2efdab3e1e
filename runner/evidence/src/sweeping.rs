//! Clears up for the checkouts in which no run comes to do it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::killed::{self, Recovery};
use super::outputs::Output;
use super::runs::{Runs, lock_file};
use files::{path, tree};
use model::RunId;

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
        let Ok(_turn) = self.take_turn() else { return };
        let with_folder = |id: RunId| (self.folder.join(id.as_str()), id);
        let runs: Vec<_> = self.ids().into_iter().map(with_folder).collect();
        let is_over = |(run, id): &(PathBuf, RunId)| {
            id.started().is_some_and(|time| time.elapsed().is_ok_and(|age| age > GRACE))
                && killed::is_cleared_up(id, run)
                && lock_file(run).is_ok_and(|lock| lock.try_lock().is_ok())
        };
        if !runs.iter().all(is_over) {
            return;
        }
        for (run, id) in &runs {
            self.remove_run(run, &Output::all_in_run(id, run));
        }
        if self.ids().is_empty() && self.outliving_outputs().next().is_none() {
            let _ = tree::remove(&self.folder);
        }
    }
}
