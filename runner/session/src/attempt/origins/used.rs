//! Makes one list of the files that the suite used, from all the ways in which they were seen.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use super::opens::{self, OpenedFiles};
use crate::preflight::Inputs;
use common::{Sha256, parallel};
use files::path;
use model::SandboxPath;
use sandbox::observe::MappedFile;
use tools::language::SandboxView;
use tools::packages::UsedFile;

pub struct Sightings<'a> {
    pub opens: OpenedFiles,
    /// The files of golden artifacts and of `host.share` that were opened.
    pub read: BTreeSet<PathBuf>,
    /// The modules that the runner's own processes imported.
    pub imported: &'a BTreeSet<SandboxPath>,
    pub mapped: &'a [MappedFile],
    /// The files that were loaded from the checkout itself. That is a problem of its own.
    pub originals: BTreeSet<PathBuf>,
}

/// `has_all_reads` is false where opens in the shared folders may have gone unseen.
pub fn list(
    inputs: &Inputs,
    view: &SandboxView,
    seen: &Sightings,
    has_all_reads: bool,
) -> Vec<UsedFile> {
    let mut opened: BTreeSet<_> = seen.opens.files.iter().chain(&seen.read).cloned().collect();
    if !has_all_reads && view.plan.abilities.can_hide {
        opened.extend(
            opens::blob_folders(inputs).iter().flat_map(|folder| opens::files_in(inputs, folder)),
        );
    }
    // With valid bytecode at hand, an interpreter never opens the source.
    let bytecode =
        opened.iter().filter(|file| file.extension().is_some_and(|ending| ending == "pyc"));
    let sources =
        Vec::from_iter(bytecode.filter_map(|file| inputs.suite.installations.source_of(file)));
    opened.extend(sources);

    let mut names: BTreeMap<PathBuf, (SandboxPath, Vec<Option<Sha256>>)> = BTreeMap::new();
    for file in opened {
        let inside = view.inside(&file);
        names.insert(file, (inside, Vec::new()));
    }
    let mut real_folders = HashMap::new();
    for module in seen.imported.iter().map(SandboxPath::as_inside) {
        let folder = path::parent(module);
        let real = real_folders
            .entry(folder)
            .or_insert_with(|| path::resolve_under(&view.root, folder).real);
        let inside = SandboxPath::new(real.join(module.file_name().unwrap_or_default()));
        names.entry(view.plan.to_host(&inside)).or_insert((inside, Vec::new()));
    }
    for MappedFile { path: inside, sha256 } in seen.mapped {
        let (own, hashes) =
            names.entry(view.plan.to_host(inside)).or_insert((inside.clone(), Vec::new()));
        own.clone_from(inside);
        hashes.push(sha256.clone());
    }
    names.retain(|host, _| !seen.originals.contains(host));

    let names = Vec::from_iter(names);
    let described = parallel::map(&names, 256, |(host, (inside, hashes))| {
        if hashes.is_empty() {
            return vec![describe(view, host, inside, false, None)];
        }
        // A library that was replaced during the run was mapped with each of these contents.
        hashes.iter().map(|sha256| describe(view, host, inside, true, sha256.clone())).collect()
    });
    described.into_iter().flatten().collect()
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
