//! The folders of a sandbox that take the suite's writes.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

pub struct WrittenFolder {
    /// Where it lies in the run's scratch space.
    pub folder: PathBuf,
    /// What the suite knows it as: a relative path in the checkout, or an absolute one outside.
    pub name: PathBuf,
    pub kind: WrittenKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WrittenKind {
    /// An overlay's upper layer, or the private home. It starts empty.
    OnlyWrites,
    /// A copy, which also has the files that the suite left alone.
    Copy,
    /// `/tmp` or `/var/tmp`.
    Temporary,
}

/// All that it takes to find what a suite wrote, even for a sealrun that did not run it.
#[derive(Default)]
pub struct WrittenFolders {
    pub folders: Vec<WrittenFolder>,
    /// The places inside those folders that are sealrun's own, such as mount points.
    pub own: BTreeSet<PathBuf>,
    /// The key of each file in a copy, from its name and its `stat` result as the suite starts.
    pub copied: HashSet<[u8; 16]>,
}
