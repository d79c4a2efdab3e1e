//! Has each ecosystem hold its installed packages against the commit's lock files.

use super::Inputs;
use super::work_tree::WorkTree;
use model::Run;
use model::facts::{AttemptFacts, Preflight};
use project::TOOLS;
use tools::checks::LockFindings;
use tools::language::{ProjectView, SandboxView};

pub fn check_before(project: &ProjectView, tree: &WorkTree, facts: &mut Preflight) {
    if !project.policy.requires_unmodified_packages {
        return;
    }
    for ecosystem in TOOLS.ecosystems {
        let LockFindings { mismatches, unknown, notices } =
            ecosystem.check_locks_before(project, tree);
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
        let LockFindings { mismatches, unknown, notices } =
            ecosystem.check_locks_after(&project, &inputs.tree, sandbox, run);
        facts.lock_mismatches.extend(mismatches);
        facts.unknown.extend(unknown);
        facts.notices.extend(notices);
    }
}
