//! Finds the Python installations that a command is likely to use.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use crate::layout::Installation;
use crate::{PythonSupport, activation, layout, managers};
use files::{path, tree};
use model::plan::{self, Access, SharedPath, Variables};
use tools::toolchains::{Ecosystem, Folder, Layout, Search, Surroundings, folder};

/// What a project calls its virtual environment.
pub const USUAL_NAMES: [&str; 4] = [".venv", "venv", "env", ".env"];

const FOLDERS: &[Folder] = &[
    folder("uv", "UV_CACHE_DIR", "cache/uv", Access::CopyOnWrite),
    folder("uv", "UV_PYTHON_INSTALL_DIR", "data/uv/python", Access::CopyOnWrite),
    folder("uv", "", "config/uv/uv.toml", Access::ReadOnly),
    folder("poetry", "", "config/pypoetry/config.toml", Access::ReadOnly),
    folder("conda", "", "home/.conda/envs", Access::ReadOnly),
];

impl Ecosystem for PythonSupport {
    fn layout(&self) -> Layout {
        Layout {
            programs: &["python", "python3", "uv", "poetry"],
            marks: &["pyvenv.cfg", "conda-meta", "lib/pkgconfig/python3.pc"],
            folders: FOLDERS,
            selectors: &[
                "PYENV_VERSION",
                "CONDA_PREFIX",
                "CONDA_DEFAULT_ENV",
                "UV_PROJECT_ENVIRONMENT",
            ],
            overrides: &[
                "PYTHONPATH",
                "PYTHONHOME",
                "PYTHONOPTIMIZE",
                "PYTHONPYCACHEPREFIX",
                "PYTHONUSERBASE",
                "PYTHONPLATLIBDIR",
                "PYTHONEXECUTABLE",
                "COVERAGE_PROCESS_START",
            ],
            overrides_when_passed: &["PYTHONWARNINGS", "PYTHONSTARTUP"],
        }
    }

    /// Puts the project's virtual environment on `PATH`, unless one is active.
    fn activate(&self, search: &mut Search, env: &mut Variables) {
        let Some(venv) = active_venv(search) else { return };
        if !search.path.contains(&venv.join("bin")) || search.variable("VIRTUAL_ENV").is_none() {
            plan::prepend(env, "PATH", &venv.join("bin"));
            search.path = Search::folders(search.around, env);
        }
        search.found.variables.insert("VIRTUAL_ENV".into(), venv.into());
    }

    fn activated_variables(&self, caller: &Variables) -> BTreeSet<String> {
        activation::variables(caller)
    }

    fn discover(&self, search: &mut Search) {
        let around = search.around;
        // uv would ask its registry for news, which fails with the network off.
        let has_lock = || {
            path::upward(around.cwd, around.checkout).any(|folder| folder.join("uv.lock").exists())
        };
        if !around.network && (has_lock() || search.command_starts("uv")) {
            search.found.variables.insert("UV_OFFLINE".into(), "1".into());
        }
        // The folders above the checkout are hidden, and their choice of Python must not be lost.
        if let Some((file, versions)) = managers::python_version_file(search)
            && !file.starts_with(around.checkout)
            && search.which(OsStr::new("pyenv")).is_some()
        {
            let chosen = search.found.variables.entry("PYENV_VERSION".into());
            chosen.or_insert_with(|| versions.join(":").into());
        }
    }

    fn show_around(&self, search: &mut Search, program: &Path) {
        let prefix = path::parent(path::parent(program));
        if path::parent(program).ends_with("bin")
            && layout::is_venv(prefix)
            && search.visited.insert(prefix.join("pyvenv.cfg"))
        {
            search.program(&prefix.join("bin/python"));
            // A venv made with `--copies` has no link to follow.
            if let Some(base) = layout::base_folder(prefix) {
                search.share(base.clone(), Access::ReadOnly);
                search.installation_of(&base.join("python"));
            }
        }
    }

    fn is_installation(&self, prefix: &Path) -> bool {
        let entries = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
        let mut folders =
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_file()));
        folders.any(|folder| folder.path().join("os.py").exists())
    }

    fn holds_dependencies(&self, folder: &Path) -> bool {
        layout::is_environment(folder)
    }
}

/// The active virtual environment, or else the project's.
fn active_venv(search: &Search) -> Option<PathBuf> {
    let first = search.which(OsStr::new("python"));
    let first = first.map(|python| path::parent(path::parent(&python)).to_owned());
    let is_venv = |folder: &PathBuf| layout::is_venv(folder);
    if let Some(active) = search.variable("VIRTUAL_ENV").into_iter().chain(first).find(is_venv) {
        return Some(active);
    }
    // An active conda environment is a choice too, but `base` is only a shell's default.
    if search.variable("CONDA_DEFAULT_ENV").is_some_and(|name| name != Path::new("base")) {
        return None;
    }
    let only_one = || {
        let mut all = tree::children_if_any(search.around.checkout);
        all.retain(is_venv);
        if all.len() == 1 { all.pop() } else { None }
    };
    let mut usual = path::upward(search.around.cwd, search.around.checkout)
        .flat_map(|folder| USUAL_NAMES.map(|name| folder.join(name)));
    usual.find(is_venv).or_else(|| managers::managed_venv(search)).or_else(only_one)
}

/// The installations of the command itself, of `python` and of the test runners' programs.
pub fn installations(
    around: &Surroundings,
    env: &Variables,
    shared_paths: &mut BTreeSet<SharedPath>,
) -> Vec<Installation> {
    let mut search = Search::new(around, Search::folders(around, env));
    search.found.shared_paths = std::mem::take(shared_paths);
    let usual =
        [vec!["python", "python3"], around.tools.runner_names(|names| names.programs)].concat();
    let command = around.command.first().map(OsString::as_os_str);
    let mut found: Vec<Installation> = Vec::new();
    for name in command.into_iter().chain(usual.iter().map(OsStr::new)) {
        if let Some(python) =
            search.which(name).and_then(|program| installation_behind(&search, program))
            && found.iter().all(|known| known.prefix != python.prefix)
        {
            if python.is_environment {
                share_environment(&mut search, &python);
            }
            found.push(python);
        }
    }
    *shared_paths = search.found.shared_paths;
    found
}

fn installation_behind(search: &Search, program: PathBuf) -> Option<Installation> {
    let program = managers::behind_shim(search, &program).unwrap_or(program);
    let is_python =
        |file: &PathBuf| ["python", "pypy"].iter().any(|name| path::name(file).starts_with(name));
    if is_python(&program) {
        Installation::of(&program)
    } else if let Some(interpreter) = search.interpreter(&program).filter(is_python) {
        Installation::of(&interpreter)
    } else if layout::is_venv(path::parent(path::parent(&program))) {
        // pip starts a script with `#!/bin/sh` when its interpreter's path holds a space.
        Installation::of(&program.with_file_name("python"))
    } else {
        None
    }
}

/// As in a bare run, pip, uv and the bytecode cache may write there.
fn share_environment(search: &mut Search, python: &Installation) {
    let access = Access::CopyOnWrite;
    search.share(python.prefix.clone(), access);
    // In an environment that another user owns, only a layer's own top folder is writable.
    for site in &python.sites {
        if rustix::fs::access(site, rustix::fs::Access::WRITE_OK).is_err() {
            search.found.shared_paths.remove(&SharedPath { path: python.prefix.clone(), access });
            search.share(site.clone(), access);
        }
    }
}
