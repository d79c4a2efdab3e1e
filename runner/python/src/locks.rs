//! Holds Python environments against the project's lock files.

use std::path::{Path, PathBuf};

use crate::layout::{self, Installation};
use crate::lock_file::{LockFile, USUAL};
use crate::packages::packages;
use files::path;
use model::Distribution;
use model::config::Lock;
use model::facts::Unknown;
use model::locks::LockMismatch;
use tools::language::ProjectView;

#[derive(Default)]
pub struct Locks {
    files: Vec<LockFile>,
    /// The real paths of the environments that must agree. None where every environment must.
    binding: Option<Vec<PathBuf>>,
}

impl Locks {
    /// Reads the file that `python.lock` names, or else the nearest committed lock files.
    pub fn read(
        project: &ProjectView,
        is_committed: &dyn Fn(&Path) -> bool,
    ) -> Result<Self, Unknown> {
        let (files, binding) = match &project.settings.lock {
            _ if !project.policy.requires_unmodified_packages => return Ok(Self::default()),
            Lock::Usual(false) => return Ok(Self::default()),
            Lock::File(name) => (vec![path::locate(&project.folder.join(name))], None),
            Lock::Usual(true) => {
                // A workspace has one lock file and one environment, above its members.
                let folders = Vec::from_iter(path::upward(project.cwd, project.checkout));
                let mut committed = folders.iter().map(|folder| {
                    let usual = USUAL.iter().map(|(name, _)| folder.join(name));
                    usual.filter(|file| is_committed(file)).collect::<Vec<_>>()
                });
                let mut files = committed.find(|files| !files.is_empty()).unwrap_or_default();
                let own =
                    files.first().map(|file| path::resolve(&file.with_file_name(".venv")).real);
                // A project that has moved to uv may still have its old tool's file.
                if own.as_deref().is_some_and(layout::was_made_by_uv)
                    && files.first().is_some_and(|file| file.ends_with("uv.lock"))
                {
                    files.truncate(1);
                }
                (files, Some(Vec::from_iter(own)))
            }
        };
        let files = files.iter().map(|file| LockFile::read(file)).collect::<Result<_, _>>();
        files.map(|files| Self { files, binding }).map_err(|error| Unknown {
            reason: format!("cannot hold the environment against its lock file: {error}"),
            cure: error
                .cure
                .or(Some("mend it, or set `python.lock = false` in sealrun.toml".into())),
        })
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().flat_map(|lock| &lock.files)
    }

    fn binds(&self, python: &Installation) -> bool {
        self.binding.as_ref().is_none_or(|own| own.contains(&python.prefix))
    }

    /// What can be told before the run, where the command starts `python` itself.
    pub fn foreseen_mismatches(
        &self,
        project: &ProjectView,
        python: &Installation,
    ) -> Vec<LockMismatch> {
        if self.files.is_empty() || !self.binds(python) {
            return Vec::new();
        }
        // A folder that cannot be listed is looked at again after the run.
        let packages = python.all_sites().flat_map(|site| packages(site).unwrap_or_default());
        self.mismatches(
            project,
            python,
            &Vec::from_iter(packages.map(|package| package.distribution())),
        )
    }

    pub fn mismatches(
        &self,
        project: &ProjectView,
        python: &Installation,
        installed: &[Distribution],
    ) -> Vec<LockMismatch> {
        let mut found = Vec::new();
        for lock in &self.files {
            let packages = lock.mismatches(installed);
            if !packages.is_empty() {
                found.push(LockMismatch {
                    sync: lock.sync_command(&path::typed_from(project.typed_in, &lock.path)),
                    lock: path::name_from(project.checkout, &lock.path),
                    environment: path::name_from(project.checkout, &python.prefix),
                    packages,
                    is_binding: self.binds(python),
                });
            }
        }
        found
    }
}
