//! Remembers that this host gave `full` isolation, which saves each run a probe.

use std::fs;
use std::path::{Path, PathBuf};

use crate::backend::AvailableIsolation;
use common::Result;
use files::state::Locations;

fn note(locations: &Locations) -> PathBuf {
    locations.runs.join("gave-full")
}

/// `full`, if this host gave it last time. If it no longer does, call [`find`].
pub fn as_last_time(locations: &Locations) -> Option<AvailableIsolation> {
    if note(locations).exists() { AvailableIsolation::assume_best_possible() } else { None }
}

/// Tries the levels in the folder `scratch`, and remembers the answer.
pub fn find(locations: &Locations, scratch: &Path, network: bool) -> Result<AvailableIsolation> {
    let found = AvailableIsolation::find(scratch, network)?;
    let note = note(locations);
    // A note that is missing only costs a probe, and one that is wrong only costs a second try.
    let _ = if found.is_best_possible() { fs::write(note, []) } else { fs::remove_file(note) };
    Ok(found)
}
