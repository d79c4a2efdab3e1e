//! The plain data that a sandbox takes and gives, which is the same on every system.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::Duration;

use common::{Error, Sha256};
use model::config::Settings;
use model::network::Contact;
use model::{ChangeKind, DeviceMappings, Engine, Level, SandboxPath};

/// What a run asks of the host's isolation.
pub struct Needs<'a> {
    pub settings: &'a Settings,
    /// The lowest level to accept.
    pub least: Level,
    pub engine: Engine,
    pub has_image: bool,
}

#[derive(Default)]
pub struct Ending {
    pub status: u8,
    pub elapsed: Duration,
    pub timed_out: bool,
    pub interrupted_by: Option<i32>,
    pub start_error: Option<String>,
    pub survivors: Vec<String>,
    /// Why the log lacks some of the output.
    pub log_error: Option<String>,
    /// Why some of what the suite wrote to an overlay in memory did not reach the disk.
    pub mirror_error: Option<Error>,
}

/// How often a limit stopped something.
#[derive(Default)]
pub struct Hits {
    pub memory: u64,
    pub processes: u64,
}

/// One change, by its path relative to the checkout.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Touched {
    pub path: PathBuf,
    pub kind: ChangeKind,
}

pub struct Write {
    pub host: PathBuf,
    /// Where the entry is now. None if what was at `host` has been deleted.
    pub entry: Option<(PathBuf, Metadata)>,
    /// Whether the layer's changes are reported.
    pub is_watched: bool,
}

/// A file that a process of the suite mapped as code.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct MappedFile {
    pub path: SandboxPath,
    /// None if it was deleted or replaced before it could be read.
    pub sha256: Option<Sha256>,
}

impl MappedFile {
    pub(crate) fn new(path: &Path, sha256: Option<Sha256>) -> Self {
        Self { path: SandboxPath::new(path), sha256 }
    }
}

/// Counts of the events that may have kept a mapping from being seen.
#[derive(Default)]
pub struct Disturbance {
    pub lost: u64,
    pub interrupted: u64,
    pub denied: u64,
}

/// All that was seen of a suite.
pub struct Observed {
    pub files: Vec<MappedFile>,
    pub devices: DevicesSeen,
    pub disturbance: Disturbance,
}

#[derive(Clone, Default)]
pub struct DevicesSeen {
    pub mappings: DeviceMappings,
    /// Whether some mappings may have gone unseen.
    pub has_gaps: bool,
}

/// What the relay saw during one run.
#[derive(Default)]
pub struct Relayed {
    pub contacts: Vec<Contact>,
    /// Says so if connections were reset for lack of descriptors.
    pub notice: Option<String>,
}
