//! Checks the commit here, before a suite runs on another machine, and chooses what that machine gets.
//!
//! What depends on the machine, such as its packages and its GPU, is checked there.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Judged, conclude};
use crate::preflight::artifacts::{Artifacts, ArtifactsToSend};
use crate::request::{Invocation, is_env_file};
use checkout::{Audit, Selection, Thoroughness, Visibility, WorkInProgress};
use common::pattern::{PathPatterns, any_wildcard};
use common::{Error, Result, count};
use files::{OrCannot, Walk, path, tree};
use golden::Version;
use model::facts::{Facts, Git, Preflight};
use project::TOOLS;
use tools::CachePaths;
use tools::toolchains::variables;

/// On another machine, these would mislead sealrun itself, or take the place of a scheduler's choices.
const OF_THIS_MACHINE: [&str; 8] =
    ["HOME", "PATH", "TMPDIR", "XDG_*", "SEALRUN_*", "LD_*", "SLURM_*", "CUDA_VISIBLE_DEVICES"];

pub enum LocalCheck {
    /// The summary has been printed. This is the exit status.
    Refused(u8),
    Passed(ProjectToSend),
}

/// Every path is absolute.
pub struct ProjectToSend {
    /// The root and the commit of the repository, and then of each of its submodules.
    pub repositories: Vec<(PathBuf, String)>,
    /// The files that the commits do not give, each with the real path of its content. A committed
    /// file that has been deleted is among them.
    pub files: BTreeMap<PathBuf, PathBuf>,
    /// The topmost of those files and of their folders that git ignores here.
    pub ignored: Vec<PathBuf>,
    /// The committed files whose times count, since a kept product must not be older than its sources.
    pub dated: Vec<PathBuf>,
    pub versions: Vec<(String, Version)>,
    pub variables: Vec<(OsString, OsString)>,
    pub notices: Vec<String>,
    /// What to say if the suite fails there.
    pub hint: Option<String>,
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
    let fetched = artifacts.fetch(invocation)?;
    let mut project = choose_files(invocation, audit, &golden, artifacts.to_send()?)?;
    project.notices.extend(fetched);
    Ok(LocalCheck::Passed(project))
}

fn choose_files(
    invocation: &Invocation,
    mut audit: Audit,
    golden: &BTreeSet<PathBuf>,
    ArtifactsToSend { versions, mut files }: ArtifactsToSend,
) -> Result<ProjectToSend> {
    let Invocation { context, policy, settings, out, .. } = invocation;
    let WorkInProgress { repositories, mut changed, filtered, untracked } =
        WorkInProgress::of(&audit)?;
    if !policy.refuses_uncommitted_changes {
        changed.extend(filtered);
    }
    let selection = Selection {
        whole: &BTreeSet::new(),
        keep: &PathPatterns::leading_upwards(&settings.keep).map_err(Error::usage)?,
        base: &context.project,
        never: out.as_ref().map(|out| out.path.as_path()),
    };
    let kept = BTreeSet::from_iter(Visibility::of(&mut audit, &selection)?.kept.into_keys());
    let (new, left_out) = untracked_files(invocation.root(), &untracked, &kept)?;
    for file in changed.iter().chain(&new).chain(&kept) {
        files.entry(file.clone()).or_insert_with(|| file.clone());
    }

    let mut notices = Vec::new();
    if let Some(first) = left_out.first() {
        notices.push(format!(
            "did not send {} that may hold secrets or this machine's packages, such as {}; \
             `checkout.keep` in sealrun.toml sends one",
            count(left_out.len(), "untracked path"),
            context.name(first)
        ));
    }
    let is_sent = |top: &&PathBuf| {
        files.range((*top).clone()..).next().is_some_and(|(file, _)| file.starts_with(top))
    };
    let ignored = audit.extra.iter().filter(is_sent).filter(|top| !audit.has_untracked_in(top));
    let ignored = ignored.cloned().collect();
    let mut caches = CachePaths::new(&TOOLS, invocation.root(), std::iter::empty());
    let is_missed = |top: &&PathBuf| {
        let is_sent_as_artifact = golden.iter().any(|place| place.starts_with(top));
        let is_out = out.as_ref().is_some_and(|out| out.path.starts_with(top));
        let is_cache =
            context.checkout.relative(top).is_some_and(|name| caches.contains(&name.join("file")));
        !(is_sent(top)
            || is_sent_as_artifact
            || is_out
            || is_cache
            || TOOLS.holds_dependencies(top))
    };
    // `verify` hides those files on any machine.
    let missed = if policy.shows_ignored_files { audit.extra.iter().find(is_missed) } else { None };
    let hint = missed.map(|file| {
        let name = context.name(file);
        format!(
            "files that git ignores, such as {name}, were not sent; if the suite needs some, name them \
             in `checkout.keep` in sealrun.toml"
        )
    });
    let dated = audit.committed.named(|_| !kept.is_empty()).collect();
    let variables = variables_to_send(invocation);
    Ok(ProjectToSend { repositories, files, ignored, dated, versions, variables, notices, hint })
}

/// Returns the files to send, and the paths that stay here unless they are `kept`.
fn untracked_files(
    root: &Path,
    untracked: &BTreeSet<PathBuf>,
    kept: &BTreeSet<PathBuf>,
) -> Result<(Vec<PathBuf>, BTreeSet<PathBuf>)> {
    let (mut sent, mut left_out) = (Vec::new(), BTreeSet::new());
    let mut holds_packages = BTreeMap::new();
    for top in untracked {
        let walk = Walk::new(top).skipping(|entry| entry.ends_with(".git"));
        for found in walk.list_whole().cannot_at("list", top)? {
            if !found.has_content() || kept.contains(&found.path) {
                continue;
            }
            let mut folders = path::upward(path::parent(&found.path), root);
            let environment = folders.find(|folder| {
                let entry = holds_packages.entry(folder.to_path_buf());
                *folder != root && *entry.or_insert_with(|| TOOLS.holds_dependencies(folder))
            });
            if let Some(folder) = environment {
                left_out.insert(folder.to_owned());
            } else if is_env_file(&found.path) {
                left_out.insert(found.path.clone());
            } else {
                sent.push(found.path.clone());
            }
        }
    }
    Ok((sent, left_out))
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
