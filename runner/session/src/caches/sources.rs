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

use super::layer::Fingerprint;
use crate::preflight::Inputs;
use files::disk::FileSystem;
use files::{FileStamp, stamp};
use model::plan::Plan;
use sandbox::{Layers, Write};
use tools::language::{Compiler, Installations};

pub struct Sources<'a> {
    pub plan: &'a Plan,
    pub installations: &'a dyn Installations,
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
    pub fn new(inputs: &'a Inputs, plan: &'a Plan) -> Self {
        let Inputs { invocation, suite, artifacts, .. } = inputs;
        let installations = &*suite.installations;
        let digest_of_inputs = |compiler| {
            let mut hash = Sha256::new();
            for file in installations.compiler_inputs(compiler, &inputs.project_view()) {
                if let Ok(metadata) = fs::metadata(file) {
                    hash.update(FileStamp::of(&metadata).bytes());
                }
            }
            hash
        };
        let others = suite.shared.iter().map(PathBuf::as_path);
        Self {
            plan,
            installations,
            started: invocation.folder.started(),
            watched: artifacts.locations().into_iter().chain(others).collect(),
            altered: HashSet::new(),
            compilers: digest_of_inputs(Compiler::Interpreter),
            rewriters: digest_of_inputs(Compiler::TestRunner),
            file_systems: Mutex::default(),
        }
    }

    pub fn without_written(self, writes: &'a [Write], layers: &'a Layers) -> Self {
        let mut altered = layers.adapted();
        altered.extend(writes.iter().map(|write| &*write.host));
        Self { altered, ..self }
    }

    /// The stamp that the file `compiled` must have. None if it must not be kept.
    pub fn stamp(&self, compiled: &Path) -> Option<Fingerprint> {
        let source = self.installations.source_of(compiled)?;
        let is_plain = self.installations.compiler_of(compiled) == Some(Compiler::Interpreter);
        // Only the interpreter's own bytecode is told of its source's new path.
        if !is_plain && !self.plan.abilities.keeps_paths
            || self.altered.contains(&*source)
            || !self.watched.is_empty()
                && source.ancestors().any(|part| self.watched.contains(part))
            || !self.plan.mounts.show(&source) && !self.plan.was_built(&source)
        {
            return None;
        }
        let source = self.on_disk(source);
        let tools = if is_plain { &self.compilers } else { &self.rewriters };
        let metadata = fs::metadata(&source).ok()?;
        let mut stamp = tools.clone().chain_update(FileStamp::of(&metadata).bytes());
        if self.file_system(&source, &metadata) == FileSystem::Memory {
            stamp.update(fs::read(&source).ok()?);
        }
        Some(stamp.finalize().into())
    }

    /// Where the file is that the suite finds at `host`.
    pub fn on_disk(&self, host: PathBuf) -> PathBuf {
        self.plan.built_file(&host).unwrap_or(host)
    }

    fn file_system(&self, file: &Path, metadata: &fs::Metadata) -> FileSystem {
        let mut known = self.file_systems.lock().unwrap_or_else(PoisonError::into_inner);
        *known.entry(metadata.dev()).or_insert_with(|| FileSystem::at(file))
    }

    /// Like [`Self::stamp`], for a file that this run wrote. The source must not have changed since the
    /// run began.
    pub fn stamp_of_new(&self, compiled: &Path) -> Option<Fingerprint> {
        let (stamp, source) = (self.stamp(compiled)?, self.installations.source_of(compiled)?);
        // Nobody writes in the layer that the set-up built.
        if self.plan.was_built(&source) {
            return Some(stamp);
        }
        let file = fs::File::open(&source).ok()?;
        let metadata = file.metadata().ok()?;
        let (file_system, file_stamp) =
            (self.file_system(&source, &metadata), FileStamp::of(&metadata));
        let will_show_edits =
            file_system == FileSystem::Memory || stamp::will_show_writes(&file, &file_stamp);
        if will_show_edits && stamp::has_settled(file_system, &file_stamp, self.started) {
            Some(stamp)
        } else {
            None
        }
    }
}
