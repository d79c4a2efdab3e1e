//! Finishes what a run's own sealrun left undone: because it was killed, because the disk was full,
//! or because it was an earlier release, which did not hold files.

use std::fs::File;
use std::path::Path;
use std::{fs, io};

use super::bundle::RECORD;
use super::outputs::{ChooseFates, Keeping, Output, Sorting};
use super::pruning::WROTE;
use super::run_note::RunNote;
use super::runs::{Runs, id_of};
use super::written::Scratch;
use common::Result;
use files::tree;
use model::RunId;

/// Marks a killed run that has been cleared up.
pub const KILLED: &str = "killed";
/// The note that is there until the suite's golden artifacts have been saved.
pub const UNSAVED: &str = "unsaved";
/// Where a run of format 1 kept what it wrote in the checkout.
const FILES_OF_FORMAT_1: &str = "files";

/// Gets a run's id, its note of artifacts, and the folder of what it wrote. Returns notices.
type SaveTraining<'a> = &'a dyn Fn(&RunId, &[u8], &Path) -> Result<Vec<String>>;

/// The parts of clearing up that need to know about golden artifacts and caches.
#[derive(Clone, Copy)]
pub struct Recovery<'a> {
    pub save_training: SaveTraining<'a>,
    pub choose_fates: ChooseFates<'a>,
}

pub fn may_hold_training(run: &Path) -> bool {
    run.join(UNSAVED).try_exists().unwrap_or(true)
}

/// False for a run that is going on, and for a killed one that has not been cleared up.
pub fn has_ended(run: &Path) -> bool {
    run.join("evidence").join(RECORD).exists() || run.join(KILLED).exists()
}

/// Whether every file of the run is where its rules want it, so that the run can be pruned.
pub fn is_cleared_up(run: &Path) -> bool {
    let is_absent = |name| run.join(name).try_exists().is_ok_and(|exists| !exists);
    has_ended(run)
        && ["scratch", FILES_OF_FORMAT_1, UNSAVED].into_iter().all(is_absent)
        && Output::all_in_run(run).is_ok_and(|all| all.iter().all(Output::is_sorted))
        && RunNote::read(run).is_ok()
}

impl Runs {
    /// No process of this host may be using `run`. `is_known_to_be_over` says the same of other
    /// hosts. Returns notices.
    pub(super) fn clear_up(
        &self,
        run: &Path,
        recovery: Recovery,
        is_known_to_be_over: bool,
    ) -> Vec<String> {
        if is_cleared_up(run) || RunNote::read(run).is_err() {
            return Vec::new();
        }
        let mut notices = Vec::new();
        if let Err(cause) = self.try_to_clear_up(run, recovery, is_known_to_be_over, &mut notices) {
            let id = id_of(run);
            notices.push(format!(
                "cannot sort what run {id} wrote: {cause}; it stays in {}, and `sealrun take \
                 --list` shows it",
                run.display()
            ));
        }
        notices
    }

    fn try_to_clear_up(
        &self,
        run: &Path,
        recovery: Recovery,
        is_known_to_be_over: bool,
        notices: &mut Vec<String>,
    ) -> io::Result<()> {
        let scratch = Scratch::of(run)?;
        let id = &scratch.output.run;
        let is_killed = !has_ended(run);
        let earlier_files = run.join(FILES_OF_FORMAT_1);
        let has_scratch = files::present(&run.join("scratch"));
        // On some cluster file systems, a lock does not show on other nodes.
        if is_killed && has_scratch && !scratch.is_of_this_host() && !is_known_to_be_over {
            return Ok(());
        }
        if files::present(&earlier_files) {
            tree::move_to(&earlier_files, &scratch.output.checkout_files())?;
        }
        if has_scratch {
            if scratch.free_space()? {
                notices.push(format!("the disk is full, so the /tmp of run {id} was removed"));
            }
            scratch.keep_all(&self.checkout)?;
        }
        if let Ok(note) = fs::read(run.join(UNSAVED)) {
            match (recovery.save_training)(id, &note, &scratch.output.checkout_files()) {
                Ok(saved) => {
                    notices.extend(saved);
                    fs::remove_file(run.join(UNSAVED))?;
                }
                Err(cause) => notices.push(format!(
                    "cannot save the golden artifacts as run {id} left them: {cause}; the run \
                     stays in {} until they are saved, or you delete that folder",
                    run.display()
                )),
            }
        }
        let outputs = Output::all_in_run(run)?;
        for output in outputs.iter().filter(|output| !output.is_sorted()) {
            let was_killed = is_killed || run.join(KILLED).exists();
            self.sort(run, output, Sorting::afterwards(recovery.choose_fates, was_killed))?;
        }
        if !is_killed {
            return Ok(());
        }
        if outputs.iter().any(|output| files::present(&output.tree(Keeping::Recent))) {
            File::create(run.join(WROTE))?;
        }
        if outputs.iter().any(|output| files::present(&output.tree(Keeping::Held))) {
            notices.push(format!(
                "run {id} was killed or could not write its record, and what it had written is \
                 kept; `sealrun take --run {id} PATH` gets it"
            ));
        }
        File::create(run.join(KILLED)).map(drop)
    }
}
