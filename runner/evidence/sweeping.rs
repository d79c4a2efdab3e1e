//! Clears up for the checkouts in which no run comes to do it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::pruning::host;
use super::runs::{Runs, lock_file, started};
use crate::util::files::{self, path, tree};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// How long after its last run a checkout that is gone keeps its runs.
const GRACE: Duration = DAY.saturating_mul(30);

/// Beside the checkouts' folders. Its mtime is that of the last sweep.
const SWEPT: &str = "swept";
/// In a checkout's folder: the host that last ran it, and its path.
const ORIGIN: &str = "checkout";

impl Runs {
    /// Notes whose runs these are.
    pub(super) fn note_origin(&self, checkout: &Path) {
        let file = self.folder.join(ORIGIN);
        let origin = [&host(), checkout.as_os_str().as_encoded_bytes()].join(&0);
        if fs::read(&file).ok().as_ref() != Some(&origin) {
            // Without the note, which a full disk may refuse, the runs are only kept for longer.
            let _ = files::write_atomically(&file, &origin);
        }
    }

    /// None for a checkout of another host, where its path may mean something else.
    fn origin(&self) -> Option<PathBuf> {
        let origin = fs::read(self.folder.join(ORIGIN)).ok()?;
        Some(path::from_bytes(origin.strip_prefix(&*host())?.strip_prefix(&[0])?))
    }

    /// Once a day, prunes the runs of this host's other checkouts. Returns what `prune` does.
    pub fn sweep_others(&self) -> Vec<String> {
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
            notices.extend(runs.prune().into_iter().map(named));
        }
        notices
    }

    fn remove_if_old(&self) {
        let Ok(_turn) = self.take_turn() else { return };
        let is_over = |id: &String| {
            started(id).is_some_and(|time| time.elapsed().is_ok_and(|age| age > GRACE))
                && lock_file(&self.folder.join(id)).is_ok_and(|lock| lock.try_lock().is_ok())
        };
        if self.ids().iter().all(is_over) {
            let _ = tree::remove(&self.folder);
        }
    }
}
