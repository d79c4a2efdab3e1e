//! What a run notes about itself as it begins, for whichever sealrun clears up after it.

use std::ffi::OsString;
use std::path::Path;
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use common::{Error, Result};

const RUN_NOTE: &str = "run.json";
/// The format of a run's folder and of its outputs. Format 1 had no note, and one folder `files`.
pub(super) const SCHEMA: u32 = 2;

/// What decides which of a run's files are held.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HoldingRules {
    /// False for a command whose writes go with its evidence.
    pub holds_writes: bool,
    /// The folder of `sealrun.toml`, from the checkout's root.
    pub project: OsString,
    /// `checkout.discard`.
    pub discard: Vec<String>,
    pub home: OsString,
    /// The real paths of `host.share`.
    pub shared: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct RunNote {
    pub schema: u32,
    /// Its place in the order of the checkout's runs.
    pub number: u64,
    /// The command, with its secrets redacted.
    pub command: Vec<String>,
    pub rules: HoldingRules,
}

impl RunNote {
    /// A run without a note comes before all that have one, and all that it wrote is held.
    pub fn read(run: &Path) -> Result<Self> {
        Ok(read_versioned(&run.join(RUN_NOTE))?.unwrap_or_else(|| Self {
            schema: SCHEMA,
            number: 0,
            command: Vec::new(),
            rules: HoldingRules { holds_writes: true, ..HoldingRules::default() },
        }))
    }

    pub fn write(&self, run: &Path) -> io::Result<()> {
        files::write_atomically(&run.join(RUN_NOTE), &serde_json::to_vec(self)?)
    }

    pub fn set_written_at(run: &Path, time: std::time::SystemTime) -> io::Result<()> {
        fs::File::options().write(true).open(run.join(RUN_NOTE))?.set_modified(time)
    }

    /// When the note was written, by the disk's own clock.
    pub fn written_at(run: &Path) -> Option<std::time::SystemTime> {
        fs::metadata(run.join(RUN_NOTE)).and_then(|note| note.modified()).ok()
    }
}

/// None for a file that is missing or damaged, and an error for one of a later format.
pub(super) fn read_versioned<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        schema: u32,
    }
    let json = fs::read(file).unwrap_or_default();
    match serde_json::from_slice(&json) {
        Ok(Versioned { schema }) if schema > SCHEMA => Err(Error::refused(format!(
            "{} has format {schema}, and this sealrun reads only up to {SCHEMA}",
            file.display()
        ))
        .cure("upgrade sealrun")),
        _ => Ok(serde_json::from_slice(&json).ok()),
    }
}
