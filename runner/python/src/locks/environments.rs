//! Gathers the state of each environment that is to be held against the lock files.

use std::path::Path;

use super::EnvironmentState;
use super::imports::LoadedModules;
use super::installed::EnvironmentPlace;
use super::markers::MarkerValues;
use crate::installations::Pythons;
use crate::layout::Installation;
use crate::packages::packages;
use crate::pytest;
use files::path;
use model::facts::{AttemptFacts, Preflight};
use model::locks::LockStage;
use model::{Run, SandboxPath};
use tools::language::{ProjectView, SandboxView};
use tools::runners::Results;

/// What the names of its folders say of an installation's interpreter.
fn markers_by_layout(python: &Installation) -> MarkerValues {
    let folders = python.sites.iter().map(|site| path::parent(site));
    MarkerValues::of(folders.chain(python.library.iter().map(|it| &**it)).map(path::name))
}

impl Pythons {
    pub fn check_locks_before(&self, project: &ProjectView, facts: &mut Preflight) {
        let Some(python) = self.on_host.first() else { return };
        // A build step may change the environment in a layer that only the sandbox has.
        if self.locks.is_empty()
            || !self.locks.binds(&python.prefix)
            || project.settings.setup_command.is_some()
        {
            return;
        }
        // A wrapper such as `uv run` or tox may install packages or choose another environment first.
        let program = project.command.first().map_or("", |program| path::name(program.as_ref()));
        let is_direct = program.starts_with("python") || program == pytest::WORDING.name;
        let state = EnvironmentState {
            place: EnvironmentPlace {
                checkout: project.checkout,
                project: project.folder,
                prefix: &python.prefix,
                readable: &Path::to_owned,
                on_host: &Path::to_owned,
            },
            // A folder that cannot be listed is looked at again after the run.
            packages: python.all_sites().flat_map(|it| packages(it).unwrap_or_default()).collect(),
            markers: markers_by_layout(python),
            stage: if is_direct { LockStage::AsRun } else { LockStage::BeforeWrapper },
            loaded: None,
        };
        match self.locks.mismatches(project, state) {
            Ok(found) => facts.lock_mismatches.extend(found),
            Err(unknown) if is_direct => facts.unknown.push(unknown),
            // The check after the run reports this, if it still holds.
            Err(_) => {}
        }
    }

    pub fn check_locks_after(
        &self,
        project: &ProjectView,
        sandbox: &SandboxView,
        used: &[Installation],
        results: &Results,
        run: &Run,
        facts: &mut AttemptFacts,
    ) {
        if self.locks.is_empty() {
            return;
        }
        let on_host = |inside: &Path| sandbox.plan.to_host(&SandboxPath::new(inside));
        // A doctest's name has dots, and its file is the project's own code.
        let tests = run.tests.iter().filter(|test| {
            test.id.function().rsplit_once("::").is_some_and(|(_, name)| !name.contains('.'))
        });
        let loaded = LoadedModules {
            files: results.imported.iter().map(|file| sandbox.plan.to_host(file)).collect(),
            test_files: tests.filter_map(|test| Some(test.id.file()?.into())).collect(),
        };
        for python in used {
            let programs = self.mounted_at(&python.prefix).join("bin");
            let interpreters = results.interpreters.iter();
            let own =
                interpreters.filter(|it| on_host(it.executable.as_ref()).starts_with(&programs));
            let versions = Vec::from_iter(own.map(|interpreter| &*interpreter.version));
            let user_sites = python.user_sites(&self.home);
            let sites = user_sites.iter().chain(python.all_sites());
            let sites = sites.map(|site| sandbox.resolve(&self.mounted_at(site)));
            let state = EnvironmentState {
                place: EnvironmentPlace {
                    checkout: project.checkout,
                    project: project.folder,
                    prefix: &python.prefix,
                    readable: &|path| sandbox.resolve(&self.mounted_at(path)),
                    on_host: &on_host,
                },
                // The record says which folders could not be listed.
                packages: sites.flat_map(|site| packages(&site).unwrap_or_default()).collect(),
                markers: if versions.is_empty() {
                    markers_by_layout(python)
                } else {
                    MarkerValues::of(versions)
                },
                stage: LockStage::of_suite(project.settings),
                loaded: Some(&loaded),
            };
            match self.locks.mismatches(project, state) {
                Ok(found) => facts.lock_mismatches.extend(found),
                Err(unknown) => facts.unknown.push(unknown),
            }
        }
    }
}
