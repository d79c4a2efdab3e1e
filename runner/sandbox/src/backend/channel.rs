//! Typed messages between the supervisor and the sandbox's own processes.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::workspace::overlay::Features;
use common::{Error, Result};
use files::OrCannot;
use model::plan::Instruction;
use model::{Level, Limits};

/// A path that survives JSON even when it is not UTF-8.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RawPath(OsString);

impl<P: Into<PathBuf>> From<P> for RawPath {
    fn from(path: P) -> Self {
        Self(path.into().into_os_string())
    }
}

impl std::ops::Deref for RawPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        Path::new(&self.0)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    pub level: Level,
    /// Whether the namespaces are made without a user namespace.
    pub privileged: bool,
    pub network: bool,
    /// The ports of the loopback on which the supervisor is to get listeners.
    pub ports: Vec<u16>,
    pub limits: Limits,
    /// The cgroup, where the youki engine is to build the sandbox.
    pub youki: Option<RawPath>,
    /// An empty folder to build the root on.
    pub root_folder: RawPath,
    /// Without this, the root is in memory and read-only.
    pub root_on_disk: Option<RootOnDisk>,
    pub steps: Vec<(RawPath, Step)>,
    pub injected_files: Vec<(RawPath, String)>,
    /// At `guarded`, all that Landlock is to leave writable.
    pub writable: Vec<RawPath>,
}

/// A root that holds writable folders itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RootOnDisk {
    pub folder: RawPath,
    /// The suite's paths of the folders that only lead to those, such as `/` and `/home`.
    pub above: Vec<RawPath>,
}

/// What to put at a path of the new root. Sources are real paths on the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Bind {
        source: RawPath,
        writable: bool,
        devices: bool,
    },
    Overlay(Overlay),
    /// A file with this content. It is used only for paths on the root's own file system.
    File(String),
    Memory,
    /// A read-only folder that holds what other steps put in it.
    Folder,
    Mask,
    Symlink(RawPath),
    Proc,
    Terminals,
}

impl Step {
    pub fn bind(source: &Path, writable: bool, devices: bool) -> Self {
        Self::Bind { source: source.into(), writable, devices }
    }

    /// A word for the log, which must not hold a file's content.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Bind { writable: true, .. } => "writable",
            Self::Bind { writable: false, .. } => "read-only",
            Self::Overlay(_) => "overlay",
            Self::File(_) => "file",
            Self::Memory | Self::Folder => "tmpfs",
            Self::Mask => "mask",
            Self::Symlink(_) => "link",
            Self::Proc => "proc",
            Self::Terminals => "devpts",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overlay {
    pub source: RawPath,
    /// An empty folder for the overlay's own layers.
    pub folder: RawPath,
    pub hidden: Vec<RawPath>,
    pub supplied: Vec<RawPath>,
    pub features: Features,
    /// Whether the supervisor reads the upper layer afterwards.
    pub is_watched: bool,
    /// Whether it needs the upper layer of an overlay that is not watched, to keep what is in it.
    pub keeps_writes: bool,
    /// Whether it shows a path of `host.share`.
    pub is_shared: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub command: Vec<OsString>,
    pub cwd: RawPath,
    pub env: Vec<(OsString, OsString)>,
    /// Whether standard input is to be the controlling terminal.
    pub interactive: bool,
    pub is_traced: bool,
}

/// Where the set-up fell short of what was asked, and went on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Degraded {
    /// Fallbacks that protect as much, but that the suite may notice.
    pub notices: Vec<String>,
    /// What is not protected, for each optional step that the host refused.
    pub unprotected: Vec<String>,
    /// Whether the suite sees the host's own hostname.
    pub keeps_hostname: bool,
    /// At `guarded`, the version of the Landlock that is in force, if any is.
    pub landlock: Option<u32>,
}

impl Degraded {
    /// Takes the result of an optional step, and returns whether it worked. `gap` says what is not
    /// protected without it.
    pub fn optional(&mut self, step: Result<()>, gap: &str) -> bool {
        let Err(cause) = step else { return true };
        let line = format!("{gap} ({cause})");
        if !self.unprotected.contains(&line) {
            self.unprotected.push(line);
        }
        false
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToSandbox {
    /// With the caller's soft limit on open files.
    Setup(Setup, Option<u64>),
    Proceed,
    Filter(Vec<Instruction>),
    /// Run sealrun itself, with the arguments in `command`. Comes with a socket for its streams.
    RunSealrun(Launch),
    EndSealrun,
    /// Comes with standard input, output and error.
    Launch(Launch),
    /// Signal the command's process group, as a terminal would.
    SignalGroup(i32),
    SignalAll(i32),
    /// With an address family. Comes with a channel for the socket.
    MakeSocket(u16),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromSandbox {
    Unshared,
    /// Init's process id on the host.
    Forked(i32),
    /// Comes with a listener on one of the ports.
    Listening,
    /// Comes with the tmpfs that stands in for this overlay's folder.
    InMemory(Overlay),
    /// Comes with the root folder.
    Ready(Degraded),
    /// The status with which that other sealrun ended.
    Returned(String),
    OverlayRefused(String),
    /// Comes with the seccomp listener.
    Filtering,
    /// With the id that the command's parent has inside.
    Started(i32),
    NotStarted(String),
    Ended {
        status: u8,
        survivors: Vec<String>,
    },
    Failed {
        message: String,
        cure: Option<String>,
    },
}

impl FromSandbox {
    pub fn into_error(self) -> Error {
        match self {
            Self::Failed { message, cure } => Error::host(message).with_cure(cure),
            other => Error::host(format!("the sandbox reported {other:?} out of turn")),
        }
    }
}

impl From<Error> for FromSandbox {
    fn from(error: Error) -> Self {
        Self::Failed { message: error.message, cure: error.cure }
    }
}

pub struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> Result<(Self, OwnedFd)> {
        let (near, far) = UnixStream::pair().cannot("make a socket pair")?;
        Ok((Self(near), far.into()))
    }

    pub fn over(socket: OwnedFd) -> Self {
        Self(socket.into())
    }

    pub fn duplicate(&self) -> Result<Self> {
        self.0.try_clone().map(Self).cannot("copy a socket")
    }

    /// Ends the conversation for every copy of either end.
    pub fn close(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }

    pub fn send(&self, message: &impl Serialize) -> Result<()> {
        self.send_with(message, &[])
    }

    /// Sends a message with up to three descriptors.
    pub fn send_with(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> Result<()> {
        let transfer = || -> io::Result<()> {
            let body = serde_json::to_vec(message)?;
            let frame = [&body.len().to_ne_bytes()[..], &body].concat();
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !fds.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(fds));
            }
            // One call for the whole frame keeps the short reports of two processes apart.
            let parts = [IoSlice::new(&frame)];
            let send = || rustix::net::sendmsg(&self.0, &parts, &mut control, SendFlags::NOSIGNAL);
            let sent = rustix::io::retry_on_intr(send)?;
            (&self.0).write_all(&frame[sent..])
        };
        transfer().cannot("reach the sandbox")
    }

    pub fn receive<T: DeserializeOwned>(&self) -> Result<(T, Vec<OwnedFd>)> {
        let receive = || -> io::Result<_> {
            let mut length = 0usize.to_ne_bytes();
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let received = rustix::io::retry_on_intr(|| {
                let parts = &mut [IoSliceMut::new(&mut length)];
                rustix::net::recvmsg(&self.0, parts, &mut control, RecvFlags::CMSG_CLOEXEC)
            })?;
            let mut fds = Vec::new();
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(rights) = message {
                    fds.extend(rights);
                }
            }
            (&self.0).read_exact(&mut length[received.bytes..])?;
            let mut body = vec![0; usize::from_ne_bytes(length)];
            (&self.0).read_exact(&mut body)?;
            Ok((serde_json::from_slice(&body)?, fds))
        };
        receive().map_err(|cause| {
            Error::host(format!("the sandbox's own process went away: {cause}"))
                .cure("something killed it; `dmesg` tells whether the kernel ran out of memory")
        })
    }
}
