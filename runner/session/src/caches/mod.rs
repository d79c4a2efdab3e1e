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

use self::compiled::Wanted;
use self::layer::CacheLayer;
use self::sources::Sources;
use super::Session;
use common::status;
use files::cache::{Cache, CacheKind};
use files::disk::FileSystem;
use model::plan::Plan;
use model::{Level, Run, Series};
use sandbox::Prepared;
use tools::toolchains;

#[derive(Default)]
pub struct Caches(Mutex<Option<CacheLayer>>);

impl Caches {
    fn layer(&self) -> MutexGuard<'_, Option<CacheLayer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tree(&self) -> Option<PathBuf> {
        self.layer().as_ref()?.tree()
    }
}

impl Session<'_> {
    /// The first run of `--twice` must not start on what an earlier run left.
    fn gets_written_caches(&self) -> bool {
        self.invocation.policy.shows_earlier_caches
            && self.invocation.request.series != Series::Twice
    }

    /// The runs of `--repeat` must all start alike.
    fn keeps_written_caches(&self) -> bool {
        self.gets_written_caches() && self.invocation.request.series == Series::Once
    }

    /// Each checkout has its own, and so does each image and each way of placing the checkout.
    pub(super) fn cache(&self, kind: CacheKind, variant: &str) -> Option<Cache> {
        let image = self.suite.image.as_ref().map(|image| image.digest());
        let key = [
            self.invocation.root().as_os_str().as_encoded_bytes(),
            image.as_deref().unwrap_or_default().as_bytes(),
            &[(self.available.level == Level::Guarded).into()],
            variant.as_bytes(),
        ];
        self.invocation.caches.get(kind, &key).filter(|_| self.invocation.will_run)
    }

    /// None on tmpfs, where `stat` does not show that a suite has written to a copy through a
    /// mapping.
    pub(super) fn cache_for_copies(&self) -> Option<Cache> {
        if self.invocation.caches.file_system() == FileSystem::Memory {
            return None;
        }
        // Hiding the ignored files and showing them again would mean copying them again.
        let shows_all = self.invocation.policy.shows_ignored_files;
        self.cache(CacheKind::COPY, if shows_all { "all" } else { "commit" })
    }

    /// Finds what is still valid for `plan`.
    pub(super) fn open_caches(&self, plan: &Plan) {
        let (workshop, sources) =
            (self.invocation.folder.scratch().join("cache"), Sources::new(self, plan));
        *self.caches.layer() = if self.gets_written_caches() {
            // What was built against the stub GPU is not for a real one.
            let cache = self.cache(CacheKind::WRITTEN, &self.gpu.facts.mode.to_string());
            let stamp = |host: &Path, place: &Path| written::stamp(&sources, host, place);
            cache.map(|cache| CacheLayer::open(cache, false, workshop, &plan.mounts, stamp))
        } else {
            let stamp = |host: &Path, _: &Path| sources.stamp(host);
            self.cache(CacheKind::BYTECODE, "")
                .map(|cache| CacheLayer::open(cache, true, workshop, &plan.mounts, stamp))
        };
    }

    /// Call this before the suite starts.
    pub(super) fn lend_kernels(&self, plan: &Plan, prepared: &Prepared) {
        if self.keeps_written_caches() {
            kernels::lend(self, plan, prepared);
        }
    }

    /// Takes from the layers what is worth keeping. The sandbox must be gone. Returns the bytecode for
    /// [`Self::compile`] to make, once the layers have been released.
    pub(super) fn save_caches(&self, plan: &Plan, prepared: &Prepared, run: &Run) -> Vec<Wanted> {
        // A process that a signal ended may have left a lock file behind.
        let was_stopped = run.interrupted_by.is_some()
            || run.timed_out
            || run.killed_for_memory > 0
            || run.exit_code > status::of_signal(0);
        let mut layer = self.caches.layer();
        let is_of_use = self.keeps_written_caches() || !self.gets_written_caches() && !was_stopped;
        let Some(layer) = layer.as_mut().filter(|_| is_of_use) else { return Vec::new() };
        // The list of changes reports a layer that cannot be read.
        let Ok(writes) = prepared.layers.writes() else { return Vec::new() };
        let sources = Sources::new(self, plan).without_written(&writes, &prepared.layers);
        if !self.gets_written_caches() {
            return compiled::wanted(self, layer, &sources, &writes);
        }
        // Looking for edits takes a walk through the checkout, so only a run that built something
        // does.
        let has_built = writes.iter().any(|write| toolchains::is_build_folder(&write.host))
            || kernels::has_extensions(self, prepared, &writes);
        let has_edited = has_built
            && (edits::by_the_suite(plan, &writes) || edits::on_the_host(self, &run.reads));
        let keeps_extensions = !has_edited && !kernels::has_left_lock(self, prepared, &writes);
        let kernels =
            if was_stopped { Vec::new() } else { kernels::folders(self, keeps_extensions) };
        written::save(self, layer, &sources, &writes, has_edited, &kernels);
        kernels::keep(self, plan, prepared, &kernels);
        Vec::new()
    }
}
