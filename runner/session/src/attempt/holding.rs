//! Keeps what a suite wrote. `run` holds every file until the user takes or discards it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Writes, origins};
use crate::attempt::Session;
use common::Result;
use evidence::{Fate, HoldingRules, Keeping, KeptFile, Sorting};
use files::{OrCannot, path, trash};
use model::facts::AttemptFacts;
use model::plan::Plan;
use model::written::WrittenFolders;
use model::{Change, ChangeKind, Run};
use project::TOOLS;
use project::holding::choose_fates;
use sandbox::{Prepared, Touched};
use tools::CachePaths;
use verdict::redact::Scope;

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
        written.keep_temporary_files().cannot_at(cannot, run.path())?;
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

    /// Leaves the notes by which any sealrun can keep the suite's files, should this one be killed.
    pub(super) fn note_where_writes_land(
        &self,
        plan: &Plan,
        prepared: &Prepared,
        is_resumed: bool,
        number: u32,
    ) -> Result<()> {
        let run = &self.invocation.folder;
        if !is_resumed {
            let written = prepared.written(plan, self.invocation.policy.holds_writes);
            let noted = written.and_then(|written| run.note_written(&written, number));
            noted.cannot_at("write in", &run.scratch())?;
        }
        match self.inputs.artifacts.unsaved_note(self.invocation.root()) {
            Some(note) => run.note_unsaved(&note).cannot_at("write in", run.path()),
            None => Ok(()),
        }
    }

    /// Keeps the files of a run that sealrun lost track of, and says how to get them.
    pub(super) fn rescue_files(
        &self,
        plan: &Plan,
        prepared: Prepared,
        writes: Writes,
        facts: &mut AttemptFacts,
    ) -> Option<String> {
        let run = &self.invocation.folder;
        if !writes.are_kept() {
            return None;
        }
        let advice = match self.keep_files(plan, prepared, &HashSet::new(), &mut facts.notices) {
            Ok(_) if run.outputs().is_empty() => return None,
            Ok(_) => {
                format!("`sealrun take --run {} PATH` copies out what the run wrote", run.id())
            }
            Err(_) => {
                facts.is_scratch_needed = true;
                self.where_files_are()
            }
        };
        // Without the mark, which a full disk may refuse, the run is only pruned sooner.
        let _ = run.mark_as_writer();
        Some(advice)
    }

    pub(super) fn where_files_are(&self) -> String {
        format!(
            "what the run wrote is still under {}, and `sealrun take --list` shows it",
            self.invocation.folder.path().display()
        )
    }

    pub(super) fn list_changes(&self, touched: &[Touched], run: &mut Run) {
        let (invocation, paths) = (self.invocation, touched.iter().map(|file| file.path.as_path()));
        let mut caches = CachePaths::new(&TOOLS, invocation.root(), paths);
        let change = |file: &Touched| {
            let mut path = invocation.context.name(&invocation.root().join(&file.path));
            invocation.redactor.text(&mut path, Scope::Patterns);
            Change { path, kind: file.kind }
        };
        run.changes =
            touched.iter().filter(|file| !caches.contains(&file.path)).map(change).collect();
        run.cache_changes = touched.len() - run.changes.len();
        if let Some(found) = &mut run.origins {
            origins::add_snapshots(&self.inputs, touched, found);
        }
    }
}
