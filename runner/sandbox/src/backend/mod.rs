//! Runs a plan: in Linux namespaces, or else on a copy of the files under Landlock.
//!
//! ```text
//! sealrun (supervisor)     stays outside; relays output, forwards signals and keeps the time
//!   intermediate process   a fresh sealrun that creates the namespaces, as in runc and youki
//!     init                 builds the root, reaps orphans, and ends every process when it ends
//!       idle process       keeps the sandbox's process table from being a single chain
//!       launcher           leads the suite's process group, as a shell would
//!         the command
//! ```

mod cgroup;
mod channel;
mod guarded;
mod in_root;
mod init;
mod intermediate;
mod landlock;
mod launcher;
mod levels;
mod loopback;
mod mounts;
mod namespaces;
mod oci;
mod one_mount;
mod privileges;
mod procfs;
mod products;
mod reaper;
mod refusals;
mod rootfs;
mod sockets;
mod steps;
mod streams;
mod supervise;
mod terminal;
mod tracer;
mod workspace;
mod written;
mod youki;

use std::ffi::OsString;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::Duration;
use std::{fs, io};

use self::cgroup::Cgroup;
use self::channel::{Channel, Degraded, FromSandbox, Launch, Setup, Step, ToSandbox};
use self::workspace::mirror::{self, MemoryOverlay};
use self::workspace::overlay;
use crate::data::{Ending, Hits};
use crate::network::Listeners;
use crate::{container, descriptor_path, open_files};
use common::{Error, Result};
use files::own_process::Dialogue;
use files::{OrCannot, own_process, path};
use model::plan::Plan;
use model::{Engine, Isolation, SandboxPath, Workspace};

pub(crate) use in_root::open_in_root;
pub use intermediate::{ARGUMENT, main as intermediate_main};
pub use levels::AvailableIsolation;
pub use products::ProductWatch;
pub use sockets::SocketSource;
pub use steps::Prepared;
pub use workspace::Layers;

/// Fails on a system that can make no sandbox at all. On Linux some level always works.
pub fn require_linux() -> Result<()> {
    Ok(())
}

/// Waits until all that was written to the file system of `folder` is on its disk.
pub(crate) fn sync_disk(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::syncfs(fs::File::open(folder)?)?)
}

/// A sandbox that is set up. Dropping it ends everything inside.
pub struct Sandbox {
    started: Started,
    launch: Launch,
    /// Where overlays are mounted.
    pub(crate) overlays: Vec<PathBuf>,
    /// This field comes last, so that the cgroup is removed after the processes in it have ended.
    group: Option<Cgroup>,
}

/// The intermediate process and init, waiting for orders.
struct Started {
    root: OwnedFd,
    init: i32,
    listeners: Listeners,
    in_memory: Vec<MemoryOverlay>,
    degraded: Degraded,
    intermediate: Intermediate,
}

/// The intermediate process waits for init, which ends when its channel closes.
struct Intermediate {
    process: Child,
    channel: Channel,
}

impl Intermediate {
    /// It does nothing until it is told what to set up.
    fn start() -> Result<Self> {
        let (channel, far_end) = Channel::pair()?;
        let process = own_process::command()
            .arg(ARGUMENT)
            .env_clear()
            // The cure for a refused step depends on these.
            .envs(container::variables())
            .stdin(far_end)
            .spawn()
            .cannot("start the sandbox's first process")?;
        Ok(Self { process, channel })
    }
}

impl Drop for Intermediate {
    fn drop(&mut self) {
        self.channel.close();
        let _ = self.process.wait();
    }
}

enum SetupError {
    /// The kernel would not mount the checkout's overlay; a copy may work.
    Overlay(String),
    Other(Error),
}

type SetupResult<T> = Result<T, SetupError>;

impl SetupError {
    fn into_error(self) -> Error {
        match self {
            Self::Overlay(cause) => Error::host(cause).cure("use `--workspace copy`"),
            Self::Other(error) => error,
        }
    }
}

impl From<Error> for SetupError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<SetupError> for FromSandbox {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Overlay(cause) => Self::OverlayRefused(cause),
            SetupError::Other(error) => error.into(),
        }
    }
}

impl Started {
    fn new(setup: Setup, waiting: Option<Intermediate>) -> SetupResult<Self> {
        let intermediate = waiting.map_or_else(Intermediate::start, Ok)?;
        let channel = &intermediate.channel;
        for (target, step) in &setup.steps {
            tracing::trace!(target = ?&**target, kind = step.name(), "mount");
        }
        let needs_mapping = !setup.privileged;
        channel.send(&ToSandbox::Setup(setup, open_files::callers_limit()))?;
        let (mut init, mut ready) = (None, None);
        let mut listeners = Listeners::default();
        let mut in_memory = Vec::new();
        loop {
            match channel.receive()? {
                (FromSandbox::Unshared, _) => {
                    if needs_mapping {
                        privileges::map_ids(intermediate.process.id())?;
                    }
                    channel.send(&ToSandbox::Proceed)?;
                }
                (FromSandbox::Listening, fds) => {
                    listeners.sockets.extend(fds.into_iter().map(TcpListener::from))
                }
                (FromSandbox::InMemory(overlay), mut fds) => {
                    in_memory.extend(fds.pop().map(|tmpfs| MemoryOverlay { overlay, tmpfs }))
                }
                (FromSandbox::Forked(pid), _) => init = Some(pid),
                (FromSandbox::Ready(degraded), mut fds) => ready = fds.pop().zip(Some(degraded)),
                (FromSandbox::OverlayRefused(cause), _) => return Err(SetupError::Overlay(cause)),
                (other, _) => return Err(other.into_error().into()),
            }
            // The intermediate process and init report independently, in either order.
            if let Some(init) = init
                && let Some((root, degraded)) = ready.take()
            {
                return Ok(Self { root, init, listeners, in_memory, degraded, intermediate });
            }
        }
    }
}

impl Sandbox {
    /// Sets the sandbox up, keeping what it writes under `scratch`. With no `workspace` asked
    /// for, it copies a small checkout, and a large one only where an overlay is refused.
    pub fn create(
        plan: &Plan,
        available: &AvailableIsolation,
        scratch: &Path,
        workspace: Option<Workspace>,
        notices: &mut Vec<String>,
    ) -> Result<(Self, Prepared)> {
        let mut attempt = |is_overlay_refused, folder: &str| -> SetupResult<_> {
            let scratch = scratch.join(folder);
            let prepared = match &plan.root_folder {
                Some(root_folder) => guarded::prepare(plan, root_folder, workspace)?,
                None => steps::prepare(plan, available, &scratch, workspace, is_overlay_refused)?,
            };
            let sandbox = match Self::start(&prepared, available.take_waiting()) {
                Ok(sandbox) => sandbox,
                Err(error) => {
                    prepared.layers.release();
                    return Err(error);
                }
            };
            for folder in &prepared.layers.to_copy_up {
                let inside = path::under(&sandbox.root_path(), folder);
                overlay::copy_up(&inside).cannot_at("copy", folder)?;
            }
            let degraded = &sandbox.started.degraded;
            if available.is_assumed
                && let Some(gap) = degraded.unprotected.first()
            {
                // The host has changed, and another way in may now protect more.
                return Err(Error::host(gap).into());
            }
            notices.extend(prepared.layers.notices.iter().chain(&degraded.notices).cloned());
            Ok((sandbox, prepared))
        };
        let mut result = attempt(false, "sandbox");
        if let Err(SetupError::Overlay(cause)) = &result
            && workspace != Some(Workspace::Overlay)
        {
            tracing::debug!(?cause, "an overlay was refused, so a copy is tried");
            let notice = format!("the run used a copy of the checkout: {cause}");
            result = attempt(true, "sandbox-copy");
            notices.push(notice);
        }
        result.map_err(SetupError::into_error)
    }

    /// A new sandbox on the checkout, home and `/tmp` that the last one left.
    pub fn resume(prepared: &Prepared) -> Result<Self> {
        Self::start(prepared, None).map_err(SetupError::into_error)
    }

    fn start(prepared: &Prepared, waiting: Option<Intermediate>) -> SetupResult<Self> {
        let mut setup = prepared.setup.clone();
        let is_youki = prepared.engine == Engine::Youki;
        let group = if is_youki { Some(Cgroup::make(setup.limits)?) } else { None };
        setup.youki = group.as_ref().map(|group| (&group.path).into());
        let overlays = setup.steps.iter().filter(|(_, step)| matches!(step, Step::Overlay(_)));
        let overlays = overlays.map(|(target, _)| target.to_path_buf()).collect();
        let started = Started::new(setup, waiting)?;
        if let Some(group) = &group {
            group.confirm(started.init)?;
        }
        Ok(Self { started, launch: prepared.launch.clone(), overlays, group })
    }

    fn channel(&self) -> &Channel {
        &self.started.intermediate.channel
    }

    /// The OCI runtime spec of `plan`, whose own folders would lie under `scratch`.
    pub fn spec(
        plan: &Plan,
        available: &AvailableIsolation,
        scratch: &Path,
        workspace: Option<Workspace>,
    ) -> Result<oci_spec::runtime::Spec> {
        let plan = &Plan { engine: Engine::Youki, ..plan.clone() };
        let Prepared { setup, launch, .. } =
            steps::prepare(plan, available, scratch, workspace, false)?;
        Ok(oci::spec(&setup, &launch))
    }

    /// The listeners on the sandbox's loopback, for the plan's ports and its proxy.
    pub fn listeners(&self) -> &Listeners {
        &self.started.listeners
    }

    pub fn limit_hits(&self) -> Result<Hits> {
        self.group.as_ref().map_or_else(|| Ok(Hits::default()), Cgroup::hits)
    }

    /// The sandbox's root folder. It stays whole after the suite has ended.
    pub(crate) fn root(&self) -> BorrowedFd<'_> {
        self.started.root.as_fd()
    }

    /// The same folder, as a path that this process can use while the sandbox lasts.
    pub fn root_path(&self) -> PathBuf {
        descriptor_path(&self.started.root)
    }

    /// Opens a regular file as the suite would find it.
    pub fn open(&self, file: &SandboxPath) -> io::Result<fs::File> {
        open_in_root(self.root(), file.as_inside())
    }

    /// A path at which this process finds what the suite has at `inside`, with its links followed.
    pub fn resolve(&self, inside: &SandboxPath) -> PathBuf {
        let root = self.root_path();
        path::under(&root, &path::resolve_under(&root, inside.as_inside()).real)
    }

    /// The host's id of the process that every process of the suite descends from.
    pub fn init_pid(&self) -> i32 {
        self.started.init
    }

    /// What this sandbox protects, and what it does not.
    pub fn isolation(
        &self,
        plan: &Plan,
        available: &AvailableIsolation,
        prepared: &Prepared,
    ) -> Isolation {
        let degraded = &self.started.degraded;
        let mut unprotected = levels::unprotected(available.level, degraded.landlock);
        unprotected.extend_from_slice(&degraded.unprotected);
        Isolation {
            level: Some(available.level),
            engine: Some(plan.engine),
            limits: plan.limits,
            workspace: Some(prepared.layers.workspace()),
            network: Some(plan.network),
            openings: plan.openings.clone(),
            reason: available.obstacle.as_ref().map(|obstacle| obstacle.message.clone()),
            landlock: degraded.landlock,
            unprotected,
        }
    }

    /// Has the command traced. [`model::lookups::FILE`] then says what it looked for, unless the
    /// host allows no tracing.
    pub fn trace_lookups(&mut self) {
        self.launch.is_traced = true;
    }

    /// The names of the suite's variables.
    pub fn variables(&self) -> impl Iterator<Item = &OsString> {
        self.launch.env.iter().map(|(name, _)| name)
    }

    /// Puts the suite under a seccomp program that notifies, and returns the listener.
    pub(crate) fn install_filter(&self, program: Vec<model::plan::Instruction>) -> Result<OwnedFd> {
        self.channel().send(&ToSandbox::Filter(program))?;
        let (report, mut fds) = self.channel().receive::<FromSandbox>()?;
        fds.pop().ok_or_else(|| report.into_error())
    }

    /// Runs sealrun in here with `arguments` and the suite's variables, for as long as `talk` takes.
    pub fn ask<T>(
        &self,
        arguments: Vec<OsString>,
        talk: impl FnOnce(&mut Dialogue) -> Result<T>,
    ) -> Result<T> {
        let channel = self.channel();
        let launch = Launch { command: arguments, ..self.launch.clone() };
        let (mut dialogue, far_end) = Dialogue::new()?;
        channel.send_with(&ToSandbox::RunSealrun(launch), &[far_end.as_fd()])?;
        drop(far_end);
        let result = talk(&mut dialogue);
        channel.send(&ToSandbox::EndSealrun)?;
        match channel.receive()? {
            (FromSandbox::Returned(status), _) => dialogue.conclude(result, &status),
            (other, _) => Err(other.into_error()),
        }
    }

    /// Runs the command until it and every other process are gone, copying its output to `log`.
    /// A quiet command has no input, and no other output.
    /// Once the command has been executed, `started` gets the id that its parent has inside.
    pub fn run(
        &self,
        timeout: Option<Duration>,
        log: streams::Sink,
        is_quiet: bool,
        started: impl FnOnce(i32),
    ) -> Result<Ending> {
        let supervise = || supervise::run(self, timeout, log, is_quiet, started);
        let (ending, mirrored) = mirror::during(&self.started.in_memory, supervise);
        let ending = Ending { mirror_error: mirrored.err(), ..ending? };
        self.started.listeners.deadline.set(timeout, &ending);
        Ok(ending)
    }

    /// Whether the suite tried to reach an address that it had no route to.
    pub fn missed_the_network(&self) -> bool {
        let file = format!("/proc/{}/net/snmp", self.init_pid());
        let snmp = fs::read_to_string(file).unwrap_or_default();
        let mut rows =
            snmp.lines().filter(|line| line.starts_with("Ip:")).map(str::split_whitespace);
        let (Some(names), Some(values)) = (rows.next(), rows.next()) else { return false };
        names.zip(values).any(|(name, count)| name == "OutNoRoutes" && count != "0")
    }
}
