//! Reads the rules of the work tree, and those of an earlier commit.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::commands::named_evidence;
use checkout::Repository;
use common::{Kind, Result};
use files::{OrCannot, path};
use golden::Project;
use model::comparison::{ArtifactRules, BaseRules, RuleSet};
use model::config::{self, Settings};
use project::{Context, configuration};

/// The files in the work tree that hold the rules.
pub fn files(context: &Context, profile: &str) -> Result<BTreeSet<PathBuf>> {
    let list = configuration::load(context.config.as_deref(), profile)?.tests_file;
    let list = list.map(|name| path::locate(&context.project.join(name)));
    let artifacts = context.project().artifacts(&context.store()?)?;
    let manifests = artifacts.into_iter().map(|artifact| artifact.manifest_file);
    Ok(manifests.chain(list).chain(context.config.clone()).collect())
}

pub fn now(context: &Context, profile: &str) -> Result<RuleSet> {
    read(context, context.config.as_deref(), &context.project(), profile)
}

fn read(
    context: &Context,
    file: Option<&Path>,
    project: &Project,
    profile: &str,
) -> Result<RuleSet> {
    let mut settings = configuration::load(file, profile)?;
    configuration::read_tests(&mut settings, file, project.folder)?;
    let mut keys = settings.terms(String::new(), Vec::new()).by_key();
    // Every path in the rules starts from this folder.
    let folder = project.folder.strip_prefix(project.checkout).unwrap_or(project.folder);
    keys.insert("project".into(), format!("./{}", path::text(folder)).into());
    let artifacts =
        project.artifacts(&context.store()?)?.into_iter().map(|artifact| ArtifactRules {
            version: artifact.manifest.entries.digest(),
            name: artifact.name,
            path: artifact.manifest.path,
            mutable: artifact.manifest.mutable,
        });
    Ok(RuleSet {
        keys,
        tests: settings.expect.tests.map(BTreeSet::from_iter),
        pinned_skips: settings.expect.pinned_skips,
        pinned_sessions: settings.expect.pinned_sessions,
        pinned_cases: settings.expect.pinned_cases,
        artifacts: artifacts.collect(),
    })
}

/// Rules that are at fault cannot be mended at the base, so they make a finding, which can be accepted.
/// Rules that this clone lacks are an error.
pub fn at_commit(
    context: &Context,
    repository: &Repository,
    commit: &str,
    profile: &str,
) -> Result<BaseRules> {
    match copy_and_read(context, repository, commit, profile) {
        Err(error) if error.kind == Kind::Usage => Ok(BaseRules::Unreadable(error.message)),
        rules => rules,
    }
}

/// Copies the files of rules out of `commit`, and reads them as a run here would have.
fn copy_and_read(
    context: &Context,
    repository: &Repository,
    commit: &str,
    profile: &str,
) -> Result<BaseRules> {
    let scratch = named_evidence::scratch();
    let staging = files::temporary_folder_in(&scratch).cannot_at("write in", &scratch)?;
    let root = &path::resolve(staging.path()).real;
    // The result says whether the commit has the file.
    let copy = |file: &Path| {
        let Ok(name) = file.strip_prefix(root) else { return Ok(false) };
        let Some(content) = repository.file_at(commit, name)? else { return Ok(false) };
        files::write_atomically(file, &content).cannot_at("write", file).map(|()| true)
    };
    let cwd = root.join(context.checkout.relative(&context.checkout.cwd).unwrap_or(Path::new("")));
    let mut file = None;
    for candidate in path::upward(&cwd, root).map(|folder| folder.join(config::FILE_NAME)) {
        if copy(&candidate)? {
            file = Some(candidate);
            break;
        }
    }
    let file = file.as_deref();
    let folder = file.map_or(root.as_path(), path::parent);
    let tree = repository.tree(commit)?;
    let is_manifest = |file: &PathBuf| {
        path::parent(file) == folder.join("golden") && path::name(file).ends_with(".json")
    };
    for manifest in tree.names().map(|name| root.join(name)).filter(is_manifest) {
        copy(&manifest)?;
    }
    // A profile that the change has added is compared with the base's default.
    let profile = if configuration::has_profile(file, profile) { profile } else { "cpu" };
    if let Ok(Settings { tests_file: Some(list), .. }) = configuration::load(file, profile) {
        copy(&path::locate(&folder.join(list)))?;
    }
    match read(context, file, &Project { folder, checkout: root }, profile) {
        Ok(rules) if file.is_none() && rules.artifacts.is_empty() => Ok(BaseRules::Absent),
        Ok(rules) => Ok(BaseRules::Read(rules)),
        Err(error) if error.kind == Kind::Host => Err(error),
        Err(error) => {
            let cause = error.message.replace(&path::text(root.join("")), "");
            Ok(BaseRules::Unreadable(cause.lines().next().unwrap_or_default().to_owned()))
        }
    }
}
