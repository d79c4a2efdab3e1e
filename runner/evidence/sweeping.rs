//! Clears up for the checkouts in which no run comes to do it.

use std::fs;
use std::time::Duration;

use super::killed::{SaveTraining, may_hold_training};
use super::runs::{Runs, lock_file};
use crate::model::RunId;
use crate::util::files::{self, path, tree};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// How long after its last run a checkout that is gone keeps its runs.
const GRACE: Duration = DAY.saturating_mul(30);

/// Beside the checkouts' folders. Its mtime is that of the last sweep.
const SWEPT: &str = "swept";

impl Runs {
    /// Once a day, prunes the runs of this host's other checkouts. Returns what `prune` does.
    pub fn sweep_others(&self, save: SaveTraining) -> Vec<String> {
        let all = path::parent(&self.folder);
        let swept = fs::metadata(all.join(SWEPT)).and_then(|metadata| metadata.modified());
        if swept.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < DAY))
            || files::write_atomically(&all.join(SWEPT), &[]).is_err()
        {
            return Vec::new();
        }
        let mut notices = Vec::new();
        let others = tree::children_if_any(all).into_iter().filter(|folder| *folder != self.folder);
        for runs in others.map(Runs::at) {
            let Some(checkout) = runs.origin() else { continue };
            // A folder that cannot be reached is not known to be gone.
            if checkout.try_exists().is_ok_and(|exists| !exists) {
                runs.remove_if_old();
            }
            let named = |notice| format!("in {}, {notice}", checkout.display());
            notices.extend(runs.prune(save).into_iter().map(named));
        }
        notices
    }

    fn remove_if_old(&self) {
        let Ok(_turn) = self.take_turn() else { return };
        let is_over = |id: &RunId| {
            let run = self.folder.join(id.as_str());
            id.started().is_some_and(|time| time.elapsed().is_ok_and(|age| age > GRACE))
                && !may_hold_training(&run)
                && lock_file(&run).is_ok_and(|lock| lock.try_lock().is_ok())
        };
        if self.ids().iter().all(is_over) {
            let _ = tree::remove(&self.folder);
        }
    }
}
