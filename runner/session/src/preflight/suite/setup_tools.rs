//! What `setup.command` needs of the host, and what it adds to the suite's installations.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Suite, add_found, surroundings, variables_under};
use crate::request::{Invocation, SetupRequest};
use model::plan::{SharedPath, Variables};
use model::setup::BuiltFiles;
use project::TOOLS;
use tools::toolchains::{self, Surroundings};

/// None of this depends on the suite's command, so another of those builds nothing.
#[derive(Default)]
pub struct SetupTools {
    pub env: Variables,
    pub shared_paths: BTreeSet<SharedPath>,
    pub package_folders: BTreeSet<PathBuf>,
}

impl Suite {
    /// The suite sees the set-up's toolchains too, because what is built may lead into them.
    pub(super) fn add_setup(&mut self, invocation: &Invocation, setup: &SetupRequest) {
        let SetupRequest { command, settings } = setup;
        let mut env =
            variables_under(invocation, settings, &self.identity, self.image.as_ref()).env;
        if self.image.is_none() {
            let around = Surroundings {
                cwd: &invocation.context.project,
                command,
                network: settings.is_online(),
                ..surroundings(invocation, &self.identity.home)
            };
            let found = toolchains::discover(&around, &mut env);
            add_found(found.variables, settings, &mut env);
            let mut shared_paths = found.shared_paths;
            let installations = TOOLS.language.on_host(&around, &env, &mut shared_paths);
            let packages = installations.package_folders().into_iter().map(PathBuf::from);
            self.shared_paths.extend(shared_paths.iter().cloned());
            (self.setup.shared_paths, self.setup.package_folders) =
                (shared_paths, packages.collect());
        }
        // Its output goes to no terminal, and another terminal must not mean another build.
        env.insert("TERM".into(), "dumb".into());
        self.setup.env = env;
    }

    pub fn add_built(&mut self, invocation: &Invocation, built: Arc<BuiltFiles>) {
        let around = surroundings(invocation, &self.identity.home);
        self.installations.add_built(&around, built, &mut self.env);
    }
}
