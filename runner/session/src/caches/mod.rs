//! What one run leaves to save the next one work, apart from copies of the checkout and artifacts.
//!
//! `run` gets what earlier runs wrote. The other commands must not depend on anything that a suite
//! wrote, so they get only bytecode that sealrun compiled itself.

mod compiled;
mod edits;
mod kernels;
mod layer;
mod sources;
mod written;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use self::compiled::WantedBytecode;
use self::layer::CacheLayer;
use self::sources::Sources;
use crate::preflight::Inputs;
use common::status;
use files::cache::CacheKind;
use model::plan::Plan;
use model::{Run, Series};
use project::TOOLS;
use sandbox::Prepared;

#[derive(Default)]
pub struct RunCaches(Mutex<Option<CacheLayer>>);

/// The first run of `--twice` must not start on what an earlier run left.
fn gets_written_caches(Inputs { invocation, .. }: &Inputs) -> bool {
    invocation.policy.shows_earlier_caches && invocation.request.series != Series::Twice
}

/// The runs of `--repeat` must all start alike.
fn keeps_written_caches(inputs: &Inputs) -> bool {
    gets_written_caches(inputs) && inputs.invocation.request.series == Series::Once
}

/// Call this before the suite starts.
pub fn restore_kernels(inputs: &Inputs, plan: &Plan, prepared: &Prepared) {
    if keeps_written_caches(inputs) {
        kernels::restore(inputs, plan, prepared);
    }
}

impl RunCaches {
    /// Finds what is still valid for `plan`.
    pub fn open(inputs: &Inputs, plan: &Plan) -> Self {
        let staging = inputs.invocation.folder.scratch().join("cache");
        let sources = Sources::new(inputs, plan);
        Self(Mutex::new(if gets_written_caches(inputs) {
            // What was built against the stub GPU is not for a real one.
            let cache = inputs.cache(CacheKind::WRITTEN, &inputs.gpu.facts.mode.to_string());
            let stamp = |host: &Path, place: &Path| written::stamp(&sources, host, place);
            cache.map(|cache| CacheLayer::open(cache, false, staging, plan, stamp))
        } else {
            let cache = inputs.cache(CacheKind::BYTECODE, "");
            let stamp = |host: &Path, _: &Path| sources.stamp(host);
            cache.map(|cache| CacheLayer::open(cache, true, staging, plan, stamp))
        }))
    }

    fn layer(&self) -> MutexGuard<'_, Option<CacheLayer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tree(&self) -> Option<PathBuf> {
        self.layer().as_ref()?.tree()
    }

    /// Takes from the layers what is worth keeping. The sandbox must be gone. Returns the bytecode for
    /// [`Self::compile`] to make, once the layers have been released.
    pub fn save(
        &self,
        inputs: &Inputs,
        plan: &Plan,
        prepared: &Prepared,
        run: &Run,
    ) -> Vec<WantedBytecode> {
        // A process that a signal ended may have left a lock file behind.
        let was_stopped = run.interrupted_by.is_some()
            || run.timed_out
            || run.killed_for_memory > 0
            || run.exit_code > status::of_signal(0);
        let is_of_use =
            keeps_written_caches(inputs) || !gets_written_caches(inputs) && !was_stopped;
        if !is_of_use {
            return Vec::new();
        }
        let mut layer = self.layer();
        let Some(layer) = layer.as_mut() else { return Vec::new() };
        // The list of changes reports a layer that cannot be read.
        let Ok(writes) = prepared.layers.writes() else { return Vec::new() };
        let sources = Sources::new(inputs, plan).without_written(&writes, &prepared.layers);
        if !gets_written_caches(inputs) {
            return compiled::wanted(inputs, layer, &sources, &writes);
        }
        let extensions = kernels::extension_files(inputs, prepared, &writes);
        // Looking for edits takes a walk through the checkout, so only a run that built something does.
        let has_built =
            !extensions.is_empty() || writes.iter().any(|it| TOOLS.is_build_folder(&it.host));
        let has_edited = has_built
            && (edits::by_the_suite(plan, &writes) || edits::on_the_host(inputs, &run.reads));
        // torch makes this file while it builds an extension, and waits for as long as it finds one.
        let keeps_extensions = !has_edited && !extensions.iter().any(|file| file.ends_with("lock"));
        let kernels =
            if was_stopped { Vec::new() } else { kernels::folders(inputs, keeps_extensions) };
        written::save(inputs, layer, &sources, &writes, has_edited, &kernels);
        kernels::keep(inputs, plan, prepared, &kernels);
        Vec::new()
    }
}
