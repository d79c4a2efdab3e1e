//! Copies an overlay's upper layer from memory to the disk, while the suite runs and when it ends.
//!
//! NFS and overlayfs cannot hold an upper layer. Where sealrun's state is on one of those, the
//! layer is a tmpfs that goes with the sandbox, so only this copy outlasts the run.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, io};

use crate::backend::channel::Overlay;
use common::Result;
use files::{FileStamp, Found, OrCannot, Walk, copy, path, tree};

/// The extension of the name under which a file is copied.
const PARTIAL: &str = "partial";
const PAUSE: Duration = Duration::from_secs(1);

pub struct Mirror {
    from: PathBuf,
    to: PathBuf,
    /// What each file was like when it was last copied, by its path below `from`.
    copied: HashMap<PathBuf, FileStamp>,
}

impl Mirror {
    pub fn new(from: PathBuf, to: PathBuf) -> Self {
        Self { from, to, copied: HashMap::new() }
    }

    /// `is_last` says that nothing writes any more.
    pub fn update(&mut self, is_last: bool) -> io::Result<()> {
        let walk = Walk::new(&self.from).skipping(|place| place.ends_with("__pycache__"));
        let files = if is_last { walk.unlocking().list_files() } else { walk.list_files() }?;
        let mut present = HashSet::new();
        let mut result = Ok(());
        for Found { path: file, metadata, .. } in files {
            let below = file.strip_prefix(&self.from).unwrap_or(&file).to_owned();
            let (copy, now) = (self.to.join(&below), FileStamp::of(&metadata));
            // In memory, a write through a mapping does not show in a file's times.
            let is_current = self.copied.get(&below) == Some(&now)
                && (!is_last || tree::same_entry(&file, &copy).unwrap_or(false));
            if !is_current {
                match self.copy(&file, &metadata, &copy, is_last) {
                    Ok(()) => drop(self.copied.insert(below.clone(), now)),
                    Err(error) => result = Err(error),
                }
            }
            present.insert(below);
        }
        // After a failure, a file that the suite has renamed may be on the disk only by its old
        // name.
        result?;
        for (gone, _) in self.copied.extract_if(|below, _| !present.contains(below)) {
            let copy = self.to.join(gone);
            if path::locate(&copy) == copy && !files::is_real_dir(&copy) {
                tree::remove(&copy)?;
            }
        }
        Ok(())
    }

    fn copy(&self, file: &Path, metadata: &Metadata, to: &Path, is_last: bool) -> io::Result<()> {
        let staged = self.to.with_extension(PARTIAL);
        tree::remove(&staged)?;
        if metadata.is_dir() {
            return Err(io::Error::other(format!("{} cannot be listed", to.display())));
        } else if is_last {
            copy::own_entry(file, metadata, &staged)?;
        } else {
            copy::entry(file, metadata, &staged)?;
        }
        tree::make_way(to, &self.to)?;
        tree::create_parents_like(file, to)?;
        fs::rename(staged, to)
    }
}

/// The last update. If the state's disk has no room, the files go to a new folder in the shared
/// folder that the suite meant to write to. That is better than losing them with the sandbox.
fn finish_or_rescue(mut mirror: Mirror, overlay: &Overlay) -> Result<()> {
    let source = &*overlay.source;
    let (from, to) = (mirror.from.clone(), mirror.to.clone());
    let Err(error) = mirror.update(true).cannot_in("keep what the suite wrote", Some(&to)) else {
        return Ok(());
    };
    // This makes room for the record. The files that did arrive are held as usual.
    let _ = tree::remove(&to.with_extension(PARTIAL));
    if !overlay.is_shared {
        return Err(error);
    }
    let rescue = || {
        let folder = tempfile::Builder::new().prefix("sealrun-rescued-").tempdir_in(source)?.keep();
        let files = folder.join("files");
        Mirror::new(from, files.clone()).update(true).map(|()| files)
    };
    let outcome = match rescue() {
        Ok(folder) => format!("what it wrote in {} is in {}", source.display(), folder.display()),
        Err(cause) => format!("what it wrote in {} is lost ({cause})", source.display()),
    };
    let message = format!("{error}; {outcome}");
    Err(error.reworded(message))
}

/// Keeps the mirrors up to date while `work` runs. Each comes with its overlay.
/// Also returns whether their last update worked.
pub fn during<T>(mut mirrors: Vec<(Mirror, Overlay)>, work: impl FnOnce() -> T) -> (T, Result<()>) {
    if mirrors.is_empty() {
        return (work(), Ok(()));
    }
    let (stop, stopped) = mpsc::channel::<()>();
    let keep_up = |mirrors: &mut Vec<(Mirror, Overlay)>, stopped: mpsc::Receiver<()>| {
        let mut pause = PAUSE;
        while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let begun = Instant::now();
            for (mirror, _) in mirrors.iter_mut() {
                // The suite may change a file at any moment. The next update tries again.
                let _ = mirror.update(false);
            }
            // A large file that keeps changing must not keep the disk busy all the time.
            pause = PAUSE.max(begun.elapsed() * 2);
        }
    };
    let result = std::thread::scope(|scope| {
        scope.spawn(|| keep_up(&mut mirrors, stopped));
        let _stop_at_the_end = stop;
        work()
    });
    let finished: Vec<_> =
        mirrors.into_iter().map(|(it, overlay)| finish_or_rescue(it, &overlay)).collect();
    (result, finished.into_iter().collect())
}
