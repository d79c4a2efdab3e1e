//! Copies entries out of the store for a run, into a tree that the sandbox lays over the host's.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::artifact::Artifact;
use super::listing::Entry;
use super::scan::Attributes;
use super::store::Store;
use common::Result;
use files::{OrCannot, Walk, copy, path};

/// Some of an artifact's entries, each with the real path that it has on the host.
pub struct Supply<'a> {
    artifact: &'a Artifact,
    pub placed: Vec<(&'a str, PathBuf)>,
    attributes: BTreeMap<String, Attributes>,
}

impl<'a> Supply<'a> {
    pub fn new(artifact: &'a Artifact, names: &[&'a str], store: &Store) -> Self {
        // Links above an entry are followed, unless they are being replaced themselves.
        let places: BTreeSet<_> = names.iter().map(|name| artifact.place(name)).collect();
        let real = |name: &str| {
            let place = artifact.place(name);
            let replaced = place.ancestors().filter(|folder| places.contains(*folder));
            let top = replaced.last().unwrap_or(&place);
            path::join(&path::locate(top), place.strip_prefix(top).unwrap_or(Path::new("")))
        };
        let mut placed: Vec<_> = names.iter().map(|name| (*name, real(name))).collect();
        placed.sort_by(|(_, a), (_, b)| a.cmp(b));
        let attributes = store.attributes(&artifact.name, &artifact.manifest.entries);
        Self { artifact, placed, attributes }
    }

    /// Two supplies that have the same description write the same tree.
    pub fn description(&self) -> String {
        let entries = &self.artifact.manifest.entries.0;
        let line = |(name, host): &(&str, PathBuf)| {
            format!("{:?}\n", (host, &entries[*name], self.attributes.get(*name)))
        };
        self.placed.iter().map(line).collect()
    }

    /// Writes the entries in a tree that mirrors the host's root, checking each file's hash.
    pub fn write(&self, store: &Store, supplied_root: &Path) -> Result<()> {
        let _hold = store.hold();
        let mut lacking = Vec::new();
        for (name, host) in &self.placed {
            let copy = path::under(supplied_root, host);
            let write = || -> io::Result<bool> {
                fs::create_dir_all(path::parent(&copy))?;
                match &self.artifact.manifest.entries.0[*name] {
                    Entry::Folder => fs::create_dir_all(&copy).map(|()| true),
                    Entry::Symlink { target } => symlink(target, &copy).map(|()| true),
                    Entry::File { sha256, .. } => store.fetch(sha256, &copy),
                }
            };
            if !write().cannot_at("supply", host)? {
                lacking.push(*name);
            }
        }
        if !lacking.is_empty() {
            return Err(store.lacking(&self.artifact.name, &lacking));
        }
        for (name, host) in self.placed.iter().rev() {
            if let Some(saved) = self.attributes.get(*name) {
                saved.apply(&path::under(supplied_root, host));
            }
        }
        Ok(())
    }

    /// Whether the folders in such a tree still have their modes.
    pub fn has_folder_modes(&self, supplied_root: &Path) -> bool {
        let entries = &self.artifact.manifest.entries.0;
        let mut folders = self.placed.iter().filter(|(name, _)| entries[*name] == Entry::Folder);
        folders.all(|(name, host)| {
            let found = fs::symlink_metadata(path::under(supplied_root, host));
            self.attributes.get(*name).is_none_or(|saved| {
                found.is_ok_and(|found| found.mode() & 0o777 == saved.usable_mode())
            })
        })
    }
}

/// Gives the folders that lead to supplied entries the host's attributes, which they would cover.
pub fn copy_parent_attributes(
    supplied_root: &Path,
    host: &Path,
    is_supplied: &(dyn Fn(&Path) -> bool + Sync),
) -> io::Result<()> {
    let top = path::under(supplied_root, host);
    let on_host = |folder: &Path| path::join(host, folder.strip_prefix(&top).unwrap_or(folder));
    let is_skipped = |folder: &Path| is_supplied(folder) || !files::is_real_dir(&on_host(folder));
    if !files::is_real_dir(&top) || is_skipped(&top) {
        return Ok(());
    }
    for folder in Walk::new(&top).only_folders().skipping(is_skipped).list_whole()?.iter().rev() {
        copy::attributes_if_other(&fs::metadata(on_host(&folder.path))?, &folder.path)?;
    }
    Ok(())
}
