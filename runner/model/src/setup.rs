//! What `setup.command` did, and the files that it made.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RunId;
use crate::facts::GoldenRepair;
use crate::network::Contact;
use crate::ties::Tie;
use common::path;

/// One run of `setup.command`. The command is in `terms.resolved`, and its output in `setup.log`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SetupRun {
    /// The earlier run in which the command ran, if its files were used again.
    pub reused_from: Option<RunId>,
    pub exit_code: u8,
    pub seconds: f64,
    pub timed_out: bool,
    pub interrupted_by: Option<i32>,
    /// Why the command could not be started.
    pub start_error: Option<String>,
    /// How many of its processes the kernel killed for want of memory.
    pub killed_for_memory: u64,
    /// Its connections to the ports and hosts that `setup.network` lists.
    pub contacts: Vec<Contact>,
    /// How many files it made for the suite.
    pub products: usize,
    /// The committed files that it deleted, or gave other content.
    pub changed: Vec<String>,
    /// The files of golden artifacts that it added, deleted, or gave other content.
    pub changed_golden: Vec<String>,
    /// They are kept with the build. A record has them among its own `ties`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub ties: Vec<Tie>,
}

#[derive(Default)]
pub struct SetupFacts {
    /// It has been redacted.
    pub run: SetupRun,
    pub golden_repairs: Vec<GoldenRepair>,
}

/// The layer that lies between the host's files and the suite's writes. All paths but those of the
/// two trees are real paths of the host.
#[derive(Debug, Default)]
pub struct BuiltFiles {
    /// Holds the files, and mirrors the host's root.
    pub tree: PathBuf,
    /// Links count as files.
    pub files: HashSet<PathBuf>,
    pub folders: HashSet<PathBuf>,
    /// The host's files and folders that the suite must not find.
    pub deleted: BTreeSet<PathBuf>,
    /// A tree that lies over the first, where the sandbox's root is a folder with another path in
    /// each run. It has the files which name that path, as they must be in this run.
    pub relocated: Option<PathBuf>,
}

impl BuiltFiles {
    /// Where the tree has the file or folder that the suite finds at `host`, if it has one.
    pub fn place_of(&self, host: &Path) -> Option<PathBuf> {
        if self.files.contains(host) || self.folders.contains(host) {
            Some(path::under(&self.tree, host))
        } else {
            None
        }
    }

    /// Whether the suite does not find the host's own file at `host`.
    pub fn covers(&self, host: &Path) -> bool {
        self.files.contains(host) || host.ancestors().any(|part| self.deleted.contains(part))
    }
}
