//! Finds the toolchains that a command may need, wherever they are installed.
//!
//! Nothing is executed to find them: a wrapper such as `make test` may start anything on `PATH`,
//! so each folder on it is followed to the installation that it belongs to.

pub mod allocation;
mod managers;
mod overrides;
mod prefix;
pub mod python;
mod rpath;
pub mod variables;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use self::python::Installation;
use crate::model::plan::{self, Access, SharedPath, Variables};
use crate::util::files::{self, path, tree};

pub use managers::credentials;

/// Looked up even in system folders, where they may be links to an installation elsewhere.
const USUAL: [&str; 10] =
    ["python", "python3", "pytest", "node", "npm", "cargo", "uv", "poetry", "git", "nvcc"];

pub struct Surroundings<'a> {
    pub checkout: &'a Path,
    pub cwd: &'a Path,
    pub home: &'a Path,
    pub caller: &'a Variables,
    pub command: &'a [OsString],
    pub network: bool,
}

#[derive(Default)]
pub struct Toolchains {
    pub shared_paths: BTreeSet<SharedPath>,
    /// The Python installations that the command is likely to use.
    pub pythons: Vec<Installation>,
    /// Variables that point at the toolchains.
    pub variables: Variables,
}

struct Search<'a> {
    around: &'a Surroundings<'a>,
    path: Vec<PathBuf>,
    /// The real paths that must not be shown whole.
    private: [PathBuf; 4],
    visited: BTreeSet<PathBuf>,
    found: Toolchains,
}

/// Also puts the project's virtual environment on `env`'s `PATH`, unless one is active.
pub fn discover(around: &Surroundings, env: &mut Variables) -> Toolchains {
    let folders = |env: &Variables| -> Vec<PathBuf> {
        let path = env.get(OsStr::new("PATH")).cloned().unwrap_or_default();
        std::env::split_paths(&path).map(|folder| around.cwd.join(folder)).collect()
    };
    let mut search = Search::new(around, folders(env));
    if let Some(venv) = search.venv() {
        if !search.path.contains(&venv.join("bin")) || search.variable("VIRTUAL_ENV").is_none() {
            plan::prepend(env, "PATH", &venv.join("bin"));
            search.path = folders(env);
        }
        search.found.variables.insert("VIRTUAL_ENV".into(), venv.into());
    }
    for folder in search.path.clone() {
        search.programs_in(&folder);
    }
    for program in
        USUAL.iter().filter_map(|name| search.which(OsStr::new(name))).collect::<Vec<_>>()
    {
        search.program(&program);
    }
    search.managers();
    search.pythons();
    search.found
}

impl<'a> Search<'a> {
    fn new(around: &'a Surroundings<'a>, path: Vec<PathBuf>) -> Self {
        let private = [
            around.checkout,
            &around.home.join(".local"),
            Path::new("/tmp"),
            Path::new("/var/tmp"),
        ];
        let private = private.map(|folder| path::resolve(folder).real);
        Self { around, path, private, visited: BTreeSet::new(), found: Toolchains::default() }
    }

    fn variable(&self, name: &str) -> Option<PathBuf> {
        self.around
            .caller
            .get(OsStr::new(name))
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    }

    /// Whether showing `folder` would show the home, `/tmp` or the checkout's neighbours.
    fn is_too_wide(&self, folder: &Path) -> bool {
        let real = path::resolve(folder).real;
        self.private.iter().any(|private| private.starts_with(&real))
    }

    fn share(&mut self, path: PathBuf, access: Access) {
        if path.exists() && !self.is_too_wide(&path) {
            self.found.shared_paths.insert(SharedPath { path, access });
        }
    }

    fn which(&self, name: &OsStr) -> Option<PathBuf> {
        let is_program = |file: &PathBuf| {
            file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        if name.as_encoded_bytes().contains(&b'/') {
            return Some(self.around.cwd.join(name));
        }
        self.path.iter().map(|folder| folder.join(name)).find(is_program)
    }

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
                .find(|it| python::is_venv(it))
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

    /// Shows one program, what it links to, and its interpreter.
    fn program(&mut self, program: &Path) {
        if !self.visited.insert(program.to_owned()) {
            return;
        }
        self.share(program.to_owned(), Access::ReadOnly);
        let resolved = path::resolve(program);
        for hop in resolved
            .links
            .iter()
            .map(|(link, _)| link)
            .chain([&resolved.real])
            .filter(|hop| hop.is_file())
        {
            self.installation_of(hop);
        }
        if let Some(interpreter) = self.interpreter(program) {
            self.program(&interpreter);
        } else {
            self.libraries_of(&resolved.real);
        }
    }

    /// The program that a script's `#!` line leads to.
    fn interpreter(&self, script: &Path) -> Option<PathBuf> {
        let head = files::head(script, 512);
        let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
        let mut words = line
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty())
            .map(path::from_bytes);
        let first = words.next()?;
        if first.ends_with("env") {
            return self.which(words.find(|word| !path::text(word).starts_with('-'))?.as_os_str());
        }
        Some(first)
    }

    fn pythons(&mut self) {
        let command = self.around.command.first().and_then(|name| self.which(name));
        if let Some(command) = &command {
            self.program(command);
        }
        let usual = ["python", "python3", "pytest"]
            .into_iter()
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
