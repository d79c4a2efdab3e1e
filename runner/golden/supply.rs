//! Copies entries out of the store for a run, into a tree that the sandbox lays over the host's.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::artifact::Artifact;
use super::listing::Entry;
use super::store::Store;
use crate::util::error::{OrCannot, Result};
use crate::util::files::{self, path, tree};

/// Writes the manifest's entries `names` under `supplied_root`, each at the real path that it has on the
/// host. Returns where each went.
pub fn supply<'a>(
    artifact: &Artifact,
    names: &[&'a str],
    store: &Store,
    supplied_root: &Path,
) -> Result<Vec<(&'a str, PathBuf)>> {
    let _hold = store.hold();
    let listing = &artifact.manifest.entries;
    // Links above an entry are followed, unless they are being replaced themselves.
    let places: BTreeSet<_> = names.iter().map(|name| artifact.place(name)).collect();
    let real = |name: &str| {
        let place = artifact.place(name);
        let top =
            place.ancestors().filter(|folder| places.contains(*folder)).last().unwrap_or(&place);
        path::join(&path::locate(top), place.strip_prefix(top).unwrap_or(Path::new("")))
    };
    let mut placed: Vec<_> = names.iter().map(|name| (*name, real(name))).collect();
    placed.sort_by(|(_, a), (_, b)| a.cmp(b));

    let mut bad = Vec::new();
    for (name, host) in &placed {
        let copy = path::under(supplied_root, host);
        let write = || -> io::Result<bool> {
            fs::create_dir_all(path::parent(&copy))?;
            match &listing.0[*name] {
                Entry::Folder => fs::create_dir_all(&copy).map(|()| true),
                Entry::Symlink { target } => symlink(target, &copy).map(|()| true),
                Entry::File { sha256, .. } => store.fetch(sha256, &copy),
            }
        };
        if !write().cannot_at("supply", host)? {
            bad.push(*name);
        }
    }
    if !bad.is_empty() {
        return Err(store.lacking(&artifact.name, &bad));
    }
    let attributes = store.attributes(&artifact.name, listing);
    for (name, host) in placed.iter().rev() {
        attributes.get(*name).inspect(|saved| saved.apply(&path::under(supplied_root, host)));
    }
    Ok(placed.into_iter().map(|(name, host)| (name, path::under(supplied_root, &host))).collect())
}

/// Gives the folders that lead to supplied entries the host's attributes, which they would cover.
/// `supplied` tells the entries from those folders.
pub fn copy_parent_attributes(
    supplied_root: &Path,
    host: &Path,
    supplied: &dyn Fn(&Path) -> bool,
) -> io::Result<()> {
    let folder = path::under(supplied_root, host);
    if !files::is_real_dir(&folder) || supplied(&folder) || !files::is_real_dir(host) {
        return Ok(());
    }
    for child in tree::children(&folder)? {
        copy_parent_attributes(
            supplied_root,
            &host.join(child.file_name().unwrap_or_default()),
            supplied,
        )?;
    }
    tree::copy_attributes(&fs::metadata(host)?, &folder)
}
