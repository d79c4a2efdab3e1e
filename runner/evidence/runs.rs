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

use super::pruning::{COMPLETE, COPY, KILLED, WRITTEN, WROTE, host};
use crate::model::RunId;
use crate::record::Record;
use crate::util::error::{OrCannot, Result};
use crate::util::files::{path, tree};

pub struct Runs {
    pub(super) folder: PathBuf,
}

/// Holds a shared lock, which keeps the run from being pruned.
pub struct RunFolder {
    id: RunId,
    path: PathBuf,
    _lock: File,
}

impl Runs {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn begin(&self, checkout: &Path) -> Result<RunFolder> {
        let begin = || -> io::Result<RunFolder> {
            // The sandbox's /tmp is world-writable, and other users have no business in it.
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            // Pruning must not come between making the folder and locking it.
            let _turn = self.take_turn()?;
            self.note_origin(checkout);
            let run = loop {
                let folder = self.folder.join(id_at(SystemTime::now()));
                match fs::create_dir(&folder) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                    made => break made.and_then(|()| RunFolder::open(folder))?,
                }
            };
            run.note_written(std::iter::empty())?;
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

    pub(super) fn take_turn(&self) -> io::Result<File> {
        let turn = File::create(self.folder.join(".lock"))?;
        // Some cluster file systems have no locks. Runs still work there, and are never pruned.
        let _ = turn.lock();
        Ok(turn)
    }

    /// Oldest first.
    pub(super) fn ids(&self) -> Vec<String> {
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

    /// The run `id`, if its sealrun was killed and it had written something.
    pub fn killed(&self, id: &str) -> Option<RunFolder> {
        let folder = self.folder.join(self.ids().into_iter().find(|known| known == id)?);
        folder.join(KILLED).exists().then(|| RunFolder::open(folder).ok())?
    }
}

pub(super) fn lock_file(run: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(run.join("lock"))
}

/// `20260131-235959-123456`, in UTC, so that ids sort by time.
fn id_at(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time)
        .to_string()
        .replace(['-', ':', 'Z'], "")
        .replace(['T', '.'], "-")
}

pub(super) fn started(id: &str) -> Option<SystemTime> {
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
        Ok(Self { id: RunId::new(path::name(&path)), path, _lock: lock })
    }

    pub fn id(&self) -> &RunId {
        &self.id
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

    /// Says where the suite's writes to the checkout are, as which paths of it, and whether
    /// each is a copy, in case this
    /// sealrun is killed.
    pub fn note_written<'a>(
        &self,
        layers: impl Iterator<Item = (&'a Path, &'a Path, bool)>,
    ) -> io::Result<()> {
        let parts = layers.flat_map(|(folder, name, is_copy)| {
            [folder, name, Path::new(if is_copy { COPY } else { "" })]
        });
        let parts: Vec<_> = parts.map(|path| path.as_os_str().as_encoded_bytes()).collect();
        crate::util::files::write_atomically(
            &self.path.join(WRITTEN),
            &[&[&*host()], &parts[..]].concat().join(&0),
        )
    }

    /// Keeps this run around while runs that wrote nothing come and go.
    pub fn mark_as_writer(&self) -> Result<()> {
        File::create(self.path.join(WROTE)).map(drop).cannot_at("write in", &self.path)
    }
}
