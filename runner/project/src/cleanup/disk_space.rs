//! What goes when the disk is short of space. A file that is held never does.

use std::path::Path;

use crate::Context;
use common::{Error, Result, count};
use evidence::{HeldTotal, Keeping, RunFolder, Runs};
use files::cache::Caches;
use files::disk::Space;
use files::{state, trash};

/// How many of the largest held files a refusal lists.
const LISTED: usize = 10;

impl Context {
    /// Keeps the caches under their limit, and off the share of the disk that must stay free.
    pub(super) fn trim_caches(&self, caches: &Caches, run: &RunFolder) -> Option<String> {
        if Space::at(&self.locations.runs).is_some_and(|space| space.free < space.reserve()) {
            for output in run.outputs() {
                output.drop_tree(Keeping::Cache);
            }
            drop_caches_of_runs(&self.locations.runs);
            trash::empty();
        }
        caches.trim_if_grown(run.started())
    }

    /// Frees what it may if the disk is short of space, and refuses the run if that is not enough.
    pub fn free_space_for_run(&self, caches: &Caches) -> Result<()> {
        let space = || Space::at(&self.locations.runs);
        let is_short = || space().is_some_and(|space| space.free < space.needed_to_start());
        let removed = |what: &str| {
            report::say(&format!("sealrun: the disk is short of space, so {what} removed"));
        };
        if space().is_none_or(|space| space.free >= space.reserve()) {
            return Ok(());
        }
        let had_caches = drop_caches_of_runs(&self.locations.runs);
        trash::empty();
        let freed: u64 = caches.trim().removed.iter().map(|version| version.size).sum();
        trash::empty();
        if freed > 0 {
            removed(&format!("{} of caches were", report::size(freed)));
        } else if had_caches {
            removed("the caches that recent runs wrote were");
        }
        if !is_short() {
            return Ok(());
        }
        let all = Runs::all_in(&self.locations.runs);
        // A killed run's scratch space may be what has filled the disk.
        for notice in self.prune_runs(false) {
            report::say(&notice);
        }
        for (keeping, what) in [
            (Keeping::Temporary, "what the last run left in /tmp was"),
            (Keeping::Recent, "the reports and the taken files of recent runs were"),
        ] {
            trash::empty();
            if is_short() && drop_files_of(&all, keeping) {
                removed(what);
            }
        }
        trash::empty();
        if is_short() && !caches.list().is_empty() && caches.clear().is_empty() {
            trash::empty();
            removed("the remaining caches were");
        }
        match space() {
            Some(space) if is_short() => self.refuse_if_holding(space, &all),
            _ => Ok(()),
        }
    }

    /// Where other files have filled the disk, the run may start on what is left, as a bare one
    /// would.
    fn refuse_if_holding(&self, space: Space, all: &[Runs]) -> Result<()> {
        let outputs = self.outputs()?;
        let root = &self.checkout.root;
        let mut held = Vec::new();
        for listed in &outputs.outputs {
            for file in listed.files(&[Keeping::Held], root, Path::new("/"))? {
                held.push((file.metadata.len(), file.name, &listed.label));
            }
        }
        held.sort_by(|a, b| b.cmp(a));
        let own = HeldTotal { files: held.len(), bytes: held.iter().map(|(size, ..)| size).sum() };
        let others = all.iter().filter(|runs| runs.checkout != *root);
        let others: Vec<_> = others.filter(|runs| runs.held_total().files > 0).collect();
        let bytes = own.bytes + others.iter().map(|runs| runs.held_total().bytes).sum::<u64>();
        let is_the_cause = space.free.saturating_add(bytes) >= space.needed_to_start();
        if own.files == 0 && others.is_empty() || !is_the_cause && !space.is_nearly_full() {
            return Ok(());
        }

        let mut lines = vec![format!(
            "the disk has only {} left, and sealrun holds {} from this checkout's runs",
            report::size(space.free),
            describe_total(own)
        )];
        for (size, name, run) in held.iter().take(LISTED) {
            let name = report::plain(&self.as_typed(name));
            lines.push(format!("  {:>10}  {run}  {name}", report::size(*size)));
        }
        if held.len() > LISTED {
            lines.push(format!("  and {} more", held.len() - LISTED));
        }
        lines.extend(others.iter().map(|runs| report::plain(&held_elsewhere(runs))));
        Err(Error::host(lines.join("\n")).cure(format!(
            "`sealrun take --list` shows what is held, and `sealrun discard` removes it; or {}",
            state::cure_for_full_disk(None)
        )))
    }
}

/// Removes the caches from every checkout's recent runs. Most are hard links into sealrun's own
/// caches, whose removal frees nothing without this. Returns whether there were any.
pub fn drop_caches_of_runs(runs: &Path) -> bool {
    drop_files_of(&Runs::all_in(runs), Keeping::Cache)
}

/// Returns whether there were any. Unlike `any`, counting does not stop at the first checkout.
fn drop_files_of(all: &[Runs], keeping: Keeping) -> bool {
    all.iter().filter(|runs| runs.drop_files(keeping)).count() > 0
}

/// Says what another checkout's runs hold, and where, since that checkout may be gone.
pub fn held_elsewhere(runs: &Runs) -> String {
    let total = describe_total(runs.held_total());
    format!("the runs of {} hold {total}, in {}", runs.checkout.display(), runs.folder.display())
}

/// "3 files (4.0 GiB)".
pub fn describe_total(HeldTotal { files, bytes }: HeldTotal) -> String {
    format!("{} ({})", count(files, "file"), report::size(bytes))
}
