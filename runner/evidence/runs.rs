//! The last few runs of one checkout.
//!
//! ```text
//! ID/evidence/   record, log, report and checksums
//! ID/files/      what the run wrote in the checkout, for `take`
//! ID/scratch/    the sandbox's own folders, while it runs
//! ```

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::digest;
use crate::error::{Context, Result};
use crate::files::{path, tree};
use crate::record::Record;

/// A checkout keeps this many of its latest runs, and as many of the latest that wrote files.
const KEPT: usize = 5;
/// Marks a run that wrote more than caches.
const WROTE: &str = "wrote-files";
/// Marks a complete run, with what it is evidence of. The latest of each kind is kept for `gate`.
const COMPLETE: &str = "complete";

pub struct Runs {
    folder: PathBuf,
}

/// Holds a shared lock, which keeps the run from being pruned.
pub struct RunFolder {
    path: PathBuf,
    _lock: File,
}

impl Runs {
    pub fn of(checkout: &Path, all_runs: &Path) -> Self {
        let hash = digest::sha256_bytes(checkout.as_os_str().as_encoded_bytes());
        let name: String =
            path::name(checkout).chars().filter(char::is_ascii_alphanumeric).take(40).collect();
        Self { folder: all_runs.join(format!("{name}-{}", digest::short(&hash))) }
    }

    pub fn begin(&self) -> Result<RunFolder> {
        let begin = || -> io::Result<RunFolder> {
            // The sandbox's /tmp is world-writable, and other users have no business in it.
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            // Pruning must not come between making the folder and locking it.
            let _turn = self.take_turn()?;
            let run = loop {
                let folder = self.folder.join(id_at(SystemTime::now()));
                match fs::create_dir(&folder) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                    made => break made.and_then(|()| RunFolder::open(folder))?,
                }
            };
            [run.evidence(), run.scratch()].iter().try_for_each(fs::create_dir)?;
            Ok(run)
        };
        begin().cannot_at("make a folder for the run in", &self.folder).map_err(|error| match error
            .cure
        {
            Some(_) => error,
            None => error.cure("point SEALRUN_HOME at a folder that you can write to"),
        })
    }

    fn take_turn(&self) -> io::Result<File> {
        let turn = File::create(self.folder.join(".lock"))?;
        // Some cluster file systems have no locks. Runs still work there, and are never pruned.
        let _ = turn.lock();
        Ok(turn)
    }

    /// Oldest first.
    fn ids(&self) -> Vec<String> {
        let folders =
            tree::children_if_any(&self.folder).into_iter().filter(|folder| folder.is_dir());
        folders
            .map(|folder| path::name(&folder).to_owned())
            .filter(|id| started(id).is_some())
            .collect()
    }

    /// The runs that have ended, newest first.
    pub fn finished(&self) -> Vec<RunFolder> {
        let runs = self
            .ids()
            .into_iter()
            .rev()
            .filter_map(|id| RunFolder::open(self.folder.join(id)).ok());
        runs.filter(|run| run.evidence().join(super::bundle::RECORD).exists()).collect()
    }

    /// Removes old runs. One that cannot be removed now is tried again after the next run.
    pub fn prune(&self) {
        let mut old = Vec::new();
        if let Ok(_turn) = self.take_turn() {
            let (mut writers, mut kinds) = (0, std::collections::BTreeSet::new());
            for (age, id) in self.ids().iter().rev().enumerate() {
                let folder = self.folder.join(id);
                let wrote = folder.join(WROTE).exists();
                writers += usize::from(wrote);
                let is_latest =
                    fs::read(folder.join(COMPLETE)).is_ok_and(|kind| kinds.insert(kind));
                if age >= KEPT && !(wrote && writers <= KEPT) && !is_latest {
                    let lock = lock_file(&folder).ok().filter(|lock| lock.try_lock().is_ok());
                    old.extend(lock.map(|lock| (folder, lock)));
                }
            }
        }
        for (folder, _lock) in old {
            let _ = tree::remove(&folder);
        }
    }
}

fn lock_file(run: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(run.join("lock"))
}

/// `20260131-235959-123456`, in UTC, so that ids sort by time.
fn id_at(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time)
        .to_string()
        .replace(['-', ':', 'Z'], "")
        .replace(['T', '.'], "-")
}

fn started(id: &str) -> Option<SystemTime> {
    let part = |from, to| id.get(from..to);
    let (date, time) =
        ([part(0, 4)?, part(4, 6)?, part(6, 8)?], [part(9, 11)?, part(11, 13)?, part(13, 15)?]);
    humantime::parse_rfc3339(&format!("{}T{}.{}Z", date.join("-"), time.join(":"), id.get(16..)?))
        .ok()
}

impl RunFolder {
    fn open(path: PathBuf) -> io::Result<Self> {
        let lock = lock_file(&path)?;
        let _ = lock.lock_shared();
        Ok(Self { path, _lock: lock })
    }

    pub fn id(&self) -> &str {
        path::name(&self.path)
    }

    pub fn started(&self) -> SystemTime {
        started(self.id()).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn evidence(&self) -> PathBuf {
        self.path.join("evidence")
    }

    pub fn files(&self) -> PathBuf {
        self.path.join("files")
    }

    pub fn scratch(&self) -> PathBuf {
        self.path.join("scratch")
    }

    pub fn mark_as_complete(&self, record: &Record) -> io::Result<()> {
        let terms = record
            .terms
            .as_ref()
            .filter(|terms| terms.departures.is_empty() && record.shard.is_none());
        let kind = terms.map(|terms| format!("{}\0{}", terms.project, record.profile));
        kind.map_or(Ok(()), |kind| fs::write(self.path.join(COMPLETE), kind))
    }

    /// Keeps this run around while runs that wrote nothing come and go.
    pub fn mark_as_writer(&self) -> Result<()> {
        File::create(self.path.join(WROTE)).map(drop).cannot_at("write in", &self.path)
    }
}
