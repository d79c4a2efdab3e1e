//! Holds an installed copy of the project, as `pip install .` leaves one, against the commit.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use regex::bytes::Regex;

use super::claims::Owner;
use crate::packages::normalised;
use common::Result;
use files::{hashes, path};
use tools::commit::Commit;
use tools::language::ProjectView;
use tools::packages::UsedFile;
use tools::products::{self, PROJECT_FILES, Product, SourceIndex};

/// Where a project's packages usually lie, from the project's folder.
const USUAL_ROOTS: [&str; 4] = ["", "src", "lib", "python"];

pub struct Copies<'a> {
    checkout: &'a Path,
    commit: &'a dyn Commit,
    /// The folders of the projects in the commit.
    projects: BTreeSet<PathBuf>,
    /// The names that those projects give themselves.
    names: BTreeSet<String>,
    sources: SourceIndex<'a>,
    /// For each name at the top of a site folder, the usual roots that have it too.
    roots: Mutex<HashMap<PathBuf, Vec<PathBuf>>>,
}

/// The name that a project gives itself in the text of one of its project files.
fn name_in(text: &str) -> Option<String> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let start = r"(?:\[project\]|\[tool\.poetry\]|\[metadata\]|setup\()";
        Regex::new(&format!(r#"(?s-u){start}.*?\bname\s*=\s*["']?([\w.-]+)"#)).expect("valid")
    });
    Some(normalised(str::from_utf8(&NAME.captures(text.as_bytes())?[1]).ok()?))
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
            names: texts.filter_map(|text| name_in(&text)).collect(),
            sources: SourceIndex::new(project.checkout, commit),
            roots: Mutex::default(),
        }
    }

    fn is_own(&self, owner: &Owner) -> bool {
        owner.built_from.as_ref().is_some_and(|folder| folder.starts_with(self.checkout))
            || self.names.contains(&normalised(&owner.distribution.name))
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
        let files = self.sources.with_name_of(name).iter();
        let is_source = |file: &&PathBuf| {
            let root = file.ancestors().nth(name.iter().count()).unwrap_or(file);
            file.ends_with(name) && !products::is_on_the_side(&root.join("any"), self.checkout)
        };
        files.filter(is_source).cloned().collect()
    }

    /// The source with which the installed `file` does not agree. `name` is its import path.
    pub fn outdated_by(
        &self,
        file: &UsedFile,
        name: &Path,
        owner: Option<&Owner>,
    ) -> Result<Option<PathBuf>> {
        if is_rewritten_by_build(name) {
            return Ok(None);
        }
        let own = owner.filter(|owner| self.is_own(owner));
        let places = self.usual_places(name);
        let mut sources =
            Vec::from_iter(places.iter().filter(|file| self.commit.has(file)).cloned());
        if sources.is_empty() && own.is_some_and(|owner| !owner.is_editable) {
            sources = self.anywhere(name);
        }
        match (sources.first(), own) {
            (Some(first), _) => {
                let Some(installed) = file.hash()? else { return Ok(None) };
                let is_same = |source: &PathBuf| {
                    hashes::of(&self.commit.place_of(source)).is_ok_and(|hash| hash == installed)
                };
                Ok(if sources.iter().any(is_same) { None } else { Some(first.clone()) })
            }
            (None, Some(owner)) if !file.was_built => {
                let folder = owner.built_from.as_deref().filter(|it| it.starts_with(self.checkout));
                let in_place =
                    places.first().cloned().unwrap_or(folder.unwrap_or(self.checkout).join(name));
                self.outdated_without_source(file, in_place, owner)
            }
            (None, _) => Ok(None),
        }
    }

    /// Such a file is a product of the build, or else its source has been removed since. `in_place`
    /// is where it would lie in the checkout.
    fn outdated_without_source(
        &self,
        file: &UsedFile,
        in_place: PathBuf,
        owner: &Owner,
    ) -> Result<Option<PathBuf>> {
        let product = Product { name: &in_place, place: &file.place };
        if let Some(source) = self.sources.newer_source(&product, &owner.extensions) {
            return Ok(Some(source));
        }
        // A module that the build now writes was often committed once, and says that it is generated.
        let was_removed = !owner.is_editable
            && in_place.extension().is_some_and(|ending| ending == "py")
            && !products::says_it_is_generated(&file.place)
            && self.commit.once_had(&in_place)?;
        Ok(if was_removed { Some(in_place) } else { None })
    }
}

/// versioneer, setuptools-scm and their like put the version from git in place of this file.
fn is_rewritten_by_build(name: &Path) -> bool {
    ["_version.py", "_static_version.py"].contains(&path::name(name))
}
