//! Prepares once for running a suite, and then runs it any number of times.
//!
//! ```text
//! Invocation::new     reads the configuration, and makes the run's folder
//! Session::prepare    the preflight: the host, the work tree, the artifacts and the GPU
//! Session::attempt    plans a sandbox, runs the suite in it, and returns what happened
//! carry_out           does all of that for a command, and ends with the verdict and the evidence
//! ```
//!
//! Each stage returns facts, and leaves it to the verdict to say what follows from them.

mod artifacts;
mod attempt;
mod caches;
mod conclusion;
mod cuda;
mod execution;
mod hints;
mod holding;
mod invocation;
mod lock;
mod patching;
mod planning;
mod preflight;
mod preview;
mod provenance;
mod python;
mod reads;
mod report_files;
mod reports;
mod request;
mod secret_files;
mod secrets;
mod suite;
mod work_tree;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use self::artifacts::Artifacts;
pub use self::artifacts::is_absent;
pub use self::attempt::{Attempt, AttemptSpec, Writes};
use self::caches::Caches;
pub use self::conclusion::carry_out;
pub use self::invocation::Invocation;
use self::lock::Locks;
use self::planning::Slot;
pub use self::preview::preview;
pub use self::request::{Options, Request};
use self::suite::Suite;
use self::work_tree::WorkTree;
use model::{Gpu, GpuMode, GpuProbe, Level};
use sandbox::AvailableIsolation;
use sandbox::gpu::Passthrough;

/// All that attempts have in common. An attempt changes none of it, apart from adding to the caches.
pub struct Session<'a> {
    pub invocation: &'a Invocation,
    available: AvailableIsolation,
    gpu: Passthrough,
    /// What the first attempt's probe showed of a real GPU.
    gpu_probe: OnceLock<GpuProbe>,
    suite: Suite,
    tree: WorkTree,
    artifacts: Artifacts,
    locks: Locks,
    caches: Caches,
    /// The installed Python files that are not as their packages list them.
    patched_files: Vec<PathBuf>,
    /// The notices for a suite that turns out to use Python.
    python_notices: Vec<String>,
    /// The scratch folders, each with its plan, that no attempt is using.
    idle_slots: Mutex<Vec<Slot>>,
    slots_made: AtomicUsize,
    attempts_made: AtomicU32,
}

impl Session<'_> {
    pub fn gpu(&self) -> &Gpu {
        &self.gpu.facts
    }

    /// What attempts that run at the same time would have to share, if anything.
    pub fn shared_by_attempts(&self) -> Option<&'static str> {
        let shared = [
            (self.gpu.facts.mode != GpuMode::None, "the GPU"),
            (self.available.level == Level::Guarded, "the host's /tmp and ports"),
            (
                self.invocation.settings.network
                    || !self.invocation.settings.openings.ports.is_empty(),
                "the host's ports",
            ),
        ];
        shared.into_iter().find_map(|(is_so, what)| is_so.then_some(what))
    }
}
