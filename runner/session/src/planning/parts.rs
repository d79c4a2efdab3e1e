//! Plans for a copy of the checkout: the folders that need not be in it, and those that must be.
//!
//! A folder that is not copied is a mount point, which cannot be renamed or removed, and nothing can be
//! renamed into it. Tests have little reason to do that to their inputs. A training has, and must not
//! fail as it saves.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::preflight::Inputs;
use crate::request::Invocation;
use files::{path, tree};
use model::plan::{InjectedFile, Mounts, Parts};
use model::setup::BuiltFiles;
use model::{Terms, Workspace};
use project::TOOLS;

/// A folder of data may have a few committed files, such as a README or `.gitkeep`.
const MOST_COMMITTED: usize = 10;

fn may_be_training(invocation: &Invocation) -> bool {
    let runner = TOOLS.language.wording().name;
    let names_runner = invocation.command.iter().any(|word| path::name(word.as_ref()) == runner);
    let is_other_command =
        || invocation.heading().terms.departures.iter().any(|it| it == Terms::OTHER_COMMAND);
    !invocation.request.retrain.is_empty()
        || invocation.policy.holds_writes && !names_runner && is_other_command()
}

impl Inputs<'_> {
    /// The parts for the suite, which starts on the files that were `built`.
    pub(super) fn parts(&self, built: Option<&BuiltFiles>) -> Parts {
        let Self { invocation, artifacts, tree, .. } = self;
        let mut parts = Parts { environments: self.environments(built), ..Parts::default() };
        parts.stationary.insert(invocation.root().join(".git"));
        let (retrain, may_be_training) = (&invocation.request.retrain, may_be_training(invocation));
        let described = artifacts.described(&invocation.context);
        for (artifact, location) in described.iter().zip(artifacts.locations()) {
            if retrain.contains(&artifact.name) {
                parts.retrained.insert(location.to_owned());
            } else if !may_be_training || !retrain.is_empty() {
                // `--retrain` says which artifacts a training replaces, so the others are its inputs.
                parts.stationary.insert(location.to_owned());
            }
        }
        if !may_be_training {
            parts.data = self.top_entries(built);
            parts.data.retain(|it| tree.committed.below(it).nth(MOST_COMMITTED).is_none());
        }
        parts
    }

    pub(super) fn environments(&self, built: Option<&BuiltFiles>) -> BTreeSet<PathBuf> {
        // The work tree knows its dependencies only where ignored files are hidden.
        let mut found = self.top_entries(built);
        found.retain(|entry| TOOLS.holds_dependencies(entry));
        found.extend(self.tree.dependencies.iter().cloned());
        found.extend(self.suite.installations.environments().into_iter().map(PathBuf::from));
        found
    }

    /// The repository's settings, so changed that git's index still holds for a copy of the checkout.
    /// Its files have other inodes and ctimes, and `git diff-index` would call them all modified.
    pub(super) fn git_settings_for_copy(&self, mounts: &Mounts) -> Option<InjectedFile> {
        let Invocation { request, context, .. } = self.invocation;
        if request.options.workspace == Some(Workspace::Overlay)
            || !self.available.abilities().keeps_paths
        {
            return None;
        }
        let path = path::resolve(&context.checkout.git_folders().first()?.join("config")).real;
        if !mounts.is_layered(&path) || !mounts.show(&path) {
            return None;
        }
        let content = std::fs::read_to_string(&path).ok()?
            + "\n[core]\n\tcheckStat = minimal\n\ttrustctime = false\n";
        Some(InjectedFile { path, content, is_rewritten: false })
    }

    /// The entries of the checkout's root and of the project's folder.
    fn top_entries(&self, built: Option<&BuiltFiles>) -> BTreeSet<PathBuf> {
        let mut found = BTreeSet::new();
        for folder in BTreeSet::from([self.invocation.root(), &self.invocation.context.project]) {
            found.extend(tree::children_if_any(folder));
            let made = built.and_then(|built| built.place_of(folder));
            for entry in made.iter().flat_map(|made| tree::children_if_any(made)) {
                found.extend(entry.file_name().map(|name| folder.join(name)));
            }
        }
        found
    }
}
