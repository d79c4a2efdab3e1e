//! Clears up after earlier runs. A killed run's training is saved before anything is pruned.

use std::path::Path;

use super::Context;
use crate::golden::unsaved;
use crate::model::RunId;
use crate::util::digest;
use crate::util::error::Result;
use crate::util::text::shell_word;

/// Each returns notices.
impl Context {
    /// Recovers what killed runs wrote, and removes nothing else.
    pub fn recover_runs(&self) -> Vec<String> {
        self.runs().recover(&save_training)
    }

    pub(super) fn prune_runs(&self) -> Vec<String> {
        let runs = self.runs();
        [runs.prune(&save_training), runs.sweep_others(&save_training)].concat()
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
