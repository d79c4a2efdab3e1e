//! Holds Python environments against the project's lock files.

mod environments;
mod file;
mod imports;
mod installed;
mod markers;
mod needs;
mod pins;
mod pipfile;
mod requirements;
mod statements;
#[cfg(test)]
mod tests;
mod toml_locks;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use self::file::{LockFile, LockTool, USUAL};
use self::imports::LoadedModules;
use self::installed::{EnvironmentPlace, Installed};
use self::markers::MarkerValues;
use self::pins::PackageSource;
use crate::layout;
use crate::packages::{Package, normalised};
use common::{Error, Result};
use files::path;
use model::config::Lock;
use model::facts::Unknown;
use model::locks::{LockFault, LockMismatch, LockStage};
use tools::language::ProjectView;

/// An environment comes with these, and `pip freeze` and `pip-compile` leave them out.
const SEEDS: [&str; 3] = ["pip", "setuptools", "wheel"];

#[derive(Default)]
pub struct Locks {
    files: Vec<LockFile>,
    /// The real path of the environment that must agree. None where every environment must.
    pub own_environment: Option<PathBuf>,
}

/// An environment, as it is before the run or as the run left it.
struct EnvironmentState<'a> {
    place: EnvironmentPlace<'a>,
    /// In the order in which Python finds them.
    packages: Vec<Package>,
    markers: MarkerValues,
    stage: LockStage,
    /// None before the run.
    loaded: Option<&'a LoadedModules>,
}

fn cannot_check(error: Error) -> Unknown {
    Unknown {
        reason: format!("cannot hold the environment against its lock file: {error}"),
        cure: error.cure.or(Some("mend it, or set `python.lock = false` in sealrun.toml".into())),
    }
}

/// Whether `file` is one that the project has left behind, to judge by who made `environment`.
fn is_left_over(file: &Path, has_uv_lock: bool, environment: &Path) -> bool {
    !file.ends_with("uv.lock") && has_uv_lock && layout::was_made_by_uv(environment)
}

impl Locks {
    /// Reads the file that `python.lock` names, or else the nearest committed lock files.
    pub fn read(
        project: &ProjectView,
        is_committed: &dyn Fn(&Path) -> bool,
    ) -> Result<Self, Unknown> {
        let (files, own_environment) = match &project.settings.lock {
            _ if !project.policy.requires_unmodified_packages => return Ok(Self::default()),
            Lock::Usual(false) => return Ok(Self::default()),
            Lock::File(name) => (vec![path::locate(&project.folder.join(name))], None),
            Lock::Usual(true) => {
                // A workspace has one lock file and one environment, above its members.
                let mut committed = path::upward(project.cwd, project.checkout).map(|folder| {
                    // Pipenv keeps its environments elsewhere, unless it has left this mark.
                    let is_in_use =
                        |tool| tool != LockTool::Pipenv || folder.join(".venv/.project").exists();
                    let usual = USUAL.iter().map(|(name, tool)| (folder.join(name), *tool));
                    let usual = usual.filter(|(file, tool)| is_committed(file) && is_in_use(*tool));
                    Vec::from_iter(usual.map(|(file, _)| file))
                });
                let Some(mut files) = committed.find(|files| !files.is_empty()) else {
                    return Ok(Self::default());
                };
                let own = path::resolve(&files[0].with_file_name(".venv")).real;
                let has_uv_lock = files[0].ends_with("uv.lock");
                files.retain(|file| !is_left_over(file, has_uv_lock, &own));
                (files, Some(own))
            }
        };
        let files = files.iter().map(|file| LockFile::read(file)).collect::<Result<_>>();
        Ok(Self { files: files.map_err(cannot_check)?, own_environment })
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().flat_map(|lock| &lock.files)
    }

    fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    fn binds(&self, prefix: &Path) -> bool {
        self.own_environment.as_ref().is_none_or(|own| own == prefix)
    }

    fn mismatches(
        &self,
        project: &ProjectView,
        environment: EnvironmentState,
    ) -> Result<Vec<LockMismatch>, Unknown> {
        let is_binding = self.binds(environment.place.prefix);
        match self.compare(project, environment) {
            // This could only have given a notice.
            Err(_) if !is_binding => Ok(Vec::new()),
            found => found.map_err(cannot_check),
        }
    }

    fn compare(&self, project: &ProjectView, state: EnvironmentState) -> Result<Vec<LockMismatch>> {
        let EnvironmentState { place, packages, markers, stage, loaded } = state;
        let installed = packages.into_iter().map(|package| Installed::read(package, &place));
        let mut installed: Vec<_> = installed.collect::<Result<_>>()?;
        // Of two with one name, Python finds the first.
        let mut seen = BTreeSet::new();
        installed.retain(|it| seen.insert(normalised(&it.distribution.name)));

        // The environment may have been made in the sandbox, after the files were chosen.
        let has_uv_lock = self.files.len() > 1 && self.files[0].tool == LockTool::Uv;
        let mut locks = Vec::from_iter(&self.files);
        locks
            .retain(|lock| !is_left_over(&lock.path, has_uv_lock, &(place.readable)(place.prefix)));
        let mismatch = |lock: &LockFile, fault, packages, reinstall: &[String]| LockMismatch {
            sync: lock.sync_command(&path::typed_from(project.typed_in, &lock.path), reinstall),
            lock: path::name_from(project.checkout, &lock.path),
            environment: path::name_from(project.checkout, place.prefix),
            packages,
            fault,
            stage,
            is_binding: self.binds(place.prefix),
        };
        let mut found = Vec::new();
        for lock in &locks {
            let (mut lines, mut reinstall) = (Vec::new(), Vec::new());
            for package in &installed {
                if let Some(difference) = lock.difference(package, &markers, &place)? {
                    lines.push(difference.line);
                    if difference.has_locked_version {
                        reinstall.push(package.distribution.name.clone());
                    }
                }
            }
            if !lines.is_empty() {
                found.push(mismatch(lock, LockFault::PythonPackages, lines, &reinstall));
            }
        }

        let (Some(loaded), Some(first)) = (loaded, locks.first()) else { return Ok(found) };
        let own_name = project_name(project.folder);
        let (mut own, mut locked, mut unlocked) = (Vec::new(), Vec::new(), Vec::new());
        for package in &installed {
            let name = normalised(&package.distribution.name);
            let mut is_locked = SEEDS.contains(&&*name);
            for lock in &locks {
                is_locked = is_locked || lock.has(package, &markers)?;
            }
            // A locked archive in the checkout holds someone else's code.
            let is_vendored =
                is_locked && matches!(package.source, Some(PackageSource::Archive(_)));
            if package.is_from_checkout && !is_vendored || Some(name) == own_name {
                own.push(package);
            } else if is_locked {
                locked.push(package);
            } else {
                unlocked.push(package);
            }
        }
        let lines = loaded.unlocked_imports(&locked, &unlocked, &own, &place)?;
        if !lines.is_empty() {
            found.push(mismatch(first, LockFault::Imports, lines, &[]));
        }
        Ok(found)
    }
}

/// The normalised name that the `pyproject.toml` in `folder` gives.
fn project_name(folder: &Path) -> Option<String> {
    let table: toml::Table = files::read_text(&folder.join("pyproject.toml")).ok()?.parse().ok()?;
    let name_in = |table: &toml::Value| Some(normalised(table.get("name")?.as_str()?));
    table.get("project").and_then(name_in).or_else(|| name_in(table.get("tool")?.get("poetry")?))
}
