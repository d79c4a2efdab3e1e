//! Node, with npm, corepack and Volta.

use std::path::Path;

use super::{Ecosystem, Folder, Layout, Search, folder};
use crate::checks::LockFindings;
use crate::commit::Commit;
use crate::language::{ProjectView, SandboxView};
use crate::node_modules;
use model::Run;
use model::plan::Access;

pub struct Node;

const FOLDERS: &[Folder] = &[
    folder("corepack", "COREPACK_HOME", "cache/node/corepack", Access::CopyOnWrite),
    folder("volta", "VOLTA_HOME", "home/.volta", Access::CopyOnWrite),
];

impl Ecosystem for Node {
    fn layout(&self) -> Layout {
        Layout {
            programs: &["node", "npm"],
            marks: &["lib/node_modules"],
            folders: FOLDERS,
            selectors: &[],
            overrides: &["NODE_OPTIONS", "NODE_PATH"],
            overrides_when_passed: &["npm_config_node_options"],
        }
    }

    /// npm would ask its registry for a newer npm, which fails with the network off.
    fn discover(&self, search: &mut Search) {
        if !search.around.network && ["npm", "npx"].iter().any(|name| search.command_starts(name)) {
            search.found.variables.insert("npm_config_update_notifier".into(), "false".into());
        }
    }

    /// Node finds a package's dependencies beside it.
    fn show_around(&self, search: &mut Search, program: &Path) {
        let outermost = program.ancestors().filter(|folder| self.holds_dependencies(folder)).last();
        if let Some(modules) = outermost {
            search.share(modules.to_owned(), Access::ReadOnly);
        }
    }

    fn holds_dependencies(&self, folder: &Path) -> bool {
        folder.ends_with("node_modules")
    }

    fn check_locks_before(&self, project: &ProjectView, commit: &dyn Commit) -> LockFindings {
        node_modules::check_before(project, commit)
    }

    fn check_locks_after(
        &self,
        project: &ProjectView,
        commit: &dyn Commit,
        sandbox: &SandboxView,
        run: &Run,
    ) -> LockFindings {
        node_modules::check_after(project, commit, sandbox, run)
    }
}
