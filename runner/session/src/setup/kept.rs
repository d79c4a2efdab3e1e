//! Keeps a build for later runs, and checks it before each use.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::key::SetupKey;
use super::products::{ListedLayer, Products};
use super::signature::Signature;
use super::{Build, products, relocation, signature};
use crate::preflight::Inputs;
use common::{Sha256, digest, parallel};
use files::cache::{Cache, CacheKind, CacheVersion, INDEX, TREE};
use files::{cache, copy, path, stamp, tree};
use model::setup::{BuiltFiles, SetupRun};
use verdict::redact::Scope;

/// A part of the cache's key. It changes with the index, and with the rules for what a build depends on.
const FORMAT: &str = "2";

/// The index starts with this, as a line of JSON. The dependencies follow, each as its signature, its
/// path and a NUL.
#[derive(Serialize, Deserialize)]
struct SetupIndex {
    key: SetupKey,
    /// As a later run's record has it.
    run: SetupRun,
    fingerprint: [u8; 32],
    log: Sha256,
    deleted: Vec<OsString>,
    /// The sandbox's root, where that was a folder, and the files that hold its path.
    root_folder: Option<(OsString, Vec<OsString>)>,
}

pub struct KeptSetups<'a> {
    inputs: &'a Inputs<'a>,
    /// None where caches are turned off.
    cache: Option<Cache>,
    root_folder: Option<PathBuf>,
}

impl<'a> KeptSetups<'a> {
    pub fn of(inputs: &'a Inputs, slot: &Path) -> Self {
        let invocation = inputs.invocation;
        // What was built from work in progress never reaches a command that tests the commit.
        let from = if invocation.policy.refuses_uncommitted_changes { "commit" } else { "work" };
        let (project, profile) = (&invocation.context.project, &invocation.request.options.profile);
        let variant = format!("{FORMAT} {:?} {from} {project:?} {profile}", stamp::RULES);
        let root_folder = inputs.root_folder(slot).map(|folder| path::resolve(&folder.root).real);
        Self { inputs, cache: inputs.cache(CacheKind::SETUP, &variant), root_folder }
    }

    /// The kept build, with its log copied to the evidence. If that build will not do, the error
    /// says why.
    pub fn find(&self, key: &SetupKey) -> Result<Build, Option<String>> {
        let damaged = || Some("the last build is no longer whole".to_owned());
        let version = self.cache.as_ref().and_then(Cache::open).ok_or(None)?;
        let (index, signatures) = version.index().and_then(decode).ok_or_else(damaged)?;
        if let Some(change) = key.change_since(&index.key) {
            return Err(Some(change));
        }
        let has_changed = |(file, known): &(PathBuf, Signature)| {
            signature::of(self.inputs, file).ok().is_none_or(|(now, _)| now != *known)
        };
        let deleted = index.deleted.iter().map(PathBuf::from).collect();
        let (changed, listed) = parallel::both(
            || parallel::filter(&signatures, 256, has_changed).next(),
            || products::list(&version.tree(), deleted),
        );
        if let Some((file, _)) = changed {
            return Err(Some(format!("{} has changed", self.inputs.invocation.context.name(file))));
        }
        let ListedLayer { mut files, entries } = listed.map_err(|_| damaged())?;
        if tree::fingerprint_of(&files.tree, &entries) != index.fingerprint {
            return Err(damaged());
        }
        self.relocate(&index, &mut files).map_err(|_| damaged())?;
        self.restore_log(&index, &files.tree).map_err(|_| damaged())?;
        Ok(Build {
            files: Arc::new(files),
            dependencies: signatures.into_iter().map(|(file, _)| file).collect(),
            run: index.run,
            _version: Some(version),
        })
    }

    fn relocate(&self, index: &SetupIndex, files: &mut BuiltFiles) -> io::Result<()> {
        let Some(((old, holding), new)) = index.root_folder.as_ref().zip(self.root_folder.as_ref())
        else {
            return Ok(());
        };
        let relocated = self.inputs.invocation.folder.scratch().join("relocated");
        let holding = Vec::from_iter(holding.iter().map(PathBuf::from));
        relocation::relocate(&holding, (&files.tree, Path::new(old)), (&relocated, new))?;
        files.relocated = Some(relocated);
        Ok(())
    }

    fn restore_log(&self, index: &SetupIndex, tree: &Path) -> io::Result<()> {
        let log = fs::read(tree.with_file_name(evidence::SETUP_LOG))?;
        if digest::sha256_bytes(&log) != index.log {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // This run may know of more secrets than the one that made the log.
        fs::write(self.log(), self.inputs.invocation.redactor.bytes(&log, Scope::Pieces))
    }

    fn log(&self) -> PathBuf {
        self.inputs.invocation.folder.evidence().join(evidence::SETUP_LOG)
    }

    /// Moves the build in `folder` to the cache if it has `signatures`, and there is room for it.
    pub fn keep(
        &self,
        folder: &Path,
        key: SetupKey,
        run: &SetupRun,
        products: Products,
        signatures: Option<Vec<(PathBuf, Signature)>>,
    ) -> io::Result<(BuiltFiles, Option<CacheVersion>)> {
        let mut layer = products::list(&folder.join(TREE), products.deleted)?;
        let Some((cache, signatures)) = self.cache.as_ref().zip(signatures) else {
            return Ok((layer.files, None));
        };
        let size = layer.entries.iter().map(|entry| tree::disk_size(&entry.metadata)).sum();
        let indexed = self.write_index(folder, key, run, &layer, &signatures);
        let version = indexed.and_then(|()| cache.put(folder, size));
        let version = version.inspect_err(|error| tracing::debug!(%error, "kept no build")).ok();
        if let Some(version) = &version {
            layer.files.tree = version.tree();
        }
        Ok((layer.files, version))
    }

    fn write_index(
        &self,
        folder: &Path,
        key: SetupKey,
        run: &SetupRun,
        ListedLayer { files, entries }: &ListedLayer,
        signatures: &[(PathBuf, Signature)],
    ) -> io::Result<()> {
        // Otherwise a crash could cost a file its content, and leave its `stat` result as it was.
        let regular = entries.iter().filter(|entry| entry.metadata.is_file());
        copy::sync_all(&Vec::from_iter(regular.map(|entry| entry.path.clone())))?;
        let log = folder.join(evidence::SETUP_LOG);
        fs::copy(self.log(), &log)?;
        let root_folder = self.root_folder.as_ref().map(|root| {
            let holding = relocation::holding(root, &files.tree, entries);
            (root.into(), holding.into_iter().map(OsString::from).collect())
        });
        let reused_from = Some(self.inputs.invocation.folder.id().to_owned());
        let index = SetupIndex {
            key,
            run: SetupRun { reused_from, ..run.clone() },
            // Syncing a file that its owner may not read has moved its ctime.
            fingerprint: tree::fingerprint(&files.tree)?,
            log: files::sha256(&log)?,
            deleted: files.deleted.iter().map(OsString::from).collect(),
            root_folder,
        };
        let mut bytes = serde_json::to_vec(&index)?;
        bytes.push(b'\n');
        for (file, signature) in signatures {
            bytes.extend([signature, file.as_os_str().as_encoded_bytes(), &[0]].concat());
        }
        cache::write_sealed(&folder.join(INDEX), bytes);
        Ok(())
    }
}

fn decode(bytes: Vec<u8>) -> Option<(SetupIndex, Vec<(PathBuf, Signature)>)> {
    let (line, mut rest) = bytes.split_at(memchr::memchr(b'\n', &bytes)? + 1);
    let mut signatures = Vec::new();
    while let Some((signature, after)) = rest.split_first_chunk() {
        let end = memchr::memchr(0, after)?;
        signatures.push((path::from_bytes(&after[..end]), *signature));
        rest = &after[end + 1..];
    }
    Some((serde_json::from_slice(line).ok()?, signatures))
}
