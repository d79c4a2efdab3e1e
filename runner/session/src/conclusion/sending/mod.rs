//! Checks the commit here, before a suite runs on another machine, and chooses what that machine gets.
//!
//! What depends on the machine, such as its packages and its GPU, is checked there.

mod work_tree;

use std::ffi::OsString;

use self::work_tree::FilesToSend;
use super::{Judged, conclude};
use crate::preflight::artifacts::{Artifacts, ArtifactsToSend};
use crate::request::{Invocation, sent_values};
use checkout::{Audit, Thoroughness};
use common::pattern::any_wildcard;
use common::{Error, Result};
use files::tree;
use golden::Version;
use model::facts::{Facts, Git, Preflight};
use tools::toolchains::variables;

/// On another machine, these would mislead sealrun itself, or take the place of a scheduler's choices.
const OF_THIS_MACHINE: [&str; 8] =
    ["HOME", "PATH", "TMPDIR", "XDG_*", "SEALRUN_*", "LD_*", "SLURM_*", "CUDA_VISIBLE_DEVICES"];

pub enum LocalCheck {
    /// The summary has been printed. This is the exit status.
    Refused(u8),
    Passed(Box<ProjectToSend>),
}

pub struct ProjectToSend {
    pub work_tree: FilesToSend,
    /// The golden artifacts that the other machine's store is to supply, by their names.
    pub versions: Vec<(String, Version)>,
    pub variables: Vec<(OsString, OsString)>,
    pub notices: Vec<String>,
}

/// Unless the run is refused, this leaves no run behind.
pub fn check_before_sending(invocation: &Invocation) -> Result<LocalCheck> {
    let checked = check(invocation);
    if !matches!(checked, Ok(LocalCheck::Refused(_))) {
        // What cannot be removed now is pruned later.
        let _ = tree::remove(invocation.folder.path());
    }
    checked
}

fn check(invocation: &Invocation) -> Result<LocalCheck> {
    let Invocation { context, caller, .. } = invocation;
    let repository = context.checkout.repository.as_ref().ok_or_else(|| {
        Error::refused("this is not a git checkout, and only git can say which files to send")
            .cure("run `git init` and commit")
    })?;
    let mut audit = Audit::of(repository, Thoroughness::ContentAndFilters)?;
    let mut facts = Preflight { git: Some(Git::Audited), ..Preflight::default() };
    let mut artifacts = Artifacts::gather(invocation, Some(&audit), &mut facts)?;
    artifacts.check(invocation, &mut facts);
    if let Some(out) = &invocation.out {
        audit.exempt(&out.path);
    }
    let golden = artifacts.places_in(invocation.root());
    audit.untracked.retain(|file| !file.ancestors().any(|part| golden.contains(part)));
    // These decide what is tested, so an ignore rule neither excuses them nor keeps them here.
    let rules = context.config.iter().chain(&invocation.tests_file).chain(artifacts.manifests());
    let rules = Vec::from_iter(rules.filter(|file| !audit.committed.contains(file)).cloned());
    audit.untracked.extend(rules);

    facts.commit.clone_from(&audit.commit);
    facts.checkout.edited = context.names(&audit.edited);
    facts.checkout.untracked = context.names(&audit.untracked);
    facts.ci_variable = variables::ci_variable(caller);
    if verdict::refuses(&invocation.rules(), &facts) {
        let facts = Facts { preflight: facts, ..Facts::default() };
        let verdict = verdict::judge(&invocation.rules(), &facts);
        let status = conclude(invocation, Judged { facts, verdict, hints: Vec::new() })?;
        return Ok(LocalCheck::Refused(status));
    }
    let mut notices = artifacts.fetch(invocation)?;
    let ArtifactsToSend { versions, files } = artifacts.to_send(invocation.policy)?;
    let mut work_tree = work_tree::choose(invocation, audit, &golden, files)?;
    notices.extend(work_tree.notice.take());
    let variables = [variables_to_send(invocation), sent_values::of(invocation)?].concat();
    Ok(LocalCheck::Passed(Box::new(ProjectToSend { work_tree, versions, variables, notices })))
}

/// Those that the configuration names, apart from those that describe this machine.
fn variables_to_send(
    Invocation { caller, settings, .. }: &Invocation,
) -> Vec<(OsString, OsString)> {
    let of_this_machine = OF_THIS_MACHINE.map(String::from);
    let is_sent = |name: &str| {
        (any_wildcard(&settings.env_pass, name) || any_wildcard(&settings.secrets, name))
            && !any_wildcard(&settings.env_drop, name)
            && !any_wildcard(&of_this_machine, name)
    };
    let sent = caller.iter().filter(|(name, _)| name.to_str().is_some_and(is_sent));
    sent.map(|(name, value)| (name.clone(), value.clone())).collect()
}
