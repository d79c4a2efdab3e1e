//! From a program to the installation around it.

use std::path::Path;

use super::Search;
use files::{path, tree};
use model::plan::Access;

/// The parts of an installation that shares its folder with other things.
const PARTS: [&str; 8] =
    ["bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "conda-meta"];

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

    pub fn installation_of(&mut self, program: &Path) {
        let tools = self.around.tools;
        for ecosystem in tools.ecosystems {
            ecosystem.show_around(self, program);
        }
        let folder = path::parent(program);
        let prefix = path::parent(folder);
        if !matches!(path::name(folder), "bin" | "sbin" | "shims" | "condabin" | "libexec")
            || !self.visited.insert(prefix.join("*"))
        {
            return;
        }
        self.package_tree_of(prefix);
        let is_whole = tools
            .ecosystem_names(|layout| layout.marks)
            .iter()
            .any(|mark| prefix.join(mark).exists())
            || tools.ecosystems.iter().any(|ecosystem| ecosystem.is_installation(prefix));
        if is_whole && !self.is_too_wide(prefix) {
            self.share(prefix.to_owned(), Access::ReadOnly);
        } else if prefix == self.around.home.join(".local") {
            // `share` holds every application's data, and `lib` the user's Python site folder.
            let libraries = tree::children_if_any(&prefix.join("lib")).into_iter();
            libraries
                .filter(|child| !path::name(child).starts_with("python"))
                .for_each(|child| self.share(child, Access::ReadOnly));
        } else if is_whole || !self.is_too_wide(prefix) {
            PARTS.iter().for_each(|part| self.share(prefix.join(part), Access::ReadOnly));
        }
    }
}
