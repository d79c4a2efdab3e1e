//! Golden artifacts: committed manifests, and the content-addressed store that holds their bytes.

mod artifact;
pub mod dvc;
mod listing;
mod manifest;
mod remote;
mod restore;
mod scan;
mod store;
mod supply;
pub mod unsaved;

pub use artifact::{Artifact, Condition};
pub use listing::{Difference, Entry, Listing};
pub use manifest::{Manifest, Project};
pub use remote::{EvidenceKey, Moved, PushedArchive, Pushes, Remote, RemoteAccess};
pub use restore::{Restored, restore};
pub use scan::{KnownEntries, Link, Scan};
pub use store::{Reason, Rewrite, Store, Sweep, Version};
pub use supply::{Supply, copy_parent_attributes};

use serde::Deserialize;

use common::{Error, Result};

/// The format version that a stored JSON file states.
fn schema_of(json: &[u8]) -> Option<u64> {
    #[derive(Deserialize)]
    struct Versioned {
        schema: u64,
    }
    serde_json::from_slice(json).ok().map(|Versioned { schema }| schema)
}

/// Refuses a stored format that only a later sealrun can read whole.
fn check_schema(json: &[u8], known: u32, file: &std::path::Path) -> Result<()> {
    match schema_of(json) {
        Some(schema) if schema > known.into() => Err(Error::usage(format!(
            "{} has format version {schema}, which is newer than this sealrun's {known}",
            file.display()
        ))
        .cure("upgrade sealrun")),
        _ => Ok(()),
    }
}

fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec_pretty(value).expect("plain data with text keys serialises");
    json.push(b'\n');
    json
}
