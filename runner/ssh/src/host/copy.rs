//! One of the host's copies of a client's checkout.
//!
//! ```text
//! checkouts/ID-N/
//!   tree/NAME/     the work tree, with a repository of its own
//!   inbox/         the lists that describe it, and files that are on their way
//!   placed.json    the paths that sealrun has put there besides the commit's
//!   strays/        what anyone else has put there
//!   claim          the id of the job for which it was last opened
//!   job/           that job, from its start until its results have gone home
//! ```

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::job::JobFolder;
use crate::messages::{CopyState, JobAddress};
use crate::transfer::Inbox;
use crate::wire::RawText;
use checkout::{Checkout, Repository, RepositoryCopy};
use common::{Error, Result};
use files::state::Locations;
use files::{OrCannot, path, privacy};
use project::Context;

pub struct CheckoutCopy {
    pub folder: PathBuf,
    pub job_id: String,
    pub job: JobFolder,
    pub inbox: Inbox,
    pub context: Context,
}

fn invalid(name: &RawText) -> Error {
    Error::host(format!("the client sent the path {}, which is not valid", path::text(&name.0)))
}

/// Where `name` lies below `folder`. An empty name is that folder.
pub fn below(folder: &Path, name: &RawText) -> Result<PathBuf> {
    match name.downward_path() {
        Some(name) if name.is_relative() => Ok(folder.join(name)),
        _ if name.0.is_empty() => Ok(folder.to_owned()),
        _ => Err(invalid(name)),
    }
}

impl CheckoutCopy {
    pub fn at(address: &JobAddress) -> Result<Self> {
        let locations = Locations::find()?;
        let all = locations.replaced.with_file_name("checkouts");
        privacy::create(&all).cannot_at("create", &all)?;
        let name = RawText::new(format!("{}-{}", address.checkout_id, address.copy));
        let folder = below(&path::resolve(&all).real, &name)?;
        let root = below(&folder.join("tree"), &address.folder_name)?;
        fs::create_dir_all(&root).cannot_at("create", &root)?;
        let repository = Some(Repository::at(&root));
        let checkout = Checkout { cwd: root.clone(), root: root.clone(), repository };
        Ok(Self {
            job_id: address.job.clone(),
            job: JobFolder(folder.join("job")),
            inbox: Inbox(folder.join("inbox")),
            context: Context { checkout, config: None, project: root, locations },
            folder,
        })
    }

    pub fn root(&self) -> &Path {
        &self.context.checkout.root
    }

    /// A server whose connection was cut may still be at work. The lock is never held while waiting
    /// for the client.
    pub fn lock(&self) -> Result<File> {
        let lock =
            files::open_lock(&self.folder.join("lock")).cannot_at("write in", &self.folder)?;
        // Some cluster file systems have no locks.
        let _ = lock.lock();
        Ok(lock)
    }

    pub fn open(&self, repositories: &[RawText]) -> Result<CopyState> {
        let _lock = self.lock()?;
        match self.job.note()? {
            Some(note) if note.id == self.job_id => return Ok(CopyState::HasThisJob),
            Some(_) => return Ok(CopyState::HasAnotherJob),
            None => {}
        }
        files::write_atomically(&self.folder.join("claim"), self.job_id.as_bytes())
            .cannot_at("write in", &self.folder)?;
        let received = |name| Ok(RepositoryCopy::at(&below(self.root(), name)?).received());
        repositories.iter().map(received).collect::<Result<_>>().map(CopyState::Free)
    }

    /// Fails unless this copy may be changed for our job. The caller has the lock.
    pub fn require_claim(&self) -> Result<()> {
        let claim = fs::read(self.folder.join("claim")).unwrap_or_default();
        if claim == self.job_id.as_bytes() && self.job.note()?.is_none() {
            return Ok(());
        }
        Err(Error::host("another command has taken this copy of the checkout").cure("try again"))
    }
}
