//! A job's folder, through which its processes talk. They may be on different nodes of a cluster, so they
//! use only plain files, and look at them every few milliseconds.
//!
//! ```text
//! job.json        what to run; the job exists once this does
//! lock            shared by the supervisor and the tasks
//! heartbeat       a number that the supervisor raises, for nodes on which that lock does not show
//! start-N         the script that a launcher is given
//! launcher.log    what the launchers printed
//! launched.json   their exit statuses, once they have all ended
//! signals         a byte for each signal that the client has passed on
//! input-wanted    the number of the next piece of standard input, which arrives as `input-N`
//! tasks/N/        a task's `stdout`, `stderr` and `evidence`, and at its end its `status`
//! ```

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::messages::{JobDescription, JobEnding};
use crate::notes;
use crate::wire::RawText;
use common::{Error, Result, status};
use files::{OrCannot, path, tree};
use model::RunId;

/// Carries the client's variables to the tasks, so that they are never in a file or on a command line.
pub const VARIABLES: &str = "SEALRUN_JOB_VARIABLES";
/// How often the files are looked at.
pub const TICK: Duration = Duration::from_millis(20);
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// After this long without a heartbeat, a job on another node is taken to be dead.
const SILENCE: Duration = Duration::from_secs(180);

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
    /// The machine that the supervisor is on.
    pub node: Vec<u8>,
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

    pub fn required_note(&self) -> Result<JobNote> {
        self.note()?.ok_or_else(|| {
            Error::host(format!("there is no job in {}", self.0.display())).cure(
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
        let status_of = |task: &PathBuf| self.read(&format!("tasks/{}/status", path::name(task)));
        let statuses: Vec<Option<u8>> =
            self.tasks().iter().map(status_of).collect::<Result<_>>()?;
        let launched: Option<Vec<u8>> = self.read("launched.json")?;
        let failure = launched.iter().flatten().find(|status| **status != 0);
        let have_started = statuses.len() >= note.description.commands.len();
        if have_started && statuses.iter().all(Option::is_some) {
            let first = statuses.iter().flatten().find(|status| **status != 0);
            return Ok(JobEnding::Exited(*first.unwrap_or(&0)));
        }
        if !have_started && let Some(signal) = self.signals().first() {
            return Ok(JobEnding::Exited(status::of_signal((*signal).into())));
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

/// Tells when a job is over.
pub struct JobWatch<'a> {
    job: &'a JobFolder,
    is_on_this_node: bool,
    last_heartbeat: (Option<u64>, Instant),
}

impl<'a> JobWatch<'a> {
    pub fn new(job: &'a JobFolder, note: &JobNote) -> Self {
        let is_on_this_node = note.node == files::host_id();
        Self { job, is_on_this_node, last_heartbeat: (None, Instant::now()) }
    }

    pub fn is_over(&mut self) -> Result<bool> {
        let lock = files::open_lock(&self.job.file("lock")).cannot_at("read", &self.job.0)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(false),
            Ok(()) if self.is_on_this_node => return Ok(true),
            _ => {}
        }
        let heartbeat = self.job.read("heartbeat")?;
        if heartbeat != self.last_heartbeat.0 {
            self.last_heartbeat = (heartbeat, Instant::now());
        }
        Ok(self.job.file("launched.json").exists() || self.last_heartbeat.1.elapsed() > SILENCE)
    }
}
