//! Decides when runs and caches are removed. Nothing else does, apart from the user's own commands.
//!
//! What a killed run wrote is kept before anything is pruned, and a file that is held never goes.

mod disk_space;

use std::path::Path;

use crate::Context;
use crate::holding::choose_fates;
use common::{Result, digest, shell_word};
use evidence::{AllOutputs, Keeping, Recovery, RunFolder};
use files::cache::Caches;
use golden::unsaved;
use model::RunId;

pub use self::disk_space::{describe_total, drop_caches_of_runs, held_elsewhere};

const RECOVERY: Recovery = Recovery { save_training: &save_training, choose_fates: &choose_fates };

impl Context {
    /// Recovers what killed runs wrote, says so, and removes nothing else.
    pub fn recover_runs(&self) {
        for notice in self.runs().recover(RECOVERY) {
            report::say(&notice);
        }
    }

    /// Silently recovers a run of another host, of which the user has said that it is over.
    pub fn recover_as_ended(&self, id: &RunId) {
        self.runs().recover_as_ended(id, RECOVERY);
    }

    /// What this checkout's runs wrote.
    pub fn outputs(&self) -> Result<AllOutputs> {
        self.runs().outputs(&choose_fates)
    }

    /// Prunes the runs and trims the caches, once `run` has ended. `has_new_temporary` says that its
    /// `/tmp` is the one to keep now. Returns notices.
    pub fn clean_up_after(
        &self,
        run: &RunFolder,
        caches: &Caches,
        has_new_temporary: bool,
    ) -> Vec<String> {
        let mut notices = self.prune_runs(has_new_temporary);
        files::cleanup::clear_folders_of_suites();
        notices.extend(self.trim_caches(caches, run));
        notices
    }

    fn prune_runs(&self, has_new_temporary: bool) -> Vec<String> {
        let runs = self.runs();
        let mut notices = runs.prune(RECOVERY);
        if has_new_temporary {
            runs.drop_files(Keeping::Temporary);
        }
        notices.extend(runs.sweep_others(RECOVERY));
        notices
    }
}

fn save_training(run: &RunId, note: &[u8], files: &Path) -> Result<Vec<String>> {
    let saved = unsaved::save(note, run, files)?;
    let notices = saved.iter().map(|(name, version)| {
        format!(
            "saved `{name}` as run {run} left it, as version {}, which is perhaps unfinished; \
             `sealrun golden promote {} --run {run}` adopts it",
            digest::short(version),
            shell_word(name)
        )
    });
    Ok(notices.collect())
}
