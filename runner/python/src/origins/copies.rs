//! Holds an installed copy of the project, as `pip install .` leaves one, against the commit.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::claims::Owner;
use super::sites::Site;
use common::Result;
use files::{hashes, path};
use tools::language::ProjectView;
use tools::packages::{Commit, UsedFile};
use tools::products::{self, PROJECT_FILES, Product};

/// Where a project's packages usually lie, from the project's folder.
const USUAL_ROOTS: [&str; 4] = ["", "src", "lib", "python"];

pub struct Copies<'a> {
    checkout: &'a Path,
    commit: &'a dyn Commit,
    /// The folders of the projects in the commit.
    projects: BTreeSet<PathBuf>,
    /// The names that those projects give themselves.
    names: BTreeSet<String>,
    /// The commit's files by the last parts of their paths.
    by_name: OnceLock<HashMap<String, Vec<PathBuf>>>,
    /// For each name at the top of a site folder, the usual roots that have it too.
    roots: Mutex<HashMap<PathBuf, Vec<PathBuf>>>,
}

fn plain(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

/// The name in a line such as `name = "scorer",`, which all three project files have.
fn name_in(line: &str) -> Option<String> {
    let value = line.trim().strip_prefix("name")?.trim_start().strip_prefix('=')?;
    Some(plain(value.split(['#', ',']).next()?.trim().trim_matches(['"', '\''])))
}

impl<'a> Copies<'a> {
    pub fn new(project: &ProjectView<'a>, commit: &'a dyn Commit) -> Self {
        let mut files = commit.files(&|file| PROJECT_FILES.contains(&path::name(file)));
        files.retain(|file| !products::is_on_the_side(file, project.folder));
        let texts = files.iter().map(|file| files::read_text(file).unwrap_or_default());
        let folders =
            files.iter().map(|file| path::parent(file)).chain([project.checkout, project.folder]);
        Self {
            checkout: project.checkout,
            commit,
            projects: folders.map(PathBuf::from).collect(),
            names: texts.filter_map(|text| text.lines().find_map(name_in)).collect(),
            by_name: OnceLock::new(),
            roots: Mutex::default(),
        }
    }

    fn is_own(&self, owner: &Owner) -> bool {
        owner.built_from.as_ref().is_some_and(|folder| folder.starts_with(self.checkout))
            || self.names.contains(&plain(&owner.distribution.name))
    }

    /// The paths that a file with the import path `name` would have in the usual layouts.
    fn usual_places(&self, name: &Path) -> Vec<PathBuf> {
        let top = PathBuf::from_iter(name.iter().take(1));
        let mut known = self.roots.lock().unwrap_or_else(PoisonError::into_inner);
        let roots = known.entry(top.clone()).or_insert_with(|| {
            let all = self
                .projects
                .iter()
                .flat_map(|project| USUAL_ROOTS.map(|it| path::join(project, it.as_ref())));
            all.filter(|root| {
                root.join(&top).exists() && !self.commit.has(&root.join("__init__.py"))
            })
            .collect()
        });
        roots.iter().map(|root| root.join(name)).collect()
    }

    /// A project may map any folder to a package, so for its own package every folder is a root.
    fn anywhere(&self, name: &Path) -> Vec<PathBuf> {
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
            for file in self.commit.files(&|_| true) {
                by_name.entry(path::name(&file).to_owned()).or_default().push(file);
            }
            by_name
        });
        let files = by_name.get(path::name(name)).into_iter().flatten();
        let is_source = |file: &&PathBuf| {
            let root = file.ancestors().nth(name.iter().count()).unwrap_or(file);
            file.ends_with(name) && !products::is_on_the_side(&root.join("any"), self.checkout)
        };
        files.filter(is_source).cloned().collect()
    }

    /// The source in the commit, or gone from it, with which the installed `file` does not agree.
    pub fn outdated_by(
        &self,
        file: &UsedFile,
        site: &Site,
        owner: &Owner,
    ) -> Result<Option<PathBuf>> {
        let Ok(name) = file.host.strip_prefix(&site.folder) else { return Ok(None) };
        let is_own = self.is_own(owner);
        let places = self.usual_places(name);
        let mut sources =
            Vec::from_iter(places.iter().filter(|file| self.commit.has(file)).cloned());
        if sources.is_empty() && is_own && !site.is_scaffolding(&file.host) {
            sources = self.anywhere(name);
        }
        if let Some(first) = sources.first() {
            let Some(installed) = file.hash()? else { return Ok(None) };
            let is_same = |source: &PathBuf| hashes::of(source).is_ok_and(|hash| hash == installed);
            return Ok(if sources.iter().any(is_same) || is_rewritten_by_build(name) {
                None
            } else {
                Some(first.clone())
            });
        }
        if !is_own || site.is_scaffolding(&file.host) || is_rewritten_by_build(name) {
            return Ok(None);
        }
        let folder = owner
            .built_from
            .as_deref()
            .filter(|it| it.starts_with(self.checkout))
            .unwrap_or(self.checkout);
        let in_place = places.first().cloned().unwrap_or_else(|| folder.join(name));
        let others = Vec::from_iter(owner.extensions.iter().map(PathBuf::as_path));
        let product = Product { name: &in_place, place: &file.place };
        if let Some(source) = product.newer_source(self.checkout, self.commit, &others) {
            return Ok(Some(source));
        }
        // A module that the build writes was often committed once, and says that it is generated.
        let is_removed_module = name.extension().is_some_and(|ending| ending == "py")
            && !products::says_it_is_generated(&file.place)
            && self.commit.once_had(&in_place)?;
        Ok(if is_removed_module { Some(in_place) } else { None })
    }
}

/// versioneer, setuptools-scm and their like put the version from git in place of this file.
fn is_rewritten_by_build(name: &Path) -> bool {
    ["_version.py", "_static_version.py"].contains(&path::name(name))
}
