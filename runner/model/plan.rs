//! What a run will mount, pass and hide: plain data, made without privileges.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::network::Openings;
use crate::model::{Engine, Limits, SandboxPath};
use crate::util::files::path;

/// Holds all that sealrun itself gives the suite.
pub const OWN: &str = "/run/sealrun";
/// `SEALRUN_OUT`: the folder whose files are kept with the evidence.
pub const OUT: &str = "/run/sealrun/out";
pub const HOSTNAME: &str = "sealrun";

pub type Variables = BTreeMap<OsString, OsString>;

#[derive(Clone, Debug)]
pub struct Plan {
    pub command: Vec<OsString>,
    pub cwd: PathBuf,
    pub env: Variables,
    /// In mounting order: a folder comes before what is inside it.
    pub mounts: Vec<Mount>,
    pub injected_files: Vec<InjectedFile>,
    pub network: bool,
    pub openings: Openings,
    pub timeout: Option<Duration>,
    pub engine: Engine,
    pub limits: Limits,
    /// The real path of the private home.
    pub home: PathBuf,
    /// Present where nothing can be mounted.
    pub guarded_root: Option<GuardedRoot>,
}

/// A folder that stands for the sandbox's root, at the level `guarded`. The suite works on the
/// copies in it, and the rest of the host stays in sight.
#[derive(Clone, Debug)]
pub struct GuardedRoot {
    pub root: PathBuf,
    /// What must not be writable, even where it lies in `/tmp`.
    pub protected: Vec<PathBuf>,
}

impl Plan {
    /// Where the suite finds what the mounts put at the host's `path`.
    pub fn to_sandbox(&self, path: &Path) -> SandboxPath {
        SandboxPath::new(self.copy_of(path))
    }

    /// The reverse of [`Self::to_sandbox`]. A path outside the guarded root is the host's own.
    pub fn to_host(&self, path: &SandboxPath) -> PathBuf {
        let path = path.as_inside();
        let below = self.guarded_root.as_ref().and_then(|root| path.strip_prefix(&root.root).ok());
        below.map_or_else(|| path.to_owned(), |below| Path::new("/").join(below))
    }

    /// At `guarded`, where the copy of the host's `path` lies on the host.
    pub fn copy_of(&self, path: &Path) -> PathBuf {
        let under = |guarded: &GuardedRoot| path::under(&guarded.root, path);
        self.guarded_root.as_ref().map_or_else(|| path.to_owned(), under)
    }

    /// The layers whose changes are reported: the checkout, and what artifacts' links lead to.
    pub fn watched(&self) -> impl Iterator<Item = &Path> {
        let is_watched = |mount: &&Mount| matches!(&mount.kind, MountKind::Layer(layer) if layer.reported_as.is_some());
        self.mounts.iter().filter(is_watched).map(|mount| mount.target.as_path())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub target: PathBuf,
    pub kind: MountKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MountKind {
    /// The host's file or folder at this source.
    ReadOnly(PathBuf),
    /// A folder that sealrun made for this run and reads afterwards.
    Output(PathBuf),
    Device(PathBuf),
    /// The host's file or folder at the same path, copy-on-write.
    Layer(Layer),
    /// An empty writable folder on disk, with this mode.
    Private(u32),
    /// An empty writable folder in memory.
    Memory,
    /// Covers a file or folder that another mount shows.
    Mask,
    File(String),
    Symlink(PathBuf),
    Proc,
    Terminals,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layer {
    /// Where the files are, if not at the same path on the host.
    pub from: Option<PathBuf>,
    /// Absolute paths that are absent in the sandbox.
    pub hidden: BTreeSet<PathBuf>,
    /// A tree that mirrors the host's root, and whose entries replace the host's.
    pub supplied: Option<PathBuf>,
    /// The path in the checkout under which changes are reported. Without one they are dropped.
    pub reported_as: Option<PathBuf>,
}

impl Layer {
    pub fn hides(&self, path: &Path) -> bool {
        path.ancestors().any(|part| self.hidden.contains(part))
    }
}

/// A file of sealrun's that is written inside the sandbox, where that is possible.
#[derive(Clone, Debug)]
pub struct InjectedFile {
    pub path: PathBuf,
    pub content: String,
}

/// A host path that the suite needs, before it is worked into the mounts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SharedPath {
    pub path: PathBuf,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    CopyOnWrite,
    ReadOnly,
}

impl Mount {
    pub fn new(target: impl Into<PathBuf>, kind: MountKind) -> Self {
        Self { target: target.into(), kind }
    }
}

/// The mount that decides what is at `path`.
pub fn covering<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    let above = mounts.iter().filter(|mount| path.starts_with(&mount.target));
    above.max_by_key(|mount| mount.target.components().count())
}

/// Whether the suite finds the host's own content at the real path `path`.
pub fn shows(mounts: &[Mount], path: &Path) -> bool {
    covering(mounts, path).is_some_and(|mount| match &mount.kind {
        MountKind::ReadOnly(source) | MountKind::Device(source) => *source == mount.target,
        MountKind::Layer(layer) => layer.from.is_none() && !layer.hides(path),
        MountKind::Proc => true,
        _ => false,
    })
}

/// One instruction of a classic BPF program: code, jump if true, jump if false, operand.
pub type Instruction = (u16, u8, u8, u32);

/// Puts `folder` at the front of the search path in the variable `name`.
pub fn prepend(env: &mut Variables, name: &str, folder: &Path) {
    let mut value = folder.as_os_str().to_owned();
    if let Some(rest) = env.get(std::ffi::OsStr::new(name)).filter(|rest| !rest.is_empty()) {
        value.extend([std::ffi::OsStr::new(":"), rest]);
    }
    env.insert(name.into(), value);
}
