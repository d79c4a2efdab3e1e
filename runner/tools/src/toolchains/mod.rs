//! Finds the toolchains that a command may need, wherever they are installed.
//!
//! Nothing is executed to find them: a wrapper such as `make test` may start anything on `PATH`,
//! so each folder on it is followed to the installation that it belongs to.

pub mod allocation;
mod credentials;
pub mod gpu_settings;
mod node;
mod others;
mod overrides;
mod prefix;
mod rpath;
mod rust;
mod search;
pub mod variables;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub use self::credentials::{credentials, moved_credentials};
pub use self::node::Node;
pub use self::others::OtherTools;
pub use self::overrides::Overrides;
pub use self::rust::Rust;
pub use self::search::Search;
use crate::Tools;
use crate::checks::LockFindings;
use crate::commit::Commit;
use crate::language::{ProjectView, SandboxView};
use common::pattern::wildcard;
use model::Run;
use model::plan::{Access, SharedPath, Variables};

/// A language's tools: what the sandbox must show of them, and what must not reach them.
pub trait Ecosystem: Sync {
    fn layout(&self) -> Layout;

    /// Chooses among the project's environments, before `PATH` is searched.
    fn activate(&self, _search: &mut Search, _env: &mut Variables) {}

    /// The caller's variables that activating an environment has set.
    fn activated_variables(&self, _caller: &Variables) -> BTreeSet<String> {
        BTreeSet::new()
    }

    /// Shows and sets whatever the layout cannot describe, after `PATH` has been searched.
    fn discover(&self, _search: &mut Search) {}

    /// Shows what this `program` needs beside it, if it is one of this ecosystem's.
    fn show_around(&self, _search: &mut Search, _program: &Path) {}

    /// Whether `prefix` is one whole installation, though it has none of the layout's marks.
    fn is_installation(&self, _prefix: &Path) -> bool {
        false
    }

    /// Whether a build tool keeps its products in `folder`, and knows when they are out of date.
    fn is_build_folder(&self, _folder: &Path) -> bool {
        false
    }

    /// Whether this folder of a checkout holds installed dependencies, which are never hidden.
    fn holds_dependencies(&self, _folder: &Path) -> bool {
        false
    }

    /// Holds those dependencies against the lock files, where the suite is sure to get the host's.
    fn check_locks_before(&self, _project: &ProjectView, _commit: &dyn Commit) -> LockFindings {
        LockFindings::default()
    }

    /// The same for the dependencies as the run left them.
    fn check_locks_after(
        &self,
        _project: &ProjectView,
        _commit: &dyn Commit,
        _sandbox: &SandboxView,
        _run: &Run,
    ) -> LockFindings {
        LockFindings::default()
    }
}

#[derive(Default)]
pub struct Layout {
    /// Looked up even in system folders, where they may be links to an installation elsewhere.
    pub programs: &'static [&'static str],
    /// Any of these paths marks the folder around it as one whole installation.
    pub marks: &'static [&'static str],
    pub folders: &'static [Folder],
    /// The variables that choose among installed toolchains.
    pub selectors: &'static [&'static str],
    /// The variables that inject code or options whenever the caller has them set.
    pub overrides: &'static [&'static str],
    /// Editors, `make`, Colab and cluster modules set these on their own, so they are dropped
    /// quietly, and count as overrides only when someone passes them in.
    pub overrides_when_passed: &'static [&'static str],
}

/// A folder or file that a program needs.
pub struct Folder {
    program: &'static str,
    /// The variable that moves it, or "" if there is none.
    variable: &'static str,
    /// Where it is otherwise. The first part is `home`, `cache`, `data` or `config`.
    default: &'static str,
    access: Access,
}

pub const fn folder(
    program: &'static str,
    variable: &'static str,
    default: &'static str,
    access: Access,
) -> Folder {
    Folder { program, variable, default, access }
}

pub struct Surroundings<'a> {
    pub checkout: &'a Path,
    pub cwd: &'a Path,
    pub home: &'a Path,
    pub caller: &'a Variables,
    pub command: &'a [OsString],
    pub network: bool,
    /// Whether the profile has a GPU, real or not.
    pub has_gpu: bool,
    pub tools: &'a Tools,
}

#[derive(Default)]
pub struct Toolchains {
    pub shared_paths: BTreeSet<SharedPath>,
    /// The real paths of the folders that version and package managers fill by themselves.
    pub caches: Vec<PathBuf>,
    /// Variables that point at the toolchains.
    pub variables: Variables,
    pub notices: Vec<String>,
}

fn is_among(patterns: &[&str], name: &str) -> bool {
    patterns.iter().any(|pattern| wildcard(pattern, name))
}

/// Also puts the project's virtual environment on `env`'s `PATH`, unless one is active.
pub fn discover(around: &Surroundings, env: &mut Variables) -> Toolchains {
    let mut search = Search::new(around, Search::folders(around, env));
    let tools = around.tools;
    for ecosystem in tools.ecosystems {
        ecosystem.activate(&mut search, env);
    }
    for folder in search.path.clone() {
        search.show_programs_in(&folder);
    }
    let mut usual = tools.ecosystem_names(|layout| layout.programs);
    usual.extend(tools.runner_names(|names| names.programs));
    let names = usual.iter().map(OsStr::new).chain(around.command.first().map(OsString::as_os_str));
    for name in names {
        if let Some(program) = search.which(name) {
            search.program(&program);
        }
    }
    for ecosystem in tools.ecosystems {
        search.show_managers(&ecosystem.layout());
        ecosystem.discover(&mut search);
    }
    if around.has_gpu {
        search.show_gpu_folders(env);
    }
    search.found
}
