//! Which runs are kept, and what becomes of one whose sealrun was killed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::bundle::RECORD;
use super::runs::{Runs, lock_file, started};
use crate::util::files::{self, path, tree};

/// A checkout keeps this many of its latest runs, and as many of the latest that wrote files.
const KEPT: usize = 5;
/// Beyond this many bytes, only the latest of each kind is kept.
const ROOM: u64 = 10 << 30;

/// Marks a run that wrote more than caches.
pub const WROTE: &str = "wrote-files";
/// Marks a complete run, with what it is evidence of. The latest of each kind is kept for `gate`.
pub const COMPLETE: &str = "complete";
/// Marks a killed run that has been cleared up.
pub const KILLED: &str = "killed";
/// The host's name; then each folder that the suite writes to, its path in the checkout, and `COPY`
/// if it holds unchanged files too.
pub const WRITTEN: &str = "written";
pub const COPY: &str = "copy";
const SIZE: &str = "size";

pub fn host() -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().to_owned()
}

impl Runs {
    /// Removes old runs, and clears up after killed ones. What cannot be removed now is tried again
    /// after the next run. Returns a notice for each killed run that had written something.
    pub fn prune(&self) -> Vec<String> {
        let Ok(turn) = self.take_turn() else { return Vec::new() };
        let lock = |id: String| {
            let folder = self.folder.join(&id);
            let lock = lock_file(&folder).ok().filter(|lock| lock.try_lock().is_ok());
            (id, folder, lock)
        };
        let runs: Vec<(String, PathBuf, Option<File>)> =
            self.ids().into_iter().rev().map(lock).collect();
        drop(turn);
        let (mut notices, mut kinds) = (Vec::new(), BTreeSet::new());
        let (mut writers, mut bytes) = (0, 0);
        for (age, (id, folder, lock)) in runs.into_iter().enumerate() {
            let is_killed =
                !folder.join("evidence").join(RECORD).exists() && !folder.join(KILLED).exists();
            if lock.is_some() && is_killed && salvage(&folder).unwrap_or(false) {
                notices.push(format!(
                    "run {id} was killed, and what it had written is kept; `sealrun take --run \
                     {id} PATH` gets it"
                ));
            }
            let wrote = folder.join(WROTE).exists();
            writers += usize::from(wrote);
            let is_latest_complete =
                fs::read(folder.join(COMPLETE)).is_ok_and(|kind| kinds.insert(kind));
            let is_latest = age == 0 || wrote && writers == 1 || is_latest_complete;
            let is_recent = age < KEPT || wrote && writers <= KEPT;
            let size = if is_latest || is_recent { size(&folder, lock.is_some()) } else { 0 };
            if is_latest || is_recent && bytes + size <= ROOM || lock.is_none() {
                bytes += size;
            } else {
                let _ = tree::remove(&folder);
            }
        }
        notices
    }
}

/// A run that `has_ended` is measured once.
fn size(run: &Path, has_ended: bool) -> u64 {
    let noted = fs::read_to_string(run.join(SIZE)).ok().and_then(|text| text.parse().ok());
    noted.unwrap_or_else(|| {
        let files = ["evidence", "files"].into_iter().chain(has_ended.then_some("scratch"));
        let files = files.flat_map(|part| tree::leaves(&run.join(part)).unwrap_or_default());
        let size = files
            .filter_map(|file| fs::symlink_metadata(file).ok())
            .map(|stat| stat.len().min(stat.blocks() * 512))
            .sum();
        if has_ended {
            let _ = fs::write(run.join(SIZE), format!("{size}"));
        }
        size
    })
}

/// Moves the files that a killed run wrote to where `take` looks, and then removes its scratch
/// folder. Returns whether there were any.
fn salvage(run: &Path) -> io::Result<bool> {
    let scratch = run.join("scratch");
    // A file's times come from a clock that may be a tick behind.
    let begun =
        started(path::name(run)).unwrap_or(SystemTime::UNIX_EPOCH) - Duration::from_millis(20);
    let list = fs::read(run.join(WRITTEN)).unwrap_or_default();
    let mut parts = list.split(|byte| *byte == 0);
    // On some cluster file systems, a lock does not show on other nodes. Such a run may be alive.
    if parts.next() != Some(&host()) && !tree::children_if_any(&scratch).is_empty() {
        return Ok(false);
    }
    let paths: Vec<_> = parts.map(path::from_bytes).collect();
    let mut wrote = run.join(WROTE).exists();
    for [folder, name, kind] in
        paths.as_chunks::<3>().0.iter().filter(|[folder, ..]| folder.starts_with(&scratch))
    {
        if !files::present(folder) {
            continue;
        }
        tree::unlock_all(folder)?;
        for file in tree::leaves(folder)? {
            let (metadata, below) =
                (fs::symlink_metadata(&file)?, file.strip_prefix(folder).unwrap_or(&file));
            // A copy of the checkout has kept its mtimes, and sealrun's plugin lies in its venv.
            let is_ours = below
                .iter()
                .any(|part| ["__pycache__", "site-packages"].iter().any(|name| part == *name));
            if metadata.is_file()
                && (kind != Path::new(COPY) || metadata.modified()? >= begun)
                && !is_ours
            {
                let kept = path::join(&path::join(&run.join("files"), name), below);
                fs::create_dir_all(path::parent(&kept)).and_then(|()| fs::rename(&file, &kept))?;
                File::create(run.join(WROTE))?;
                wrote = true;
            }
        }
    }
    tree::remove(&scratch)?;
    File::create(run.join(KILLED)).map(|_| wrote)
}
