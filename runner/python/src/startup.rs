//! Finds code that Python runs at start-up and that no installed package accounts for.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::editable::{editable_sources, is_code};
use crate::layout::Installation;
use crate::owners;
use common::pattern::any_wildcard;
use files::{path, tree};
use tools::language::ProjectView;

/// The code that interpreters bring along, and that nothing accounts for.
#[derive(Default)]
pub struct StartupCode {
    /// Start-up files in the project's virtual or conda environments.
    pub in_environments: BTreeSet<PathBuf>,
    /// Those in the machine's own interpreter, which the user may be unable to change.
    pub in_interpreters: BTreeSet<PathBuf>,
    /// Importable folders outside the checkout, each with the file that makes it importable.
    pub outside: BTreeSet<(PathBuf, PathBuf)>,
}

impl StartupCode {
    pub fn add(&mut self, python: &Installation, project: &ProjectView) {
        let own = if python.is_environment {
            &mut self.in_environments
        } else {
            &mut self.in_interpreters
        };
        let allowed = &project.settings.allow_startup;
        own.extend(strays(&python.sites, true, allowed));
        self.in_interpreters.extend(strays(&python.base_sites, true, allowed));
        self.in_interpreters.extend(strays(&python.library, false, allowed));
        let sources = python.all_sites().flat_map(|site| editable_sources(site));
        self.outside
            .extend(sources.filter(|(source, _)| !is_accounted_for(source, python, project)));
    }

    /// A user site folder that is shared is shown, so it is held to the same rule as an environment.
    pub fn add_shared_user_sites(
        &mut self,
        python: &Installation,
        home: &Path,
        project: &ProjectView,
    ) {
        let mut sites = python.user_sites(home);
        sites.retain(|site| {
            project.shared.iter().any(|shared| path::resolve(site).real.starts_with(shared))
        });
        let user = Installation {
            is_environment: true,
            sites,
            base_sites: Vec::new(),
            library: Vec::new(),
            ..python.clone()
        };
        self.add(&user, project);
    }
}

/// Whether `source` is this checkout's, the interpreter's, the system's, or shared by name.
fn is_accounted_for(source: &Path, python: &Installation, project: &ProjectView) -> bool {
    let system = ["/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share"];
    let is_shared =
        |shared: &PathBuf| source.starts_with(shared) && !project.checkout.starts_with(shared);
    source.starts_with(project.checkout)
        || project.checkout.starts_with(source)
        || source.starts_with(&python.prefix)
        || system.iter().any(|folder| source.starts_with(folder))
        || project.shared.iter().any(is_shared)
}

/// The start-up files that Python would run from `folders`, apart from owned and `allowed` ones.
fn strays(folders: &[PathBuf], are_sites: bool, allowed: &[String]) -> Vec<PathBuf> {
    let mut strays = Vec::new();
    for folder in folders {
        // `lib/pythonX.Y` lies two levels below its prefix, and a site folder three.
        let prefix = folder.ancestors().nth(if are_sites { 3 } else { 2 }).unwrap_or(folder);
        let entries = tree::children_if_any(folder);
        for file in entries.iter().filter_map(|entry| startup_file(entry, are_sites)) {
            if !any_wildcard(allowed, &path::name_from(folder, &file))
                && !is_from_installer(&file)
                && !owners::is_owned(&file, folder, prefix)
            {
                strays.push(file);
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
    if runs && entry.is_file() { Some(entry.to_owned()) } else { None }
}

/// The files that installers write without a package to own them.
fn is_from_installer(file: &Path) -> bool {
    // The suite could make it readable, and then start another Python.
    let Ok(text) = fs::read(file) else { return false };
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
