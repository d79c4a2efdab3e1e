//! What the sandbox's processes mapped, observed from outside: files as code, and a GPU's nodes.

mod devices;
mod mapped_files;
mod maps;
mod perf;
mod ring;
mod sample;
mod seccomp;

use std::sync::Arc;

use self::devices::WatchedDevices;
use self::mapped_files::MappedFiles;
use self::perf::Perf;
use self::sample::Sampler;
use self::seccomp::Seccomp;
use crate::backend::Sandbox;
pub use crate::data::{DevicesSeen, Disturbance, MappedFile, Observed};
use crate::gpu::Passthrough;
use crate::open_files;
use common::{Error, Result};
use files::OrCannot;
use model::Capture;
use model::plan::Plan;

/// One way of learning of mappings.
trait MappingSource {
    /// Records the device mappings that have been made so far. The suite has not begun.
    fn catch_up(&mut self) -> Result<()> {
        Ok(())
    }

    /// The code that is mapped from now on is the suite's. No earlier process is still running.
    fn begin(&mut self) -> Result<()> {
        Ok(())
    }

    /// The command has been executed; until then its process mapped only sealrun. `launcher` is its
    /// parent, by the id that it has in the sandbox.
    fn suite_started(&mut self, _launcher: i32) {}

    /// Takes in the last events. Every process of the suite has ended. It may be called twice.
    fn finish(&mut self) -> Disturbance;
}

/// Where the sources record what they see.
struct Recorder {
    files: MappedFiles,
    devices: WatchedDevices,
    /// The process that the suite descends from, where the sandbox's process table is the host's.
    ancestor: Option<i32>,
}

pub struct Observer {
    pub capture: Capture,
    /// Why the best source is not in use.
    pub obstacle: Option<Error>,
    source: Box<dyn MappingSource>,
    recorder: Arc<Recorder>,
}

/// Starts watching what the processes of `sandbox` will map, by the source that was `asked` for or
/// else by the best that this host allows. The command must not have started yet.
pub fn observe(
    plan: &Plan,
    sandbox: &Sandbox,
    gpu: &Passthrough,
    asked: Option<Capture>,
) -> Result<Observer> {
    // Files stay open while they wait to be hashed.
    open_files::raise_limit();
    let root = sandbox.root().try_clone_to_owned().cannot("copy a descriptor")?;
    // A sandbox that has a `/dev` of its own shows each node at its usual path.
    let nodes = gpu.real_nodes.iter().map(|(usual, real)| {
        (usual.clone(), if plan.abilities.can_hide { usual } else { real }.clone())
    });
    let init = sandbox.init_pid();
    let recorder = Arc::new(Recorder {
        files: MappedFiles::new(root, sandbox.overlays.clone()),
        devices: WatchedDevices::new(nodes.collect()),
        ancestor: if plan.abilities.has_private_processes { None } else { Some(init) },
    });
    let open = |capture| -> Result<(Capture, Box<dyn MappingSource>)> {
        let recorder = Arc::clone(&recorder);
        Ok(match capture {
            Capture::Perf => (capture, Box::new(Perf::open(init, recorder)?)),
            Capture::Seccomp => (capture, Box::new(Seccomp::open(sandbox, recorder)?)),
            Capture::Sample => (capture, Box::new(Sampler::new(recorder, true))),
        })
    };
    let mut obstacle = None;
    let (capture, source) = match (open(asked.unwrap_or(Capture::Perf)), asked) {
        (Ok(opened), _) => opened,
        (Err(error), Some(capture)) => {
            let cure = error.cure.as_ref().map_or(String::new(), |cure| format!("{cure}, or "));
            let cure = cure + "leave out `--capture` to use the first source that works";
            let message = format!("this host does not allow `--capture {capture}`: {error}");
            return Err(Error::host(message).cure(cure));
        }
        (Err(error), None) => {
            tracing::debug!(cause = ?error.message, "perf capture is not available");
            obstacle = Some(error);
            open(Capture::Seccomp).or_else(|error| {
                tracing::debug!(cause = ?error.message, "seccomp capture is not available");
                open(Capture::Sample)
            })?
        }
    };
    Ok(Observer { capture, obstacle, source, recorder })
}

impl Observer {
    /// What the processes that run before the suite have mapped of the nodes, up to now.
    pub(crate) fn devices_so_far(&mut self) -> Result<DevicesSeen> {
        self.source.catch_up()?;
        Ok(self.recorder.devices.seen().clone())
    }

    /// Forgets all that has been seen, so that nothing of sealrun's own counts for the suite.
    pub fn begin(&mut self) -> Result<()> {
        self.source.begin()?;
        *self.recorder.devices.seen() = DevicesSeen::default();
        Ok(())
    }

    pub fn suite_started(&mut self, launcher: i32) {
        self.source.suite_started(launcher);
    }

    /// Call this after the suite has ended, and before its sandbox goes.
    pub fn finish(mut self) -> Observed {
        let disturbance = self.source.finish();
        let files = self.recorder.files.close();
        Observed { files, devices: self.recorder.devices.seen().clone(), disturbance }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.source.finish();
        self.recorder.files.close();
    }
}
