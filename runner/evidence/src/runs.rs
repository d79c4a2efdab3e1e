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
use super::locks::FolderLock;
use super::outputs::{Output, Sorting};
use super::pruning::{COMPLETE, WROTE};
use super::run_note::{HoldingRules, RunNote, SCHEMA};
use super::written::Scratch;
use super::{locks, written};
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

/// A run's folder is named by its id.
pub(super) fn id_of(run: &Path) -> RunId {
    RunId::new(path::name(run))
}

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
            let lock = locks::lock_folder(&self.folder)?;
            self.note_origin();
            let number = self.next_number(&lock)?;
            let run = self.new_folder()?;
            RunNote { schema: SCHEMA, number, command, rules }.write(&run.path)?;
            run.note_written(&WrittenFolders::default(), 1)?;
            fs::create_dir(run.evidence())?;
            fs::create_dir(run.scratch())?;
            Ok(run)
        };
        begin().cannot_at("make a folder for the run in", &self.folder).map_err(|mut error| {
            error.cure.get_or_insert("point SEALRUN_HOME at a folder that you can write to".into());
            error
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
            let folder = self.folder.join(id.as_str());
            match fs::create_dir(&folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => return created.and_then(|()| self.open(folder)),
            }
        }
    }

    /// The next place in the order of this checkout's runs and outputs. A clock can be set back,
    /// and differs between the nodes of a cluster, so the order never comes from one.
    pub(super) fn next_number(&self, FolderLock(file): &FolderLock) -> io::Result<u64> {
        let mut text = String::new();
        let last = (&*file).read_to_string(&mut text).ok().and_then(|_| text.parse().ok());
        let highest_given = || {
            let of_runs = self.numbered_folders().into_iter().flatten().map(|(number, _)| number);
            of_runs.filter(|number| *number < u64::MAX).fold(self.highest_order(), u64::max)
        };
        let number = last.unwrap_or_else(highest_given).saturating_add(1);
        file.write_all_at(format!("{number:020}").as_bytes(), 0)?;
        Ok(number)
    }

    /// Oldest first. A run of a later format comes last.
    fn numbered_folders(&self) -> io::Result<Vec<(u64, PathBuf)>> {
        let mut all = Vec::new();
        for folder in tree::children_if_present(&self.folder)? {
            if id_of(&folder).started().is_some()
                && tree::if_present(fs::metadata(&folder))?.is_some_and(|found| found.is_dir())
            {
                all.push((RunNote::read(&folder).map_or(u64::MAX, |note| note.number), folder));
            }
        }
        all.sort();
        Ok(all)
    }

    /// Oldest first.
    pub(super) fn run_folders(&self) -> io::Result<Vec<PathBuf>> {
        Ok(self.numbered_folders()?.into_iter().map(|(_, folder)| folder).collect())
    }

    pub(super) fn open(&self, path: PathBuf) -> io::Result<RunFolder> {
        let lock = locks::share_run(&path)?;
        Ok(RunFolder { id: id_of(&path), path, runs: self.clone(), _lock: lock })
    }

    /// The runs that have ended, newest first.
    pub fn finished(&self) -> Vec<RunFolder> {
        let runs =
            self.run_folders().into_iter().flatten().rev().filter_map(|run| self.open(run).ok());
        runs.filter(|run| run.evidence().join(super::bundle::RECORD).exists()).collect()
    }
}

impl RunFolder {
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

    /// Keeps the latest complete run of each kind for `gate`.
    pub fn mark_if_complete(&self, record: &Record) {
        let Some(terms) = &record.terms else { return };
        if record.complete && terms.departures.is_empty() && record.shard.is_none() {
            let kind = format!("{}\0{}", terms.project, record.profile);
            // Without the mark, which a full disk may refuse, the run is only pruned sooner.
            let _ = fs::write(self.path.join(COMPLETE), kind);
        }
    }

    /// Notes which golden artifacts the suite has. While this note is there, the run's files may
    /// hold the only copy of a training, and the run is never pruned.
    pub fn note_unsaved(&self, note: &[u8]) -> io::Result<()> {
        files::write_atomically(&self.path.join(UNSAVED), note)
    }

    pub fn mark_as_saved(&self) -> io::Result<()> {
        tree::remove(&self.path.join(UNSAVED))
    }

    /// Those that can be listed, oldest first. A run is never removed on the strength of this.
    pub fn outputs(&self) -> Vec<Output> {
        Output::all_in_run(&self.path).unwrap_or_default()
    }

    /// Notes the folders that take the suite's writes, and the number of the output that they
    /// become.
    pub fn note_written(&self, folders: &WrittenFolders, output: u32) -> io::Result<()> {
        written::note(&self.path, folders, output)
    }

    /// What [`Self::note_written`] noted last.
    pub fn written(&self) -> io::Result<Scratch> {
        Scratch::of(&self.path)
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
