//! Holds Python environments against the project's lock files.

use std::path::PathBuf;

use super::Invocation;
use checkout::Audit;
use files::path;
use model::Distribution;
use model::config::Lock;
use model::facts::{LockMismatch, Unknown};
use tools::toolchains::python::lock::{LockFile, USUAL};
use tools::toolchains::python::{self, Installation};

#[derive(Default)]
pub struct Locks {
    files: Vec<LockFile>,
    /// The real paths of the environments that must agree. None where every environment must.
    binding: Option<Vec<PathBuf>>,
}

impl Locks {
    /// Reads the file that `python.lock` names, or else the nearest committed lock files.
    pub fn read(invocation: &Invocation, audit: Option<&Audit>) -> Result<Self, Unknown> {
        let project = &invocation.context.project;
        let (files, binding) = match (&invocation.settings.lock, audit) {
            _ if !invocation.policy.requires_unmodified_packages => return Ok(Self::default()),
            (Lock::Usual(false), _) | (_, None) => return Ok(Self::default()),
            (Lock::File(name), _) => (vec![path::locate(&project.join(name))], None),
            (Lock::Usual(true), Some(audit)) => {
                // A workspace has one lock file and one environment, above its members.
                let folders = Vec::from_iter(path::upward(&invocation.cwd, invocation.root()));
                let mut committed = folders.iter().map(|folder| {
                    let usual = USUAL.iter().map(|(name, _)| folder.join(name));
                    usual.filter(|file| audit.committed.contains(file)).collect::<Vec<_>>()
                });
                let mut files = committed.find(|files| !files.is_empty()).unwrap_or_default();
                let own =
                    files.first().map(|file| path::resolve(&file.with_file_name(".venv")).real);
                // A project that has moved to uv may still have its old tool's file.
                if own.as_deref().is_some_and(python::was_made_by_uv)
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

    /// What can be told before the run, where the command starts `python` itself. A wrapper such as
    /// `uv run` or tox may install packages or choose another environment first.
    pub fn foreseen_mismatches(
        &self,
        invocation: &Invocation,
        python: &Installation,
    ) -> Vec<LockMismatch> {
        if self.files.is_empty() || !self.binds(python) {
            return Vec::new();
        }
        // A folder that cannot be listed is looked at again after the run.
        let packages =
            python.all_sites().flat_map(|site| python::packages(site).unwrap_or_default());
        let installed: Vec<_> = packages.map(|package| package.distribution()).collect();
        self.mismatches(invocation, [(python, &installed[..])].into_iter())
    }

    pub fn mismatches<'a>(
        &self,
        Invocation { context, .. }: &Invocation,
        environments: impl Iterator<Item = (&'a Installation, &'a [Distribution])>,
    ) -> Vec<LockMismatch> {
        let mut found = Vec::new();
        for (python, installed) in environments {
            for lock in &self.files {
                let (packages, name) = (lock.mismatches(installed), context.name(&lock.path));
                found.extend((!packages.is_empty()).then(|| LockMismatch {
                    sync: lock.sync_command(&context.as_typed(name.as_ref())),
                    lock: name,
                    environment: context.name(&python.prefix),
                    packages,
                    is_binding: self.binds(python),
                }));
            }
        }
        found
    }
}
