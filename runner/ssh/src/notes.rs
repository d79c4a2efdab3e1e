//! The small JSON files in which either side keeps what it knows of a job.

use std::fs;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use common::{Error, Result};
use files::{OrCannot, tree};

/// The format of the client's note of a job, and of the job's folder on the host. A job can outlast an
/// upgrade, so every later release must read this one.
pub const SCHEMA: u32 = 1;

pub fn write(file: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(value).cannot_at("write", file)?;
    files::write_atomically(file, &json).cannot_at("write", file)
}

pub fn read<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    let json = tree::if_present(fs::read(file)).cannot_at("read", file)?;
    json.map(|json| serde_json::from_slice(&json).cannot_at("read", file)).transpose()
}

/// For a note with the field `schema`.
pub fn read_versioned<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    let Some(note) = read::<serde_json::Value>(file)? else { return Ok(None) };
    if let Some(schema) = note["schema"].as_u64().filter(|schema| *schema > SCHEMA.into()) {
        let name = file.display();
        let message =
            format!("{name} has format {schema}, and this sealrun reads only up to {SCHEMA}");
        return Err(Error::refused(message).cure("upgrade sealrun"));
    }
    serde_json::from_value(note).cannot_at("read", file)
}
