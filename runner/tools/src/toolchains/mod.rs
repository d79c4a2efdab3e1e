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
pub mod python;
mod rpath;
mod rust;
mod search;
pub mod variables;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub use self::credentials::credentials;
use self::python::Installation;
use self::search::Search;
use model::plan::{Access, SharedPath, Variables};

const ALL: [&dyn Ecosystem; 4] =
    [&python::PythonEcosystem, &rust::Rust, &node::Node, &others::Others];

/// A language's tools: what the sandbox must show of them, and what must not reach them.
trait Ecosystem {
    fn layout(&self) -> Layout;

    /// Chooses among the project's environments, before `PATH` is searched.
    fn activate(&self, _search: &mut Search, _env: &mut Variables) {}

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
}

#[derive(Default)]
struct Layout {
    /// Looked up even in system folders, where they may be links to an installation elsewhere.
    programs: &'static [&'static str],
    /// Any of these paths marks the folder around it as one whole installation.
    marks: &'static [&'static str],
    folders: &'static [Folder],
    /// The variables that choose among installed toolchains.
    selectors: &'static [&'static str],
    /// The variables that inject code or options whenever the caller has them set.
    overrides: &'static [&'static str],
    /// Editors, `make`, Colab and cluster modules set these on their own, so they are dropped
    /// quietly, and count as overrides only when someone passes them in.
    overrides_when_passed: &'static [&'static str],
}

/// A folder or file that a program needs.
struct Folder {
    program: &'static str,
    /// The variable that moves it, or "" if there is none.
    variable: &'static str,
    /// Where it is otherwise. The first part is `home`, `cache`, `data` or `config`.
    default: &'static str,
    access: Access,
}

const fn folder(
    program: &'static str,
    variable: &'static str,
    default: &'static str,
    access: Access,
) -> Folder {
    Folder { program, variable, default, access }
}

/// One list of names, from every ecosystem.
fn all(list: fn(Layout) -> &'static [&'static str]) -> impl Iterator<Item = &'static str> {
    ALL.into_iter().flat_map(move |ecosystem| list(ecosystem.layout())).copied()
}

pub fn is_build_folder(folder: &Path) -> bool {
    ALL.iter().any(|ecosystem| ecosystem.is_build_folder(folder))
}

pub fn holds_dependencies(folder: &Path) -> bool {
    ALL.iter().any(|ecosystem| ecosystem.holds_dependencies(folder))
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
    /// The test runners' programs, whose interpreters are shown too.
    pub runner_programs: Vec<&'static str>,
}

#[derive(Default)]
pub struct Toolchains {
    pub shared_paths: BTreeSet<SharedPath>,
    /// The Python installations that the command is likely to use.
    pub pythons: Vec<Installation>,
    /// The real paths of the folders that version and package managers fill by themselves.
    pub caches: Vec<PathBuf>,
    /// Variables that point at the toolchains.
    pub variables: Variables,
    pub notices: Vec<String>,
}

/// Also puts the project's virtual environment on `env`'s `PATH`, unless one is active.
pub fn discover(around: &Surroundings, env: &mut Variables) -> Toolchains {
    let mut search = Search::new(around, Search::folders(around, env));
    ALL.iter().for_each(|ecosystem| ecosystem.activate(&mut search, env));
    for folder in search.path.clone() {
        search.programs_in(&folder);
    }
    let usual = [all(|layout| layout.programs).collect(), around.runner_programs.clone()].concat();
    let names = usual.iter().map(OsStr::new).chain(around.command.first().map(OsString::as_os_str));
    for program in names.filter_map(|name| search.which(name)).collect::<Vec<_>>() {
        search.program(&program);
    }
    for ecosystem in ALL {
        search.managers(&ecosystem.layout());
        ecosystem.discover(&mut search);
    }
    if around.has_gpu {
        search.gpu_folders(env);
    }
    search.found
}
