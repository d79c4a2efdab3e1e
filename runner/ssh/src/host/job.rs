//! A job's folder, through which its processes talk. They may be on different nodes of a cluster, so they
//! use only plain files, and look at them every few milliseconds.
//!
//! ```text
//! job.json        what to run; the job exists once this does
//! lock            shared by the supervisor and the tasks
//! start-N         the script that a launcher is given
//! launcher.log    what the launchers printed
//! signals         a byte for each signal that the client has passed on
//! input-wanted    the number of the next piece of standard input, which arrives as `input-N`
//! heartbeat       rewritten by the supervisor, for the nodes on which its lock does not show
//! ended.json      the launchers' exit statuses, once they have all ended
//! tasks/N/        a task's own `heartbeat` and `ended.json`, its `stdout`, `stderr` and `evidence`
//! ```

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::messages::{JobDescription, JobEnding};
use crate::notes;
use crate::wire::RawText;
use common::{Error, Result, status};
use files::{OrCannot, tree};
use model::RunId;

/// Carries the client's variables to the tasks, so that they are never in a file or on a command line.
pub const VARIABLES: &str = "SEALRUN_JOB_VARIABLES";
/// How often the files are looked at.
pub const TICK: Duration = Duration::from_millis(20);
const HEARTBEAT: Duration = Duration::from_secs(2);
/// After this long without a heartbeat, a process on another node is taken to be dead. NFS can hide a
/// change for a minute.
const SILENCE: Duration = Duration::from_secs(120);
pub const ENDED: &str = "ended.json";

#[derive(Serialize, Deserialize)]
pub struct JobNote {
    pub schema: u32,
    pub id: String,
    pub description: JobDescription,
    pub checkout: RawText,
    /// Where the server will look for the job's runs.
    pub runs: RawText,
    /// The runs that this copy of the checkout had before.
    pub earlier_runs: Vec<RunId>,
}

impl JobNote {
    /// A path into the client's checkout means the same place in the copy.
    pub fn relocated(&self, text: &RawText) -> RawText {
        text.relocated(self.description.client_root.path(), self.checkout.path())
    }
}

#[derive(Clone)]
pub struct JobFolder(pub PathBuf);

impl JobFolder {
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        notes::write(&self.file(name), value)
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        notes::read(&self.file(name))
    }

    pub fn note(&self) -> Result<Option<JobNote>> {
        notes::read_versioned(&self.file("job.json"))
    }

    /// A later job has the same folder, so a task that has waited in a queue must name its own.
    pub fn note_of(&self, id: &str) -> Result<JobNote> {
        self.note()?.filter(|note| note.id == id).ok_or_else(|| {
            Error::host(format!("there is no job {id} in {}", self.0.display())).cure(
                "the launcher must wait for its job, as `srun` and `sbatch --wait` do, and start it \
                 on a node that has the same home folder",
            )
        })
    }

    /// The job is going on for as long as anyone has this.
    pub fn share_lock(&self) -> Result<File> {
        let lock = files::open_lock(&self.file("lock")).cannot_at("write in", &self.0)?;
        // Where the file system has no locks, the heartbeat stands in.
        let _ = lock.lock_shared();
        Ok(lock)
    }

    pub fn add_signal(&self, signal: u8) -> Result<()> {
        let file = File::options().append(true).create(true).open(self.file("signals"));
        file.and_then(|mut file| file.write_all(&[signal])).cannot_at("write in", &self.0)
    }

    pub fn signals(&self) -> Vec<u8> {
        fs::read(self.file("signals")).unwrap_or_default()
    }

    pub fn tasks(&self) -> Vec<PathBuf> {
        tree::children_if_any(&self.file("tasks"))
    }

    /// One launcher may start several tasks, as Slurm does for an array.
    pub fn new_task(&self) -> io::Result<PathBuf> {
        let mut number = 1;
        loop {
            let folder = self.file("tasks").join(number.to_string());
            match fs::create_dir(&folder) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
                created => return created.map(|()| folder),
            }
        }
    }

    /// How a job that is over has ended.
    pub fn ending(&self, note: &JobNote) -> Result<JobEnding> {
        // A task whose sealrun was killed notes `null`.
        let status_of = |task: &PathBuf| Ok(notes::read(&task.join(ENDED))?.flatten());
        let statuses: Vec<Option<u8>> =
            self.tasks().iter().map(status_of).collect::<Result<_>>()?;
        let launched: Option<Vec<u8>> = self.read(ENDED)?;
        let failure = launched.iter().flatten().find(|status| **status != 0);
        let have_started = statuses.len() >= note.description.commands.len();
        if have_started && statuses.iter().all(Option::is_some) {
            let first = statuses.iter().flatten().find(|status| **status != 0);
            return Ok(JobEnding::Exited(*first.unwrap_or(&0)));
        }
        if !have_started && let Some(signal) = self.signals().first() {
            return Ok(JobEnding::Exited(status::of_signal((*signal).into())));
        }
        if files::disk::is_nearly_full(&self.0) {
            return Ok(JobEnding::Broken(format!("the disk of {} is full", self.0.display())));
        }
        Ok(JobEnding::Broken(match (&launched, failure) {
            (None, _) => "the job was killed, or the machine was restarted".into(),
            (_, Some(status)) if have_started => format!("the job was killed (status {status})"),
            (_, Some(status)) => {
                format!("the launcher ended with status {status}, and did not start sealrun")
            }
            (_, None) => {
                "the launcher did not wait for sealrun, as `srun` and `sbatch --wait` do".into()
            }
        }))
    }
}

/// Shows that the supervisor or a task is alive, for as long as this process is.
pub fn start_heartbeat(folder: &Path) -> Result<()> {
    let (file, node) = (folder.join("heartbeat"), files::host_id());
    notes::write(&file, &(&node, 0))?;
    std::thread::spawn(move || {
        for count in 1_u64.. {
            std::thread::sleep(HEARTBEAT);
            // A full disk must not end the job.
            let _ = notes::write(&file, &(&node, count));
        }
    });
    Ok(())
}

/// Tells when a job is over.
pub struct JobWatch<'a> {
    job: &'a JobFolder,
    /// What the heartbeats of the processes that may be alive last said, and since when.
    heartbeats: (Vec<u64>, Instant),
}

impl<'a> JobWatch<'a> {
    pub fn new(job: &'a JobFolder) -> Self {
        Self { job, heartbeats: (Vec::new(), Instant::now()) }
    }

    pub fn is_over(&mut self) -> Result<bool> {
        let lock = files::open_lock(&self.job.file("lock")).cannot_at("read", &self.job.0)?;
        let has_locks = match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(false),
            locked => locked.is_ok(),
        };
        drop(lock);
        let mut heartbeats = Vec::new();
        for folder in [self.job.0.clone()].into_iter().chain(self.job.tasks()) {
            let (node, count): (Vec<u8>, u64) =
                notes::read(&folder.join("heartbeat"))?.unwrap_or_else(|| (files::host_id(), 0));
            // A lock that is free shows only that the processes of this node have gone.
            let has_gone = has_locks && node == files::host_id();
            if !has_gone && !folder.join(ENDED).exists() {
                heartbeats.push(count);
            }
        }
        if heartbeats != self.heartbeats.0 {
            self.heartbeats = (heartbeats, Instant::now());
        }
        Ok(self.heartbeats.0.is_empty() || self.heartbeats.1.elapsed() > SILENCE)
    }
}
