//! Finds the installation around a program, and shows as much of it as is safe.

use std::path::Path;

use super::Search;
use files::{path, tree};
use model::plan::Access;

const SYSTEM_FOLDERS: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];
/// The parts of an installation that shares its folder with other things.
const PARTS: [&str; 8] =
    ["bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "conda-meta"];

fn is_on_windows_drive(folder: &Path) -> bool {
    let drive = folder.strip_prefix("/mnt").ok().and_then(|rest| rest.iter().next());
    drive.is_some_and(|drive| drive.len() == 1)
        && Path::new("/proc/sys/fs/binfmt_misc/WSLInterop").exists()
}

impl Search<'_> {
    /// Shows a folder of `PATH`, and what the links in it lead to, as pipx and uv install tools.
    pub(super) fn show_programs_in(&mut self, folder: &Path) {
        let real = path::resolve(folder).real;
        // Distributions link only within the system folders, and WSL's Windows folders are slow.
        let is_system = SYSTEM_FOLDERS.iter().any(|system| real == Path::new(system));
        if is_system || !self.visited.insert(folder.to_owned()) || is_on_windows_drive(&real) {
            return;
        }
        self.share(folder.to_owned(), Access::ReadOnly);
        if self.is_too_wide(folder) && real != self.around.checkout {
            return;
        }
        self.installation_of(&folder.join("any"));
        // The listing itself says which entries are links, which saves a call for each program.
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let link = entry.path();
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            if is_link && link.is_file() && !path::resolve(&link).real.starts_with(&real) {
                self.program(&link);
            }
        }
    }

    /// Shows the installation that `program` belongs to.
    pub fn installation_of(&mut self, program: &Path) {
        let tools = self.around.tools;
        for ecosystem in tools.ecosystems {
            ecosystem.show_around(self, program);
        }
        let folder = path::parent(program);
        let prefix = path::parent(folder);
        let holds_programs =
            matches!(path::name(folder), "bin" | "sbin" | "shims" | "condabin" | "libexec");
        if !holds_programs || !self.visited.insert(prefix.join("*")) {
            return;
        }
        self.show_package_tree(prefix);
        let marks = tools.ecosystem_names(|layout| layout.marks);
        let is_whole = marks.iter().any(|mark| prefix.join(mark).exists())
            || tools.ecosystems.iter().any(|ecosystem| ecosystem.is_installation(prefix));
        if is_whole && !self.is_too_wide(prefix) {
            self.share(prefix.to_owned(), Access::ReadOnly);
        } else if prefix == self.around.home.join(".local") {
            // `share` holds every application's data, and `lib` the user's Python site folder.
            for child in tree::children_if_any(&prefix.join("lib")) {
                if !path::name(&child).starts_with("python") {
                    self.share(child, Access::ReadOnly);
                }
            }
        } else if is_whole || !self.is_too_wide(prefix) {
            for part in PARTS {
                self.share(prefix.join(part), Access::ReadOnly);
            }
        }
    }
}
