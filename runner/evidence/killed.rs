//! What becomes of a run whose sealrun was killed, or that could not save a training.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::bundle::RECORD;
use super::pruning::{KILLED, WROTE};
use crate::model::RunId;
use crate::util::error::Result;
use crate::util::files::{self, FileStat, path, tree};

/// The host's name; then each folder that the suite writes to, its path in the checkout, and `COPY`
/// if it holds unchanged files too.
pub const WRITTEN: &str = "written";
pub const COPY: &str = "copy";
/// The note that is there until the suite's golden artifacts have been saved.
pub const UNSAVED: &str = "unsaved";

/// Gets a run's id, that note, and the folder of what the run wrote. Returns notices.
pub type SaveTraining<'a> = &'a dyn Fn(&RunId, &[u8], &Path) -> Result<Vec<String>>;

pub fn host() -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().to_owned()
}

pub fn may_hold_training(run: &Path) -> bool {
    run.join(UNSAVED).try_exists().unwrap_or(true)
}

/// No process may be using `run`. Returns notices.
pub fn recover(id: &RunId, run: &Path, save: SaveTraining) -> Vec<String> {
    let is_killed = !run.join("evidence").join(RECORD).exists() && !run.join(KILLED).exists();
    if !is_killed && !may_hold_training(run) {
        return Vec::new();
    }
    let stays = |cause: &dyn std::fmt::Display| {
        format!(
            "cannot save the golden artifacts as run {id} left them: {cause}; the run stays in {} \
             until they are saved, or you delete that folder",
            run.display()
        )
    };
    let mut notices = Vec::new();
    match salvage(id, run, is_killed) {
        Ok(None) => return notices,
        Ok(Some(wrote)) => notices.extend((wrote && is_killed).then(|| {
            format!(
                "run {id} was killed, and what it had written is kept; `sealrun take --run {id} \
                 PATH` gets it"
            )
        })),
        Err(cause) => return Vec::from_iter(may_hold_training(run).then(|| stays(&cause))),
    }
    if let Ok(note) = fs::read(run.join(UNSAVED)) {
        match save(id, &note, &run.join("files")) {
            Ok(saved) => {
                notices.extend(saved);
                // If the note stays, the same version is only saved again.
                let _ = fs::remove_file(run.join(UNSAVED));
            }
            Err(error) => notices.push(stays(&error)),
        }
    }
    notices
}

/// Moves the files that the suite wrote to where `take` looks, and removes the scratch folder.
/// Returns whether there were any, or None if the run may still be alive.
fn salvage(id: &RunId, run: &Path, is_killed: bool) -> io::Result<Option<bool>> {
    let scratch = run.join("scratch");
    let list = fs::read(run.join(WRITTEN)).unwrap_or_default();
    let mut parts = list.split(|byte| *byte == 0);
    let is_elsewhere = parts.next() != Some(&host());
    // On some cluster file systems, a lock does not show on other nodes.
    if is_killed && is_elsewhere && !tree::children_if_any(&scratch).is_empty() {
        return Ok(None);
    }
    let paths: Vec<_> = parts.map(path::from_bytes).collect();
    // The checkout may have been moved since, and its runs with it.
    let here = |folder: &Path| {
        let old_run = folder.ancestors().find(|above| path::name(above) == id.as_str())?;
        Some(run.join(folder.strip_prefix(old_run).ok()?)).filter(|now| now.starts_with(&scratch))
    };
    let layers = paths.as_chunks::<3>().0.iter();
    let layers: Vec<_> = layers
        .filter_map(|[folder, name, kind]| Some((here(folder)?, name, kind == Path::new(COPY))))
        .filter(|(folder, ..)| files::present(folder))
        .collect();
    // The suite's `/tmp` may have filled the disk, and moving its other files takes a little room.
    remove_all_but(&scratch, &layers.iter().map(|(folder, ..)| folder).collect::<Vec<_>>())?;

    // A file's times come from a clock that may be a tick behind.
    let begun = id.started().unwrap_or(SystemTime::UNIX_EPOCH) - Duration::from_millis(20);
    let copied = FileStat::at(&run.join(WRITTEN)).map_or(begun, |note| note.changed());
    let mut wrote = run.join(WROTE).exists();
    for (folder, name, is_copy) in layers {
        tree::unlock_all(&folder)?;
        for file in tree::leaves(&folder)? {
            let (metadata, below) =
                (fs::symlink_metadata(&file)?, file.strip_prefix(&folder).unwrap_or(&file));
            // A copy of the checkout has kept its mtimes, and so may a file that the suite moved.
            let is_new =
                metadata.modified()? >= begun || FileStat::of(&metadata).changed() > copied;
            // sealrun's plugin lies in the checkout's environment.
            let is_ours = below.iter().any(|part| part == "__pycache__" || part == "site-packages");
            if metadata.is_file() && (!is_copy || is_new) && !is_ours {
                let kept = path::join(&path::join(&run.join("files"), name), below);
                make_way(&kept, &run.join("files")).and_then(|()| fs::rename(&file, &kept))?;
                File::create(run.join(WROTE))?;
                wrote = true;
            }
        }
    }
    tree::remove(&scratch)?;
    if is_killed {
        File::create(run.join(KILLED))?;
    }
    Ok(Some(wrote))
}

/// An earlier run of the series may have left a file where this one has a folder, or the reverse.
fn make_way(file: &Path, top: &Path) -> io::Result<()> {
    let above = path::upward(path::parent(file), top).filter(|above| !files::is_real_dir(above));
    above.collect::<Vec<_>>().into_iter().rev().chain([file]).try_for_each(tree::remove)?;
    fs::create_dir_all(path::parent(file))
}

fn remove_all_but(folder: &Path, kept: &[&PathBuf]) -> io::Result<()> {
    for child in tree::children_if_any(folder) {
        match kept.iter().find(|kept| kept.starts_with(&child)) {
            None => tree::remove(&child)?,
            Some(_) if kept.contains(&&child) => {}
            Some(_) => remove_all_but(&child, kept)?,
        }
    }
    Ok(())
}
