//! Makes one list of the files that the suite used, from all the ways in which they were seen.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::opens::{self, OpenedFiles};
use crate::preflight::Inputs;
use common::{Sha256, parallel};
use files::path;
use model::SandboxPath;
use sandbox::observe::MappedFile;
use tools::hub;
use tools::language::SandboxView;
use tools::packages::UsedFile;

pub struct Sightings<'a> {
    pub opens: OpenedFiles,
    /// The files of golden artifacts and of `host.share` that were opened.
    pub read: BTreeSet<PathBuf>,
    /// Every file of the golden artifacts.
    pub golden: HashSet<PathBuf>,
    /// The modules that the runner's own processes imported.
    pub imported: &'a BTreeSet<SandboxPath>,
    pub mapped: &'a [MappedFile],
    /// The files that were loaded from the checkout itself. That is a problem of its own.
    pub originals: BTreeSet<PathBuf>,
}

/// Where the suite had a file, and each hash with which it was mapped.
type Sighting = (SandboxPath, Vec<Option<Sha256>>);

/// `has_all_reads` is false where opens in the shared folders may have gone unseen.
pub fn list(
    inputs: &Inputs,
    view: &SandboxView,
    seen: &Sightings,
    has_all_reads: bool,
) -> Vec<UsedFile> {
    let mut blobs = Vec::new();
    if !has_all_reads && view.plan.abilities.can_hide {
        blobs.extend(opens::blob_folders(inputs).iter().flat_map(|it| opens::files_in(inputs, it)));
        let mut hashes = hub::StatedHashes::new(&view.plan.mounts);
        // The classifier reports an error here when it meets the same one.
        blobs.retain(|file| !file.is_symlink() && !hashes.of(file).is_ok_and(|it| it.is_empty()));
    }
    // By their paths on the host, whose bytes are quicker to compare than their parts.
    let mut names: BTreeMap<OsString, Sighting> = BTreeMap::new();
    let mut add_opened = |file: &Path| names.insert(file.into(), (view.inside(file), Vec::new()));
    for file in seen.opens.files.iter().chain(&seen.read).chain(&blobs) {
        let is_bytecode = file.extension().is_some_and(|ending| ending == "pyc");
        // With valid bytecode at hand, an interpreter never opens the source.
        if is_bytecode && let Some(source) = inputs.suite.installations.source_of(file) {
            add_opened(&source);
            // sealrun or this run compiled any bytecode that the host lacks.
            if !files::present(file) {
                continue;
            }
        }
        add_opened(file);
    }
    let mut real_folders = HashMap::new();
    for module in seen.imported {
        if names.contains_key(view.plan.to_host(module).as_os_str()) {
            continue;
        }
        let (folder, name) = (path::parent(module.as_inside()), module.as_inside().file_name());
        let real = real_folders
            .entry(folder)
            .or_insert_with(|| path::resolve_under(&view.root, folder).real);
        let inside = SandboxPath::new(real.join(name.unwrap_or_default()));
        names.entry(view.plan.to_host(&inside).into()).or_insert((inside, Vec::new()));
    }
    for MappedFile { path: inside, sha256 } in seen.mapped {
        let sighting = names.entry(view.plan.to_host(inside).into());
        let (own, hashes) = sighting.or_insert((inside.clone(), Vec::new()));
        own.clone_from(inside);
        hashes.push(sha256.clone());
    }
    names.retain(|host, _| !seen.originals.contains(Path::new(host)));

    let names = Vec::from_iter(names);
    let described = parallel::map(&names, 256, |(host, (inside, hashes))| {
        let describe = |is_mapped, sha256| describe(view, host.as_ref(), inside, is_mapped, sha256);
        if hashes.is_empty() {
            return vec![describe(false, None)];
        }
        // A library that was replaced during the run was mapped with each of these contents.
        hashes.iter().map(|sha256| describe(true, sha256.clone())).collect()
    });
    let mut files = Vec::from_iter(described.into_iter().flatten());
    let originals = Vec::from_iter(files.iter().filter_map(|file| before_move(view, seen, file)));
    files.extend(originals);
    files
}

/// The host's file, if the suite moved it or its folder away. It would otherwise pass for one that the
/// run wrote.
fn before_move(view: &SandboxView, seen: &Sightings, file: &UsedFile) -> Option<UsedFile> {
    let (host, opens) = (&file.host, &seen.opens);
    let went_with_folder =
        file.metadata.is_none() && opens.files.contains(host) && !opens.deleted.contains(host);
    let was_moved = went_with_folder || opens.moved.contains(host);
    if !was_moved || !view.plan.mounts.show(host) || file.is_as_on_host() {
        return None;
    }
    Some(UsedFile {
        host: host.clone(),
        place: host.clone(),
        root: "/".into(),
        metadata: Some(fs::metadata(host).ok().filter(fs::Metadata::is_file)?),
        sha256: None,
        ..*file
    })
}

fn describe(
    view: &SandboxView,
    host: &Path,
    inside: &SandboxPath,
    is_mapped: bool,
    sha256: Option<Sha256>,
) -> UsedFile {
    let mut place = path::under(&view.root, inside.as_inside());
    let mut metadata = fs::symlink_metadata(&place).ok();
    if metadata.as_ref().is_some_and(fs::Metadata::is_symlink) {
        place = path::under(&view.root, &path::resolve_under(&view.root, inside.as_inside()).real);
        metadata = fs::metadata(&place).ok();
    }
    let was_built = view.plan.was_built(host);
    let is_copy = inside.as_inside() != host;
    let root = if is_copy {
        path::under(&view.root, &view.plan.copy_of(Path::new("/")))
    } else {
        view.root.clone()
    };
    // Reading a FIFO would wait for ever.
    let metadata = metadata.filter(fs::Metadata::is_file);
    UsedFile { host: host.to_owned(), place, root, metadata, is_copy, was_built, is_mapped, sha256 }
}
