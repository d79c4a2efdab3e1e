//! Finds code that Python runs at start-up and that no installed package accounts for.

use std::fs;
use std::path::{Path, PathBuf};

use super::Installation;
use super::editable::is_code;
use super::owners::{self, Ownership};
use crate::util::files::{path, tree};
use crate::util::pattern::any_wildcard;

pub struct Stray {
    pub file: PathBuf,
    /// Whether it lies in the project's environment, and not in the machine's interpreter.
    pub in_environment: bool,
}

/// The start-up files that `python` would run, apart from owned ones and those in `allowed`.
pub fn strays(python: &Installation, allowed: &[String]) -> Vec<Stray> {
    let own = python.sites.iter().map(|site| (site, true, python.is_environment));
    let base = python.base_sites.iter().map(|site| (site, true, false));
    let library = python.library.iter().map(|folder| (folder, false, false));
    let mut strays = Vec::new();
    for (folder, is_site, in_environment) in own.chain(base).chain(library) {
        // `lib/pythonX.Y` lies two levels below its prefix, and a site folder three.
        let prefix = folder.ancestors().nth(if is_site { 3 } else { 2 }).unwrap_or(folder);
        for file in
            tree::children_if_any(folder).iter().filter_map(|entry| startup_file(entry, is_site))
        {
            let is_allowed =
                any_wildcard(allowed, &path::text(file.strip_prefix(folder).unwrap_or(&file)));
            if !is_allowed
                && !is_installers(&file)
                && owners::of(&file, folder, prefix) != Ownership::Owned
            {
                strays.push(Stray { file, in_environment });
            }
        }
    }
    strays
}

/// The file that Python runs because of `entry`, if any.
fn startup_file(entry: &Path, is_site: bool) -> Option<PathBuf> {
    let name = path::text(entry.file_name()?);
    let (stem, extension) = (name.split('.').next()?, name.rsplit('.').next()?);
    let is_custom = matches!(stem, "sitecustomize" | "usercustomize");
    if is_custom && entry.is_dir() {
        return tree::children_if_any(entry)
            .into_iter()
            .find(|file| path::name(file).starts_with("__init__."));
    }
    let runs = is_custom && matches!(extension, "py" | "pyc" | "so")
        || is_site && matches!(extension, "pth" | "start");
    (runs && entry.is_file()).then(|| entry.to_owned())
}

/// The files that installers write without a package to own them.
fn is_installers(file: &Path) -> bool {
    let text = fs::read(file).unwrap_or_default();
    let mut lines =
        text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    match path::name(file) {
        // virtualenv and uv.
        "_virtualenv.pth" => lines.all(|line| line == b"import _virtualenv"),
        // `setup.py develop` lists the folders for which it also left an `.egg-link`.
        "easy-install.pth" => {
            let links = tree::children_if_any(path::parent(file))
                .into_iter()
                .filter(|link| path::name(link).ends_with(".egg-link"));
            let linked: Vec<_> = links.filter_map(|link| fs::read(link).ok()).collect();
            let is_linked = |line: &[u8]| {
                linked.iter().any(|link| {
                    link.split(|&byte| byte == b'\n').next().map(<[u8]>::trim_ascii) == Some(line)
                })
            };
            lines.all(|line| !is_code(line) && (line.ends_with(b".egg") || is_linked(line)))
        }
        _ => false,
    }
}
