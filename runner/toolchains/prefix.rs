//! From a program to the installation around it.

use std::path::Path;

use super::Search;
use crate::model::plan::Access;
use crate::toolchains::python;
use crate::util::files::{path, tree};

/// The parts of an installation that shares its folder with other things.
const PARTS: [&str; 8] =
    ["bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "conda-meta"];
/// Any of these marks a folder as one whole installation: Python environments, Node, a JDK, Go,
/// a Rust toolchain, a CUDA toolkit, Homebrew, and version managers such as pyenv, asdf and mise.
const MARKS: [&str; 10] = [
    "pyvenv.cfg",
    "conda-meta",
    "lib/node_modules",
    "lib/modules",
    "pkg/tool",
    "lib/rustlib",
    "nvvm",
    "Cellar",
    "shims",
    "lib/pkgconfig/python3.pc",
];

impl Search<'_> {
    /// Shows a folder of `PATH`, and what the links in it lead to, as pipx and uv install tools.
    pub(super) fn programs_in(&mut self, folder: &Path) {
        let real = path::resolve(folder).real;
        // Distributions link only within the system folders, and WSL's Windows folders are slow.
        let is_windows = real
            .strip_prefix("/mnt")
            .is_ok_and(|rest| rest.iter().next().is_some_and(|drive| drive.len() == 1));
        let is_distributions = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"]
            .iter()
            .any(|system| real == Path::new(system));
        if is_distributions || !self.visited.insert(folder.to_owned()) {
            return;
        }
        if is_windows && Path::new("/proc/sys/fs/binfmt_misc/WSLInterop").exists() {
            return;
        }
        self.share(folder.to_owned(), Access::ReadOnly);
        if self.is_too_wide(folder) && real != self.around.checkout {
            return;
        }
        self.installation_of(&folder.join("any"));
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        for link in entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|entry| entry.path())
        {
            if link.is_file() && !path::resolve(&link).real.starts_with(&real) {
                self.program(&link);
            }
        }
    }

    pub(super) fn installation_of(&mut self, program: &Path) {
        // Node finds a package's dependencies beside it.
        if let Some(modules) =
            program.ancestors().filter(|folder| folder.ends_with("node_modules")).last()
        {
            self.share(modules.to_owned(), Access::ReadOnly);
        }
        let folder = path::parent(program);
        let prefix = path::parent(folder);
        if !matches!(path::name(folder), "bin" | "sbin" | "shims" | "condabin" | "libexec")
            || !self.visited.insert(prefix.join("*"))
        {
            return;
        }
        self.package_tree_of(prefix);
        let is_python = || {
            let entries = std::fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
            let mut folders = entries.filter(|it| it.file_type().is_ok_and(|kind| !kind.is_file()));
            folders.any(|folder| folder.path().join("os.py").exists())
        };
        let is_whole = MARKS.iter().any(|mark| prefix.join(mark).exists()) || is_python();
        if is_whole && !self.is_too_wide(prefix) {
            self.share(prefix.to_owned(), Access::ReadOnly);
        } else if prefix == self.around.home.join(".local") {
            // `share` holds every application's data, and `lib` the user's Python site folder.
            let libraries = tree::children_if_any(&prefix.join("lib")).into_iter();
            libraries
                .filter(|it| !path::name(it).starts_with("python"))
                .for_each(|it| self.share(it, Access::ReadOnly));
        } else if is_whole || !self.is_too_wide(prefix) {
            PARTS.iter().for_each(|part| self.share(prefix.join(part), Access::ReadOnly));
        }
        if python::is_venv(prefix) {
            self.program(&prefix.join("bin/python"));
            // A venv made with `--copies` has no link to follow.
            if let Some(base) = python::base_folder(prefix) {
                self.share(base.clone(), Access::ReadOnly);
                self.installation_of(&base.join("python"));
            }
        }
    }
}
