//! The search for toolchains, and the steps that every ecosystem uses in it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Folder, Layout, Surroundings, Toolchains};
use files::path;
use model::plan::{Access, SharedPath, Variables};

pub struct Search<'a> {
    pub around: &'a Surroundings<'a>,
    pub path: Vec<PathBuf>,
    /// The real paths that must not be shown whole.
    private: [PathBuf; 4],
    pub visited: BTreeSet<PathBuf>,
    pub found: Toolchains,
}

impl<'a> Search<'a> {
    pub fn new(around: &'a Surroundings<'a>, path: Vec<PathBuf>) -> Self {
        let local = around.home.join(".local");
        let private = [around.checkout, &local, Path::new("/tmp"), Path::new("/var/tmp")];
        let private = private.map(|folder| path::resolve(folder).real);
        Self { around, path, private, visited: BTreeSet::new(), found: Toolchains::default() }
    }

    /// The caller's variable `name`, unless it is empty.
    pub fn variable(&self, name: &str) -> Option<PathBuf> {
        let value = self.around.caller.get(OsStr::new(name));
        value.filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    /// Whether showing `folder` would show the home, `/tmp` or the checkout's neighbours.
    pub(super) fn is_too_wide(&self, folder: &Path) -> bool {
        let real = path::resolve(folder).real;
        self.private.iter().any(|private| private.starts_with(&real))
    }

    pub fn share(&mut self, path: PathBuf, access: Access) {
        if path.exists() && !self.is_too_wide(&path) {
            self.found.shared_paths.insert(SharedPath { path, access });
        }
    }

    pub fn which(&self, name: &OsStr) -> Option<PathBuf> {
        if name.as_encoded_bytes().contains(&b'/') {
            return Some(self.around.cwd.join(name));
        }
        let is_program = |found: Metadata| found.is_file() && found.mode() & 0o111 != 0;
        let mut candidates = self.path.iter().map(|folder| folder.join(name));
        candidates.find(|file| file.metadata().is_ok_and(is_program))
    }

    /// Shows one program, what it links to, and its interpreter.
    pub fn program(&mut self, program: &Path) {
        if !self.visited.insert(program.to_owned()) {
            return;
        }
        self.share(program.to_owned(), Access::ReadOnly);
        let resolved = path::resolve(program);
        let links = resolved.links.iter().map(|(link, _)| link);
        for hop in links.chain([&resolved.real]).filter(|hop| hop.is_file()) {
            self.installation_of(hop);
        }
        if let Some(interpreter) = self.interpreter(program) {
            self.program(&interpreter);
        } else {
            self.show_libraries_of(&resolved.real);
        }
    }

    /// The program that a script's `#!` line leads to.
    pub fn interpreter(&self, script: &Path) -> Option<PathBuf> {
        let head = files::head(script, 512);
        let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
        let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let mut words = words.map(path::from_bytes);
        let first = words.next()?;
        if first.ends_with("env") {
            return self.which(words.find(|word| !path::text(word).starts_with('-'))?.as_os_str());
        }
        Some(first)
    }

    /// Expands the first part of `relative`, and also returns the XDG variable that moved it.
    pub fn base(&self, relative: &str) -> (PathBuf, Option<&'static str>) {
        let (key, rest) = relative.split_once('/').unwrap_or((relative, ""));
        let (variable, default) = match key {
            "cache" => ("XDG_CACHE_HOME", ".cache"),
            "data" => ("XDG_DATA_HOME", ".local/share"),
            "config" => ("XDG_CONFIG_HOME", ".config"),
            _ => ("", ""),
        };
        match self.variable(variable) {
            Some(moved) => (moved.join(rest), Some(variable)),
            None => (self.around.home.join(default).join(rest), None),
        }
    }

    /// The folders of `env`'s `PATH`.
    pub fn folders(around: &Surroundings, env: &Variables) -> Vec<PathBuf> {
        let path = env.get(OsStr::new("PATH")).cloned().unwrap_or_default();
        std::env::split_paths(&path).map(|folder| around.cwd.join(folder)).collect()
    }

    /// Whether the command names this program, even inside a script that it passes to a shell.
    pub fn command_starts(&self, program: &str) -> bool {
        let mut words = self.around.command.iter().map(path::text);
        words.any(|word| word.split([' ', '/']).any(|part| part == program))
    }

    /// Shows what an ecosystem's version and package managers keep away from their programs.
    pub(super) fn show_managers(&mut self, layout: &Layout) {
        for &Folder { program, variable, default, access } in layout.folders {
            let (usual, xdg) = self.base(default);
            let location = self.variable(variable).unwrap_or(usual);
            if !location.exists() || self.which(OsStr::new(program)).is_none() {
                continue;
            }
            if !variable.is_empty() && (xdg.is_some() || self.variable(variable).is_some()) {
                self.found.variables.insert(variable.into(), (&location).into());
            }
            self.found.caches.push(path::resolve(&location).real);
            self.share(location, access);
        }
        for name in layout.selectors {
            let Some(value) = self.variable(name) else { continue };
            if value.is_absolute() {
                self.share(value.clone(), Access::ReadOnly);
            }
            self.found.variables.insert(name.into(), value.into());
        }
    }
}
