//! Ties a bytecode file to its source.
//!
//! Python compares only the source's size, and its mtime to the second. Here the source's whole `stat`
//! result must be as it was, so no edit goes unnoticed. On tmpfs, where that is not enough, its
//! content must be too.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::layer::Stamp;
use crate::Session;
use files::disk::FileSystem;
use files::{FileStamp, path, stamp};
use model::plan::Plan;
use sandbox::{Layers, Write};
use tools::runners;
use tools::toolchains::python::{Installation, bytecode};

pub struct Sources<'a> {
    pub plan: &'a Plan,
    started: SystemTime,
    /// sealrun watches whether files in these are opened, and bytecode would stand in for them.
    watched: HashSet<&'a Path>,
    /// The suite had other content in these files than the host has.
    altered: HashSet<&'a Path>,
    /// Stands for the interpreters.
    compilers: Sha256,
    /// Also stands for what decides how a test runner rewrites a module.
    rewriters: Sha256,
    /// By device.
    file_systems: Mutex<HashMap<u64, FileSystem>>,
}

impl<'a> Sources<'a> {
    pub fn new(session: &'a Session, plan: &'a Plan) -> Self {
        let Session { invocation, suite, artifacts, patched_files, .. } = session;
        let with_files = |mut hash: Sha256, files: Vec<PathBuf>| {
            let found = files.iter().filter_map(|file| fs::metadata(file).ok());
            found.for_each(|metadata| hash.update(FileStamp::of(&metadata).bytes()));
            hash
        };
        let interpreters =
            suite.pythons.iter().flat_map(Installation::interpreters).map(|(_, file)| file);
        let compilers = with_files(Sha256::new(), interpreters.collect());
        let sites = Vec::from_iter(suite.pythons.iter().flat_map(Installation::all_sites).cloned());
        let folders = path::upward(&invocation.cwd, invocation.root());
        let rewriters = with_files(compilers.clone(), runners::rewriter_inputs(&sites, folders));
        let others = suite.shared.iter().chain(patched_files).map(PathBuf::as_path);
        let watched = artifacts.locations().into_iter().chain(others).collect();
        let started = invocation.folder.started();
        let (altered, file_systems) = (HashSet::new(), Mutex::default());
        Self { plan, started, watched, altered, compilers, rewriters, file_systems }
    }

    pub fn without_written(self, writes: &'a [Write], layers: &'a Layers) -> Self {
        let mut altered = layers.adapted();
        altered.extend(writes.iter().map(|write| &*write.host));
        Self { altered, ..self }
    }

    /// The stamp that the file `compiled`, in a `__pycache__` folder, must have. None if it must not be kept.
    pub fn stamp(&self, compiled: &Path) -> Option<Stamp> {
        let source = bytecode::source_of(compiled)?;
        let is_plain = bytecode::is_plain(compiled);
        // Only Python's own bytecode is told of its source's new path, which at `guarded` is the run's.
        if !is_plain && self.plan.guarded_root.is_some()
            || self.altered.contains(&*source)
            || !self.watched.is_empty()
                && source.ancestors().any(|part| self.watched.contains(part))
            || !self.plan.mounts.show(&source)
        {
            return None;
        }
        let tools = if is_plain { &self.compilers } else { &self.rewriters };
        let metadata = fs::metadata(&source).ok()?;
        let mut stamp = tools.clone().chain_update(FileStamp::of(&metadata).bytes());
        if self.file_system(&source, &metadata) == FileSystem::Memory {
            stamp.update(fs::read(&source).ok()?);
        }
        Some(stamp.finalize().into())
    }

    fn file_system(&self, file: &Path, metadata: &fs::Metadata) -> FileSystem {
        let mut known = self.file_systems.lock().unwrap_or_else(PoisonError::into_inner);
        *known.entry(metadata.dev()).or_insert_with(|| FileSystem::at(file))
    }

    /// Like [`Self::stamp`], for a file that this run wrote. The source must not have changed since the
    /// run began.
    pub fn stamp_of_new(&self, compiled: &Path) -> Option<Stamp> {
        let (stamp, source) = (self.stamp(compiled)?, bytecode::source_of(compiled)?);
        let file = fs::File::open(&source).ok()?;
        let metadata = file.metadata().ok()?;
        let (file_system, file_stamp) =
            (self.file_system(&source, &metadata), FileStamp::of(&metadata));
        let will_show_edits =
            file_system == FileSystem::Memory || stamp::will_show_writes(&file, &file_stamp);
        (will_show_edits && stamp::has_settled(file_system, &file_stamp, self.started))
            .then_some(stamp)
    }
}
