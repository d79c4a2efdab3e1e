//! Keeps the caches that a run wrote in the checkout and in its environment, for the next `run`.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

use super::layer::{CacheLayer, Edit, Fingerprint};
use super::sources::Sources;
use crate::preflight::Inputs;
use files::{FileStamp, Walk, path, tree};
use project::TOOLS;
use sandbox::Write;

/// The folders that are kept whole, beside the test runners' own.
const FOLDERS: [&str; 2] = [".mypy_cache", ".ruff_cache"];

/// A cached folder lies over the host's folder of the same name, if there is one. Its stamp changes
/// when a bare run writes one of the files that it covers, and when the host's folder is removed.
pub fn stamp(sources: &Sources, host: &Path, place: &Path) -> Option<Fingerprint> {
    if sources.installations.source_of(host).is_some() {
        return sources.stamp(host);
    }
    // A build tool must not find its products of two builds in one folder.
    if sources.plan.built_file(host).is_some() {
        return None;
    }
    let mut hash = Sha256::new();
    if let Ok(own) = fs::symlink_metadata(host) {
        if !own.is_dir() {
            return None;
        }
        hash.update(format!("{:?}", own.created().ok()));
        for file in
            Walk::new(place).list_whole().ok()?.iter().filter(|found| !found.metadata.is_dir())
        {
            if let Some(covered) = FileStamp::at(&host.join(file.path.strip_prefix(place).ok()?)) {
                hash.update(covered.bytes());
            }
        }
    }
    Some(hash.finalize().into())
}

/// `has_edited` says that a source has changed during the run. `kernels` are the folders of
/// compiled kernels to keep.
pub fn save(
    inputs: &Inputs,
    layer: &mut CacheLayer,
    sources: &Sources,
    writes: &[Write],
    has_edited: bool,
    kernels: &[PathBuf],
) {
    let (plan, of_runners) = (sources.plan, TOOLS.runner_names(|names| names.cache_folders));
    // A build's products hold the checkout's path, which must be the same in the next run.
    let keeps_builds = !has_edited && plan.abilities.keeps_paths;
    let is_kept_whole = |folder: &&Path| {
        let name = path::name(folder);
        let is_cache = FOLDERS.contains(&name)
            || of_runners.contains(&name)
            || kernels.iter().any(|kernels| kernels == folder)
            || keeps_builds && TOOLS.is_build_folder(folder);
        let around = path::parent(folder);
        is_cache
            && plan.mounts.is_layered(around)
            && plan.mounts.show(around)
            && path::resolve(folder).real == **folder
            && around.is_dir()
    };
    let artifacts = inputs.artifacts.locations();
    let reports: HashSet<_> = inputs.invocation.reports().collect();
    let is_apart = |write: &&Write| {
        !reports.contains(&write.host)
            && !artifacts.iter().any(|place| write.host.starts_with(place))
    };

    let (mut files, mut folders) = (Vec::new(), BTreeMap::<&Path, Vec<&Write>>::new());
    for write in writes.iter().filter(is_apart) {
        if let Some(folder) = write.host.ancestors().filter(is_kept_whole).last() {
            folders.entry(folder).or_default().push(write);
        } else if let Some((file, _)) = write.entry.as_ref().filter(|(_, entry)| entry.is_file()) {
            files.extend(sources.stamp_of_new(&write.host).map(|stamp| (file, &write.host, stamp)));
        }
    }
    if files.is_empty() && folders.is_empty() {
        return;
    }
    layer.change(plan, |edit| {
        for (file, host, stamp) in files {
            edit.link(file, host).and_then(|()| edit.stamp(host, stamp))?;
        }
        for (folder, writes) in folders {
            let is_applied = writes.iter().try_for_each(|write| apply(edit, write)).is_ok();
            let place = edit.place(folder);
            match stamp(sources, folder, &place) {
                Some(stamp) if is_applied && files::is_real_dir(&place) => {
                    edit.stamp(folder, stamp)
                }
                _ => edit.remove(folder),
            }?;
        }
        Ok(())
    });
}

fn apply(edit: &Edit, Write { host, entry, .. }: &Write) -> io::Result<()> {
    let place = edit.place(host);
    match entry {
        None => tree::remove(&place),
        Some((file, metadata)) if !metadata.is_dir() => edit.link(file, host),
        Some(_) if files::is_real_dir(&place) => Ok(()),
        Some(_) => tree::remove(&place).and_then(|()| fs::create_dir_all(&place)),
    }
}
