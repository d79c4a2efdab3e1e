//! The last few runs of one checkout.
//!
//! ```text
//! ID/evidence/   record, log, report and checksums
//! ID/files/      what the run wrote in the checkout, for `take`
//! ID/scratch/    the sandbox's own folders, while it runs
//! ```

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::killed::{COPY, UNSAVED, WRITTEN, host};
use super::pruning::{COMPLETE, KILLED, WROTE};
use crate::model::RunId;
use crate::record::Record;
use crate::util::error::{OrCannot, Result};
use crate::util::files::{FileStat, path, tree};

const ORIGINALS: &str = "originals";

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
    pub(super) fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// The runs of `checkout`, which are kept in `folder`. If it was moved, they follow it.
    pub fn of(checkout: &Path, folder: PathBuf) -> Self {
        let runs = Self { folder };
        if !runs.folder.exists() {
            runs.follow_move(checkout);
        }
        runs
    }

    pub fn begin(&self, checkout: &Path) -> Result<RunFolder> {
        let begin = || -> io::Result<RunFolder> {
            // The sandbox's /tmp is world-writable, and other users have no business in it.
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            // Pruning must not come between making the folder and locking it.
            let _turn = self.take_turn()?;
            self.note_origin(checkout);
            let run = loop {
                let folder = self.folder.join(RunId::at(SystemTime::now()).as_str());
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
    pub(super) fn ids(&self) -> Vec<RunId> {
        let folders =
            tree::children_if_any(&self.folder).into_iter().filter(|folder| folder.is_dir());
        folders
            .map(|folder| RunId::new(path::name(&folder)))
            .filter(|id| id.started().is_some())
            .collect()
    }

    /// The runs that have ended, newest first.
    pub fn finished(&self) -> Vec<RunFolder> {
        let runs = self
            .ids()
            .into_iter()
            .rev()
            .filter_map(|id| RunFolder::open(self.folder.join(id.as_str())).ok());
        runs.filter(|run| run.evidence().join(super::bundle::RECORD).exists()).collect()
    }

    /// The run `id`, if its sealrun was killed and it had written something.
    pub fn killed(&self, id: &str) -> Option<RunFolder> {
        let folder =
            self.folder.join(self.ids().into_iter().find(|known| known.as_str() == id)?.as_str());
        folder.join(KILLED).exists().then(|| RunFolder::open(folder).ok())?
    }
}

pub(super) fn lock_file(run: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(run.join("lock"))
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
        self.id.started().unwrap_or(SystemTime::UNIX_EPOCH)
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

    /// Notes which golden artifacts the suite has. While this note is there, the run's files may
    /// hold the only copy of a training, and the run is never pruned.
    pub fn note_unsaved(&self, note: &[u8]) -> io::Result<()> {
        crate::util::files::write_atomically(&self.path.join(UNSAVED), note)
    }

    pub fn mark_as_saved(&self) -> io::Result<()> {
        tree::remove(&self.path.join(UNSAVED))
    }

    /// Notes which file of the checkout each of `written` stood for, so that `take` can tell if
    /// another one has been moved there since.
    pub fn note_originals<'a>(
        &self,
        checkout: &Path,
        written: impl Iterator<Item = &'a Path>,
    ) -> io::Result<()> {
        let mut note = Vec::new();
        for name in written {
            if let Some(file_stat) = FileStat::at(&checkout.join(name)) {
                note.extend(
                    [&file_stat.bytes(), name.as_os_str().as_encoded_bytes(), &[0]].concat(),
                );
            }
        }
        fs::write(self.path.join(ORIGINALS), note)
    }

    /// What [`Self::note_originals`] noted. None for a run that did not get that far.
    pub fn originals(&self) -> Option<HashMap<PathBuf, [u8; 48]>> {
        let (note, mut originals) = (fs::read(self.path.join(ORIGINALS)).ok()?, HashMap::new());
        let mut rest = note.as_slice();
        while let Some((file_stat, after)) = rest.split_first_chunk() {
            let end = memchr::memchr(0, after)?;
            originals.insert(path::from_bytes(&after[..end]), *file_stat);
            rest = &after[end + 1..];
        }
        Some(originals)
    }

    /// In case this sealrun is killed, notes each folder that takes the suite's writes, its path in
    /// the checkout, and whether it is a copy.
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
