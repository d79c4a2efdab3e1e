//! Keeps what a suite wrote. `run` holds every file until the user takes or discards it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::attempt::Session;
use common::Result;
use evidence::{Fate, HoldingRules, Keeping, KeptFile, Sorting};
use files::{OrCannot, path, trash};
use model::ChangeKind;
use model::plan::Plan;
use model::written::WrittenFolders;
use project::holding::choose_fates;
use sandbox::{Prepared, Touched};

impl Session<'_> {
    /// Moves what the suite wrote to an output of the run, and lists its changes to the checkout.
    /// The sandbox must be gone. `reports` are the test and coverage reports that were read.
    pub(crate) fn keep_files(
        &self,
        plan: &Plan,
        prepared: Prepared,
        reports: &HashSet<PathBuf>,
        notices: &mut Vec<String>,
    ) -> Result<Vec<Touched>> {
        let (run, root) = (&self.invocation.folder, self.invocation.root());
        let cannot = "keep the run's files in";
        let written = run.written().cannot_at(cannot, run.path())?;
        // Only the last run's `/tmp` is kept, and only `run` keeps more than its last attempt.
        for earlier in run.outputs() {
            if self.invocation.policy.holds_writes {
                earlier.drop_tree(Keeping::Temporary);
            } else {
                trash::discard(&earlier.folder).cannot_at("remove", &earlier.folder)?;
            }
        }
        if self.invocation.policy.holds_writes {
            let error = prepared.bring_in_temporary(plan).err();
            notices.extend(error.map(|cause| format!("the suite's TMPDIR was not kept: {cause}")));
        }
        if written.free_space().cannot_at(cannot, run.path())? {
            notices.push("the disk is full, so the suite's /tmp was not kept".into());
        }
        written.keep_outside(root).cannot_at(cannot, run.path())?;
        let output = &written.output;
        let touched = prepared.layers.collect(&output.checkout_files())?;
        // Whatever uses the scratch space next is not this suite. A full disk may refuse the note,
        // and then refuses that use too.
        let _ = run.note_written(&WrittenFolders::default(), output.number);
        if touched.is_empty() && !output.folder.exists() {
            return Ok(touched);
        }

        let choose = |root: &Path, rules: &HoldingRules, files: &[KeptFile]| {
            let mut fates = choose_fates(root, rules, files);
            for (fate, file) in fates.iter_mut().zip(files) {
                if *fate == Fate::Keep(Keeping::Held) && reports.contains(&root.join(&file.name)) {
                    *fate = Fate::Keep(Keeping::Recent);
                }
            }
            fates
        };
        let deleted = touched.iter().filter(|file| file.kind == ChangeKind::Deleted);
        let deleted = deleted.map(|file| path::text(&file.path)).collect();
        // Until they are sorted, all of the files are held. The next command tries again.
        if let Err(error) = run.sort(output, Sorting::at_the_end(&choose, deleted)) {
            tracing::debug!(%error, "could not sort the run's files");
        }
        Ok(touched)
    }
}
