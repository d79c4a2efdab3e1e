//! The runs of one checkout.
//!
//! ```text
//! ID/evidence/    record, log, report and checksums
//! ID/outputs/N/   what the suite wrote, for `take`
//! ID/scratch/     the sandbox's own folders, while it runs
//! held/ID.N/      an output that still holds files, after the rest of its run has been pruned
//! ```
//!
//! A run looks only at the few folders with an id, so its cost does not grow with what is held.

use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use super::killed::UNSAVED;
use super::outputs::{Output, Sorting};
use super::pruning::{COMPLETE, WROTE};
use super::run_note::{HoldingRules, RunNote, SCHEMA};
use super::written::{self, Scratch};
use common::Result;
use files::{OrCannot, path, privacy, tree};
use model::RunId;
use model::written::WrittenFolders;
use verdict::record::Record;

pub(super) const HELD: &str = "held";

#[derive(Clone)]
pub struct Runs {
    pub folder: PathBuf,
    pub checkout: PathBuf,
}

/// Holds a shared lock, which keeps the run from being pruned.
pub struct RunFolder {
    id: RunId,
    path: PathBuf,
    runs: Runs,
    _lock: File,
}

/// The lock with which commands take turns at a checkout's folder. Its file holds the last number
/// that a run or an output was given.
pub(super) struct Turn(File);

impl Runs {
    /// The runs of `checkout`, which are kept in `folder`. If it was moved, they follow it.
    pub fn of(checkout: &Path, folder: PathBuf) -> Self {
        let runs = Self { folder, checkout: checkout.to_owned() };
        if !runs.folder.exists() {
            runs.follow_move();
        }
        runs
    }

    /// `command` must be redacted.
    pub fn begin(&self, command: Vec<String>, rules: HoldingRules) -> Result<RunFolder> {
        let begin = || -> io::Result<RunFolder> {
            privacy::create(path::parent(&self.folder))?;
            // The sandbox's /tmp is world-writable, and other users have no business in it.
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            // Pruning must not come between making the folder and locking it.
            let turn = self.take_turn()?;
            self.note_origin();
            let number = self.next_number(&turn)?;
            let run = self.new_folder()?;
            RunNote { schema: SCHEMA, number, command, rules }.write(&run.path)?;
            run.note_written(&WrittenFolders::default(), 1)?;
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

    fn new_folder(&self) -> io::Result<RunFolder> {
        let mut time = SystemTime::now();
        loop {
            let id = RunId::at(time);
            time += Duration::from_micros(1);
            // A clock that has been set back can give an id again.
            if self.folder.join(HELD).join(format!("{id}.1")).exists() {
                continue;
            }
            match fs::create_dir(self.folder.join(id.as_str())) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => return made.and_then(|()| self.open(id)),
            }
        }
    }

    pub(super) fn take_turn(&self) -> io::Result<Turn> {
        let mut options = File::options();
        let turn = options.read(true).write(true).create(true).open(self.folder.join(".lock"))?;
        // Some cluster file systems have no locks. Runs still work there, and are never pruned.
        let _ = turn.lock();
        Ok(Turn(turn))
    }

    /// The next place in the order of this checkout's runs and outputs. A clock can be set back,
    /// and differs between the nodes of a cluster, so the order never comes from one.
    pub(super) fn next_number(&self, Turn(file): &Turn) -> io::Result<u64> {
        let mut text = String::new();
        let last = (&*file).read_to_string(&mut text).ok().and_then(|_| text.parse().ok());
        let highest_given = || {
            let of_runs = self.numbered_ids().into_iter().map(|(number, _)| number);
            of_runs.filter(|number| *number < u64::MAX).fold(self.highest_order(), u64::max)
        };
        let number = last.unwrap_or_else(highest_given).saturating_add(1);
        file.write_all_at(format!("{number:020}").as_bytes(), 0)?;
        Ok(number)
    }

    /// Oldest first. A run of a later format comes last.
    fn numbered_ids(&self) -> Vec<(u64, RunId)> {
        let mut all = Vec::new();
        for folder in tree::children_if_any(&self.folder) {
            let id = RunId::new(path::name(&folder));
            if id.started().is_some() && folder.is_dir() {
                all.push((RunNote::read(&folder).map_or(u64::MAX, |note| note.number), id));
            }
        }
        all.sort();
        all
    }

    /// Oldest first.
    pub(super) fn ids(&self) -> Vec<RunId> {
        self.numbered_ids().into_iter().map(|(_, id)| id).collect()
    }

    fn open(&self, id: RunId) -> io::Result<RunFolder> {
        let path = self.folder.join(id.as_str());
        Ok(RunFolder { _lock: RunFolder::lock(&path)?, id, path, runs: self.clone() })
    }

    /// The runs that have ended, newest first.
    pub fn finished(&self) -> Vec<RunFolder> {
        let runs = self.ids().into_iter().rev().filter_map(|id| self.open(id).ok());
        runs.filter(|run| run.evidence().join(super::bundle::RECORD).exists()).collect()
    }
}

pub(super) fn lock_file(run: &Path) -> io::Result<File> {
    files::open_lock(&run.join("lock"))
}

impl RunFolder {
    pub(super) fn lock(run: &Path) -> io::Result<File> {
        let lock = lock_file(run)?;
        let _ = lock.lock_shared();
        Ok(lock)
    }

    pub fn id(&self) -> &RunId {
        &self.id
    }

    pub fn started(&self) -> SystemTime {
        self.id.started().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// When it began by the disk's own clock, to be compared with the times of files.
    pub fn started_on_disk(&self) -> SystemTime {
        RunNote::written_at(&self.path).unwrap_or_else(|| self.started())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn evidence(&self) -> PathBuf {
        self.path.join("evidence")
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

    /// Notes which golden artifacts the suite has. While this note is there, the run's files may
    /// hold the only copy of a training, and the run is never pruned.
    pub fn note_unsaved(&self, note: &[u8]) -> io::Result<()> {
        files::write_atomically(&self.path.join(UNSAVED), note)
    }

    pub fn mark_as_saved(&self) -> io::Result<()> {
        tree::remove(&self.path.join(UNSAVED))
    }

    /// Oldest first.
    pub fn outputs(&self) -> Vec<Output> {
        Output::all_in_run(&self.id, &self.path)
    }

    /// Notes the folders that take the suite's writes, and the number of the output that they
    /// become.
    pub fn note_written(&self, folders: &WrittenFolders, output: u32) -> io::Result<()> {
        written::note(&self.path, folders, output)
    }

    /// What [`Self::note_written`] noted last.
    pub fn written(&self) -> io::Result<Scratch> {
        Scratch::of(&self.id, &self.path)
    }

    /// Sorts the files that have just been moved into `output`.
    pub fn sort(&self, output: &Output, sorting: Sorting) -> io::Result<()> {
        self.runs.sort(&self.path, output, sorting)
    }

    /// Keeps this run around while runs that wrote nothing come and go.
    pub fn mark_as_writer(&self) -> Result<()> {
        File::create(self.path.join(WROTE)).map(drop).cannot_at("write in", &self.path)
    }
}
