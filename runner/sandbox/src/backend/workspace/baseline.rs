//! What a layer shows when the suite starts: the host, less what is hidden, under what is supplied.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use super::overlay::is_whiteout;
use files::{path, tree};
use model::plan::Layer;

/// Where the entry that the suite finds at `host` comes from, if there is any.
pub fn origin(layer: &Layer, host: &Path) -> Option<PathBuf> {
    let mut supplied = layer.supplied.iter().map(|tree| path::under(tree, host));
    match supplied.find(|entry| files::present(entry)) {
        None if !layer.hides(host) && files::present(host) => Some(host.to_owned()),
        Some(entry) if entry.symlink_metadata().is_ok_and(|it| is_whiteout(&it)) => None,
        found => found,
    }
}

/// What the suite finds in the folder `host`, by name: where each entry comes from, and its metadata.
pub fn entries(layer: &Layer, host: &Path) -> io::Result<BTreeMap<OsString, (PathBuf, Metadata)>> {
    let mut all = Vec::new();
    if files::is_real_dir(host) && !layer.hides(host) {
        all = tree::entries(host)?;
        if path::at_or_below(&layer.hidden, host).next().is_some() {
            all.retain(|(child, _)| !layer.hidden.contains(child));
        }
    }
    for supplied in layer.supplied.iter().rev().map(|tree| path::under(tree, host)) {
        if files::is_real_dir(&supplied) {
            all.extend(tree::entries(&supplied)?);
        }
    }
    let mut named = BTreeMap::new();
    for (origin, metadata) in all {
        named.insert(origin.file_name().unwrap_or_default().to_owned(), (origin, metadata));
    }
    named.retain(|_, (_, metadata)| !is_whiteout(metadata));
    Ok(named)
}
