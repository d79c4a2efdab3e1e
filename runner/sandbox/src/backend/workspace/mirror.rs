//! Copies an overlay's upper layer from memory to the disk, while the suite runs and when it ends.
//!
//! NFS and overlayfs cannot hold an upper layer. Where sealrun's state is on one of those, the
//! layer is a tmpfs that goes with the sandbox, so only this copy outlasts the run.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, io};

use super::WRITTEN;
use crate::backend::channel::Overlay;
use crate::descriptor_path;
use common::{Result, parallel};
use files::{FileStamp, Found, OrCannot, Walk, copy, path, tree};

/// The extension of the name under which a file is copied.
const PARTIAL: &str = "partial";
const PAUSE: Duration = Duration::from_secs(1);

/// An overlay whose upper layer is in memory.
pub struct MemoryOverlay {
    pub overlay: Overlay,
    pub tmpfs: OwnedFd,
}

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
            present.insert(below.clone());
            if is_current {
                continue;
            } else if let Err(error) = self.copy(&file, &metadata, &copy, is_last) {
                result = Err(error);
            } else {
                self.copied.insert(below, now);
            }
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

/// The last update. If the state's disk is full, the files go to a new folder in the shared
/// folder that the suite meant to write to. That is better than losing them with the sandbox.
fn finish_or_rescue(mut mirror: Mirror, overlay: &Overlay) -> Result<()> {
    let source = &*overlay.source;
    let to = mirror.to.clone();
    let Err(error) = mirror.update(true).cannot_in("keep what the suite wrote", Some(&to)) else {
        return Ok(());
    };
    // This frees space for the record. The files that did arrive are held as usual.
    let _ = tree::remove(&to.with_extension(PARTIAL));
    if !overlay.is_shared {
        return Err(error);
    }
    let rescue = || {
        let folder = tempfile::Builder::new().prefix("sealrun-rescued-").tempdir_in(source)?.keep();
        let files = folder.join("files");
        Mirror::new(mirror.from, files.clone()).update(true).map(|()| files)
    };
    let outcome = match rescue() {
        Ok(folder) => format!("what it wrote in {} is in {}", source.display(), folder.display()),
        Err(cause) => format!("what it wrote in {} is lost ({cause})", source.display()),
    };
    let message = format!("{error}; {outcome}");
    Err(error.reworded(message))
}

/// Mirrors these overlays while `work` runs. Also returns whether their last update worked.
pub fn during<T>(overlays: &[MemoryOverlay], work: impl FnOnce() -> T) -> (T, Result<()>) {
    if overlays.is_empty() {
        return (work(), Ok(()));
    }
    let mirror_of = |MemoryOverlay { overlay, tmpfs }: &MemoryOverlay| {
        Mirror::new(descriptor_path(tmpfs).join(WRITTEN), overlay.folder.join(WRITTEN))
    };
    let mut mirrors = Vec::from_iter(overlays.iter().map(mirror_of));
    let (stop, stopped) = mpsc::channel::<()>();
    let keep_up = move || {
        let mut pause = PAUSE;
        while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let begun = Instant::now();
            for mirror in &mut mirrors {
                // The suite may change a file at any moment. The next update tries again.
                let _ = mirror.update(false);
            }
            // A large file that keeps changing must not keep the disk busy all the time.
            pause = PAUSE.max(begun.elapsed() * 2);
        }
        mirrors
    };
    let (mirrors, result) = parallel::both(keep_up, || {
        let _stop_at_the_end = stop;
        work()
    });
    let mut outcome = Ok(());
    for (mirror, in_memory) in mirrors.into_iter().zip(overlays) {
        outcome = outcome.and(finish_or_rescue(mirror, &in_memory.overlay));
    }
    (result, outcome)
}
