//! Finds the Python installations that a command is likely to use.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::Installation;
use crate::toolchains::{Ecosystem, Folder, Layout, Search, Surroundings, folder, python};
use files::{path, tree};
use model::plan::{self, Access, SharedPath, Variables};

pub struct PythonEcosystem;

const FOLDERS: &[Folder] = &[
    folder("uv", "UV_CACHE_DIR", "cache/uv", Access::CopyOnWrite),
    folder("uv", "UV_PYTHON_INSTALL_DIR", "data/uv/python", Access::CopyOnWrite),
    folder("uv", "", "config/uv/uv.toml", Access::ReadOnly),
    folder("poetry", "", "config/pypoetry/config.toml", Access::ReadOnly),
    folder("conda", "", "home/.conda/envs", Access::ReadOnly),
];

impl Ecosystem for PythonEcosystem {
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
        let Some(venv) = search.venv() else { return };
        if !search.path.contains(&venv.join("bin")) || search.variable("VIRTUAL_ENV").is_none() {
            plan::prepend(env, "PATH", &venv.join("bin"));
            search.path = Search::folders(search.around, env);
        }
        search.found.variables.insert("VIRTUAL_ENV".into(), venv.into());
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
        if let Some((file, versions)) = search.python_version_file()
            && !file.starts_with(around.checkout)
            && search.which(OsStr::new("pyenv")).is_some()
        {
            let chosen = search.found.variables.entry("PYENV_VERSION".into());
            chosen.or_insert_with(|| versions.join(":").into());
        }
        search.pythons();
    }

    fn show_around(&self, search: &mut Search, program: &Path) {
        let prefix = path::parent(path::parent(program));
        if path::parent(program).ends_with("bin")
            && python::is_venv(prefix)
            && search.visited.insert(prefix.join("pyvenv.cfg"))
        {
            search.program(&prefix.join("bin/python"));
            // A venv made with `--copies` has no link to follow.
            if let Some(base) = python::base_folder(prefix) {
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
        python::is_environment(folder)
    }
}

impl Search<'_> {
    /// The active virtual environment, or else the project's.
    fn venv(&self) -> Option<PathBuf> {
        let first = self
            .which(OsStr::new("python"))
            .map(|python| path::parent(path::parent(&python)).to_owned());
        let active = self
            .variable("VIRTUAL_ENV")
            .into_iter()
            .chain(first)
            .find(|folder| python::is_venv(folder));
        let in_project = || {
            let folders = path::upward(self.around.cwd, self.around.checkout);
            folders
                .flat_map(|folder| [".venv", "venv", "env", ".env"].map(|name| folder.join(name)))
                .find(|folder| python::is_venv(folder))
        };
        let only_one = || {
            let mut all = tree::children_if_any(self.around.checkout)
                .into_iter()
                .filter(|folder| python::is_venv(folder));
            all.next().filter(|_| all.next().is_none())
        };
        // An active conda environment is a choice too, but `base` is only a shell's default.
        let conda_chosen =
            self.variable("CONDA_DEFAULT_ENV").is_some_and(|name| name != Path::new("base"));
        active.or_else(|| {
            if conda_chosen {
                None
            } else {
                in_project().or_else(|| self.managed_venv()).or_else(only_one)
            }
        })
    }

    fn pythons(&mut self) {
        let command = self.around.command.first().and_then(|name| self.which(name));
        let usual = ["python", "python3"]
            .into_iter()
            .chain(self.around.runner_programs.iter().copied())
            .filter_map(|name| self.which(OsStr::new(name)));
        for program in command.into_iter().chain(usual).collect::<Vec<_>>() {
            let program = self.behind_shim(&program).unwrap_or(program);
            let is_python = |file: &PathBuf| {
                ["python", "pypy"].iter().any(|name| path::name(file).starts_with(name))
            };
            let python = Some(program.clone())
                .filter(is_python)
                .or_else(|| self.interpreter(&program).filter(is_python));
            // pip starts a script with `#!/bin/sh` when its interpreter's path holds a space.
            let beside = || {
                Some(program.with_file_name("python"))
                    .filter(|_| python::is_venv(path::parent(path::parent(&program))))
            };
            if let Some(installation) =
                python.or_else(beside).and_then(|python| Installation::of(&python))
            {
                self.add_python(installation);
            }
        }
    }

    fn add_python(&mut self, installation: Installation) {
        if self.found.pythons.iter().any(|known| known.prefix == installation.prefix) {
            return;
        }
        if installation.is_environment {
            // As in a bare run, pip, uv and the bytecode cache may write there.
            self.share(installation.prefix.clone(), Access::CopyOnWrite);
            // In an environment that another user owns, only a layer's own top folder is writable.
            for site in installation
                .sites
                .iter()
                .filter(|site| rustix::fs::access(*site, rustix::fs::Access::WRITE_OK).is_err())
            {
                self.found.shared_paths.remove(&SharedPath {
                    path: installation.prefix.clone(),
                    access: Access::CopyOnWrite,
                });
                self.share(site.clone(), Access::CopyOnWrite);
            }
        }
        self.found.pythons.push(installation);
    }
}

/// Shows the Python environment at `prefix`, which lies in the checkout, with its interpreter.
pub fn paths_of_environment(around: &Surroundings, prefix: &Path) -> BTreeSet<SharedPath> {
    let mut search = Search::new(around, Vec::new());
    search.program(&prefix.join("bin/python"));
    search.found.shared_paths
}
