//! Tells which files were opened, or which names came and went. Only Linux can: elsewhere a
//! [`Watcher`] does not start, and an [`OpenWatcher`] says that its events are lost.

use std::collections::BTreeSet;
use std::path::PathBuf;

pub use crate::system::{OpenWatcher, Watcher};

#[derive(Default)]
pub struct Events {
    pub paths: BTreeSet<PathBuf>,
    /// Where opens are watched, the old names of what was renamed.
    pub moved: BTreeSet<PathBuf>,
    /// Where opens are watched, what was removed.
    pub deleted: BTreeSet<PathBuf>,
    /// The places that could not be watched, each with the reason.
    pub unwatched: Vec<(PathBuf, String)>,
    /// Why events may be missing for any place.
    pub lost: Option<String>,
}

impl Events {
    /// Why `paths` may lack some, if it may.
    pub fn gap(&self) -> Option<String> {
        self.unwatched.last().map(|(_, reason)| reason).or(self.lost.as_ref()).cloned()
    }
}

/// Each place is a folder or a file: its name in the events, and the path to watch it by. A
/// folder's watch does not reach into the folders in it.
pub type Places = Vec<(PathBuf, PathBuf)>;
