//! Sorts files by the site folder whose packages may have installed them.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::layout::{self, Installation};
use files::{path, tree};
use tools::packages::UsedFile;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteFolder {
    /// Its path on the host.
    pub folder: PathBuf,
    /// Where this process can read it as the suite left it.
    pub place: PathBuf,
    /// Whether it is any folder into which packages were installed, as by `pip install --target`.
    /// Other files may lie in such a folder too.
    pub is_plain_folder: bool,
}

/// The Linux distribution keeps its own packages here, and changes them as it installs them.
pub fn is_of_distribution(file: &Path) -> bool {
    ["/usr/lib", "/usr/lib64", "/nix/store", "/gnu/store"]
        .iter()
        .any(|folder| file.starts_with(folder))
}

fn is_metadata(entry: &Path) -> bool {
    [".dist-info", ".egg-info"].iter().any(|ending| path::name(entry).ends_with(ending))
}

/// Each site, with the places in `files` of those that belong to it. A file elsewhere in an
/// environment belongs to the environment's site.
pub fn group(pythons: &[Installation], files: &[&UsedFile]) -> BTreeMap<SiteFolder, Vec<usize>> {
    let plain_folders = plain_folders(files);
    let mut groups: BTreeMap<&Path, Vec<usize>> = BTreeMap::new();
    for (at, UsedFile { host, .. }) in files.iter().enumerate() {
        let of_environment = || {
            let around =
                pythons.iter().filter(|it| it.is_environment && host.starts_with(&it.prefix));
            Some(around.max_by_key(|it| &it.prefix)?.sites.first()?.as_path())
        };
        let plain = || host.ancestors().find(|folder| plain_folders.get(folder) == Some(&true));
        if let Some(site) = layout::site_around(host).or_else(plain).or_else(of_environment) {
            groups.entry(site).or_default().push(at);
        }
    }
    let site = |(folder, members): (&Path, Vec<usize>)| {
        let is_plain_folder = plain_folders.get(folder) == Some(&true);
        (
            SiteFolder {
                folder: folder.to_owned(),
                place: files[members[0]].place_near(folder),
                is_plain_folder,
            },
            members,
        )
    };
    groups.into_iter().map(site).collect()
}

/// For each folder above a module that lies in no site folder, whether packages are installed in it.
fn plain_folders<'a>(files: &[&'a UsedFile]) -> HashMap<&'a Path, bool> {
    let mut folders = HashMap::new();
    for file in files {
        let is_module =
            file.host.extension().is_some_and(|ending| ending == "py" || ending == "so");
        let is_in_library = file.host.iter().any(|part| path::text(part).starts_with("python3"));
        if !is_module
            || is_in_library
            || is_of_distribution(&file.host)
            || layout::site_around(&file.host).is_some()
        {
            continue;
        }
        for folder in file.host.ancestors().skip(1) {
            let has_record = |entry: &PathBuf| is_metadata(entry) && entry.join("RECORD").is_file();
            folders.entry(folder).or_insert_with(|| {
                tree::children_if_any(&file.place_near(folder)).iter().any(has_record)
            });
        }
    }
    folders
}

impl SiteFolder {
    /// The environment or the installation. A site folder lies three levels below it.
    pub fn prefix(&self) -> Option<&Path> {
        if self.is_plain_folder { None } else { self.folder.ancestors().nth(3) }
    }

    /// A file's path from the site folder, or else from the prefix.
    pub fn name_of(&self, file: &Path) -> String {
        let base = if file.starts_with(&self.folder) {
            &self.folder
        } else {
            self.prefix().unwrap_or(&self.folder)
        };
        path::name_from(base, file)
    }

    pub fn egg_around<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        file.ancestors()
            .find(|it| it.parent() == Some(&self.folder) && path::name(it).ends_with(".egg"))
    }

    /// The path by which Python finds `file`. None for what is no part of a package.
    pub fn import_path<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        let name = file.strip_prefix(self.egg_around(file).unwrap_or(&self.folder)).ok()?;
        if self.is_scaffolding(file) || name.as_os_str().is_empty() { None } else { Some(name) }
    }

    pub fn is_metadata(&self, file: &Path) -> bool {
        file.strip_prefix(&self.folder)
            .is_ok_and(|name| name.iter().take(1).any(|top| is_metadata(top.as_ref())))
    }

    /// Whether `file` is one of the environment's programs, or activates it. A plain file beside those
    /// is not: Python would import it from there.
    pub fn is_script(&self, file: &UsedFile) -> bool {
        let is_executable = file.metadata.as_ref().is_none_or(|it| it.mode() & 0o111 != 0);
        (is_executable || path::name(&file.host).to_lowercase().contains("activate"))
            && self.prefix().is_some_and(|prefix| file.host.starts_with(prefix.join("bin")))
    }

    /// Whether the tools that make an environment and fill it write such a file, for no package.
    pub fn is_scaffolding(&self, file: &Path) -> bool {
        let name = self.name_of(file);
        let top = name.split('/').next().unwrap_or_default();
        if !file.starts_with(&self.folder) {
            // Scripts of conda's packages write in these as they are installed.
            let is_of_conda = ["conda-meta", "etc", "lib", "share", "ssl", "var"].contains(&top)
                && !file.starts_with(path::parent(&self.folder))
                && self.prefix().is_some_and(|prefix| prefix.join("conda-meta").is_dir());
            return is_of_conda || SETTINGS.contains(&top);
        }
        // Start-up files have a check of their own, which comes before the run.
        let is_startup = [".pth", ".start", ".egg-link"].iter().any(|ending| top.ends_with(ending))
            || ["sitecustomize", "usercustomize", "_virtualenv"]
                .contains(&top.trim_end_matches(".py"));
        is_startup || self.is_metadata(file) || top == "README.txt"
    }
}

/// What the tools that make or fill an environment keep at its top.
const SETTINGS: [&str; 8] = [
    "pyvenv.cfg",
    "pip.conf",
    "CACHEDIR.TAG",
    ".condarc",
    ".gitignore",
    ".lock",
    ".project",
    ".tox-info.json",
];
