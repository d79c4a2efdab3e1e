//! What the sandbox's processes mapped, observed from outside: files as code, and a GPU's nodes.

mod devices;
mod mapped_files;
mod maps;
mod perf;
mod ring;
mod sample;
mod seccomp;

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::devices::DevicesSeen;
use self::devices::WatchedDevices;
use self::mapped_files::MappedFiles;
use self::{perf::Perf, sample::Sampler, seccomp::Seccomp};
use common::{Error, Result, Sha256};
use files::OrCannot;
use model::plan::Instruction;
use model::{Capture, SandboxPath};

/// The pause between two samples, where sampling is the only source.
const INTERVAL: Duration = Duration::from_millis(5);

/// A sandbox whose command has not started yet.
pub struct Target<'a> {
    /// The host's id of the process that the suite will descend from.
    pub pid: i32,
    /// Whether the sandbox has a PID namespace, with `pid` as its first process.
    pub has_own_proc: bool,
    pub root: BorrowedFd<'a>,
    /// Where overlays may be mounted.
    pub layers: Vec<PathBuf>,
    /// The device nodes whose mappings are to be counted, each with its real path in the sandbox.
    pub nodes: BTreeMap<PathBuf, PathBuf>,
    /// Puts the suite under a seccomp program, and returns its listener.
    pub install_filter: &'a dyn Fn(Vec<Instruction>) -> Result<OwnedFd>,
}

/// A file that a process of the suite mapped as code.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct MappedFile {
    pub path: SandboxPath,
    /// None if it was deleted or replaced before it could be read.
    pub sha256: Option<Sha256>,
}

impl MappedFile {
    fn new(path: &Path, sha256: Option<Sha256>) -> Self {
        Self { path: SandboxPath::new(path), sha256 }
    }
}

/// Counts of the events that may have kept a mapping from being seen.
#[derive(Default)]
pub struct Disturbance {
    pub lost: u64,
    pub interrupted: u64,
    pub denied: u64,
}

/// All that was seen of a suite.
pub struct Observed {
    pub files: Vec<MappedFile>,
    pub devices: DevicesSeen,
    pub disturbance: Disturbance,
}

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

    /// Takes in the last events. Every process of the suite has ended.
    fn finish(self: Box<Self>) -> Disturbance;
}

pub struct Observer {
    pub capture: Capture,
    /// Why the best source is not in use.
    pub obstacle: Option<Error>,
    /// None once it has finished.
    source: Option<Box<dyn MappingSource>>,
    mapped_files: Arc<MappedFiles>,
    devices: Arc<WatchedDevices>,
    /// The caller's limit on open files, which the next sandbox must inherit.
    limit: Rlimit,
}

impl Observer {
    /// Uses the source asked for, or else the first that the host allows.
    pub fn attach(target: &Target, asked: Option<Capture>) -> Result<Self> {
        // Files stay open while they wait to be hashed. The sandbox has its own limit by now.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let root = target.root.try_clone_to_owned().cannot("copy a descriptor")?;
        let mapped_files = Arc::new(MappedFiles::new(root, target.layers.clone()));
        let devices = Arc::new(WatchedDevices::new(target.nodes.clone()));
        let open = |capture| -> Result<(Capture, Box<dyn MappingSource>)> {
            let (files, devices) = (Arc::clone(&mapped_files), Arc::clone(&devices));
            let source: Box<dyn MappingSource> = match capture {
                Capture::Perf => Box::new(Perf::open(target.pid, files, devices)?),
                Capture::Seccomp => Box::new(Seccomp::open(target, files, devices)?),
                Capture::Sample => Box::new(Sampler::every(INTERVAL, target, files, devices)),
            };
            Ok((capture, source))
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
        Ok(Self { capture, obstacle, source: Some(source), mapped_files, devices, limit })
    }

    /// What the processes that run before the suite have mapped of the nodes, up to now.
    pub fn devices_so_far(&mut self) -> Result<DevicesSeen> {
        self.source().catch_up()?;
        Ok(self.devices.seen().clone())
    }

    /// Forgets all that has been seen, so that nothing of sealrun's own counts for the suite.
    pub fn begin(&mut self) -> Result<()> {
        self.source().begin()?;
        *self.devices.seen() = DevicesSeen::default();
        Ok(())
    }

    pub fn suite_started(&mut self, launcher: i32) {
        self.source().suite_started(launcher);
    }

    /// Call this after the suite has ended, and before its sandbox goes.
    pub fn finish(mut self) -> Observed {
        self.stop().expect("only this and `drop` stop it")
    }

    fn source(&mut self) -> &mut dyn MappingSource {
        self.source.as_deref_mut().expect("it has not finished")
    }

    fn stop(&mut self) -> Option<Observed> {
        let disturbance = self.source.take()?.finish();
        let files = self.mapped_files.close();
        let _ = setrlimit(Resource::Nofile, self.limit);
        Some(Observed { files, devices: self.devices.seen().clone(), disturbance })
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.stop();
    }
}
