//! Has each ecosystem hold its installed packages against the commit's lock files.

use std::path::{Path, PathBuf};

use super::Inputs;
use checkout::Committed;
use model::Run;
use model::facts::{AttemptFacts, Preflight};
use project::TOOLS;
use tools::checks::{CommittedFiles, LockFindings};
use tools::language::{ProjectView, SandboxView};

struct CommitView<'a>(&'a Committed);

impl CommittedFiles for CommitView<'_> {
    fn contains(&self, file: &Path) -> bool {
        self.0.contains(file)
    }

    fn named(&self, is_wanted: fn(&Path) -> bool) -> Vec<PathBuf> {
        self.0.named(is_wanted).collect()
    }
}

pub fn check_before(project: &ProjectView, committed: &Committed, facts: &mut Preflight) {
    if !project.policy.requires_unmodified_packages {
        return;
    }
    for ecosystem in TOOLS.ecosystems {
        let LockFindings { mismatches, unknown, notices } =
            ecosystem.check_locks_before(project, &CommitView(committed));
        facts.lock_mismatches.extend(mismatches);
        facts.unknown.extend(unknown);
        facts.notices.extend(notices);
    }
}

/// Only the attempt that describes the environment checks it.
pub fn check_after(inputs: &Inputs, sandbox: &SandboxView, run: &Run, facts: &mut AttemptFacts) {
    let project = inputs.project_view();
    if !project.policy.requires_unmodified_packages || facts.environment.is_none() {
        return;
    }
    for ecosystem in TOOLS.ecosystems {
        let LockFindings { mismatches, unknown, notices } = ecosystem.check_locks_after(
            &project,
            &CommitView(&inputs.tree.committed),
            sandbox,
            run,
        );
        facts.lock_mismatches.extend(mismatches);
        facts.unknown.extend(unknown);
        facts.notices.extend(notices);
    }
}
