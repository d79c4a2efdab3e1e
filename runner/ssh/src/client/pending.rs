//! The client's notes of the jobs whose results have not come home. They lie among the checkout's runs.
//!
//! ```text
//! ssh/id                   what tells this checkout's copies on a host from others'
//! ssh/jobs/ID/note.json    where the job is, and what its results are held against
//! ssh/jobs/ID/lock         held by the client that is attached
//! ssh/jobs/ID/inbox/       the files that are on their way home
//! ```

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::expected::ExpectedRun;
use crate::messages::{JobAddress, JobEnding};
use crate::notes;
use crate::wire::RawText;
use common::{Result, Sha256};
use files::{OrCannot, privacy, tree};
use model::RunId;
use project::Context;

#[derive(Clone, Serialize, Deserialize)]
pub struct PendingNote {
    pub schema: u32,
    pub host: String,
    pub address: JobAddress,
    pub stage: JobStage,
    /// A digest of all that was asked for and sent. None once the job has been told to stop.
    pub fingerprint: Option<Sha256>,
    /// When the work tree was read, by the clock of the disk that holds the runs.
    pub began: SystemTime,
    pub expected: ExpectedRun,
    /// Whether the host is to keep the files that the runs wrote. It never becomes false again, because a
    /// run that has come home without its files does not get them later.
    pub leaves_files: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum JobStage {
    /// The host has not been told to start it.
    Sending,
    /// It has been told, and its answer has not come.
    Starting,
    Started,
    /// Its results are safe here, and the host may still have its copy.
    Home(ArrivedResults),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ArrivedResults {
    pub ending: JobEnding,
    pub runs: Vec<RunId>,
    pub notices: Vec<String>,
}

pub struct PendingJob {
    pub folder: PathBuf,
    pub note: PendingNote,
    /// None while another client is attached.
    lock: Option<File>,
}

fn random_id() -> String {
    format!("{:012x}", fastrand::u64(..1 << 48))
}

fn all_jobs(context: &Context) -> PathBuf {
    context.runs().folder.join("ssh/jobs")
}

/// It is made on first use.
fn checkout_id(context: &Context) -> Result<String> {
    let file = context.runs().folder.join("ssh/id");
    if let Some(id) = notes::read(&file)? {
        return Ok(id);
    }
    let id = random_id();
    notes::write(&file, &id).map(|()| id)
}

fn try_lock(folder: &Path) -> Result<Option<File>> {
    let lock = files::open_lock(&folder.join("lock")).cannot_at("write in", folder)?;
    // Where there are no locks, two clients can attach to one job, and both get its results.
    Ok(if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) { None } else { Some(lock) })
}

/// This checkout's jobs. While it lives, no other client lists them or adds one.
pub struct PendingJobs {
    /// Oldest first.
    pub jobs: Vec<PendingJob>,
    _lock: File,
}

impl PendingJobs {
    pub fn exist(context: &Context) -> bool {
        !tree::children_if_any(&all_jobs(context)).is_empty()
    }

    pub fn of(context: &Context) -> Result<Self> {
        let folder = all_jobs(context);
        privacy::create(&context.runs().folder)
            .and_then(|()| fs::create_dir_all(&folder))
            .cannot_at("create", &folder)?;
        let lock =
            files::open_lock(&folder.with_file_name("lock")).cannot_at("write in", &folder)?;
        let _ = lock.lock();
        let mut jobs = Vec::new();
        for folder in tree::children(&folder).cannot_at("list", &folder)? {
            let note: Option<PendingNote> = notes::read_versioned(&folder.join("note.json"))?;
            // The client of a job that is complete removes its folder at any moment.
            let Ok(lock) = try_lock(&folder) else { continue };
            match note {
                Some(note) if lock.is_none() || !matches!(note.stage, JobStage::Sending) => {
                    jobs.push(PendingJob { folder, note, lock });
                }
                // Nothing was started. What cannot be removed now is tried again next time.
                _ if lock.is_some() => drop(tree::remove(&folder)),
                _ => {}
            }
        }
        jobs.sort_by_key(|job| job.note.began);
        Ok(Self { jobs, _lock: lock })
    }

    pub fn add(
        &self,
        context: &Context,
        host: &str,
        fingerprint: Sha256,
        began: SystemTime,
        expected: ExpectedRun,
    ) -> Result<PendingJob> {
        // Two names may mean one host, which itself knows only of the jobs that have started.
        let may_be_there = |job: &&PendingJob| {
            job.note.host == host
                || matches!(job.note.stage, JobStage::Sending | JobStage::Starting)
        };
        let taken =
            Vec::from_iter(self.jobs.iter().filter(may_be_there).map(|it| it.note.address.copy));
        let address = JobAddress {
            checkout_id: checkout_id(context)?,
            folder_name: RawText::new(context.checkout.root.file_name().unwrap_or("root".as_ref())),
            copy: (1..).find(|copy| !taken.contains(copy)).unwrap_or(1),
            job: random_id(),
        };
        let folder = all_jobs(context).join(&address.job);
        fs::create_dir(&folder).cannot_at("create", &folder)?;
        let note = PendingNote {
            schema: notes::SCHEMA,
            host: host.to_owned(),
            address,
            stage: JobStage::Sending,
            fingerprint: Some(fingerprint),
            began,
            expected,
            leaves_files: false,
        };
        let job = PendingJob { lock: try_lock(&folder)?, folder, note };
        job.save().map(|()| job)
    }
}

impl PendingJob {
    pub fn id(&self) -> &str {
        &self.note.address.job
    }

    pub fn has_a_client(&self) -> bool {
        self.lock.is_none()
    }

    /// It is all that leads back to the job, so it must survive a power cut.
    pub fn save(&self) -> Result<()> {
        let file = self.folder.join("note.json");
        let json = serde_json::to_vec(&self.note).cannot_at("write", &file)?;
        files::write_durably(&file, &json).cannot_at("write", &file)
    }

    pub fn reach(&mut self, stage: JobStage) -> Result<()> {
        self.note.stage = stage;
        self.save()
    }

    pub fn forget(self) -> Result<()> {
        fs::remove_file(self.folder.join("note.json")).cannot_at("remove", &self.folder)?;
        // What is left goes when the jobs are next listed.
        let _ = tree::remove(&self.folder);
        Ok(())
    }
}
