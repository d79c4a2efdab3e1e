//! What a run will mount, pass and hide: plain data, made without privileges.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use super::mounts::{Layer, Mount, MountKind, Mounts, Parts};
use super::network::Openings;
use super::setup::BuiltFiles;
use crate::{Engine, Limits, SandboxPath};
use common::path;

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
    pub mounts: Mounts,
    /// What `setup.command` made. The mounts show it already.
    pub built: Option<Arc<BuiltFiles>>,
    /// A tree of cached files that mirrors the host's root. Each layer shows it over the host's
    /// files, and under what it has in `supplied`.
    pub cached: Option<PathBuf>,
    /// Where the copies are kept between runs, for what cannot be an overlay.
    pub copies: Option<PathBuf>,
    pub injected_files: Vec<InjectedFile>,
    pub network: bool,
    pub openings: Openings,
    pub timeout: Option<Duration>,
    pub engine: Engine,
    pub limits: Limits,
    /// The real path of the private home.
    pub home: PathBuf,
    pub abilities: Abilities,
    /// Present where the sandbox does not keep the host's paths.
    pub root_folder: Option<RootFolder>,
}

/// What a way of isolating can do. Each backend states its own, and other code asks only this.
#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    /// Whether it decides which files the suite sees. Otherwise the host's own files, the real
    /// checkout among them, stay within the suite's reach.
    pub can_hide: bool,
    /// Whether the suite finds the checkout at its usual path.
    pub keeps_paths: bool,
    /// Whether the suite can have a network and a `/tmp` of its own.
    pub has_private_network: bool,
    /// Whether the suite sees only its own processes.
    pub has_private_processes: bool,
}

/// A folder that stands for the sandbox's root where nothing can be mounted. The suite works on the
/// copies in it, and the rest of the host stays in sight.
#[derive(Clone, Debug)]
pub struct RootFolder {
    pub root: PathBuf,
    /// What must not be writable, even where it lies in `/tmp`.
    pub protected: Vec<PathBuf>,
}

impl Plan {
    /// Whether `setup.command` made the file that the suite starts with at the real path `host`.
    pub fn was_built(&self, host: &Path) -> bool {
        self.built.as_ref().is_some_and(|built| built.files.contains(host))
    }

    /// Where sealrun keeps such a file, or a folder in which `setup.command` wrote.
    pub fn built_file(&self, host: &Path) -> Option<PathBuf> {
        self.built.as_ref()?.place_of(host)
    }

    /// Where the suite finds what the mounts put at the host's `path`.
    pub fn to_sandbox(&self, path: &Path) -> SandboxPath {
        SandboxPath::new(self.copy_of(path))
    }

    /// The reverse of [`Self::to_sandbox`]. A path outside the root folder is the host's own.
    pub fn to_host(&self, path: &SandboxPath) -> PathBuf {
        let path = path.as_inside();
        let below = self.root_folder.as_ref().and_then(|root| path.strip_prefix(&root.root).ok());
        below.map_or_else(|| path.to_owned(), |below| Path::new("/").join(below))
    }

    /// Where the root folder has the host's `path`. Without one, that is `path` itself.
    pub fn copy_of(&self, path: &Path) -> PathBuf {
        self.root_folder.as_ref().map_or(path.to_owned(), |folder| path::under(&folder.root, path))
    }
}

/// A file of sealrun's that is written inside the sandbox, where that is possible.
#[derive(Clone, Debug)]
pub struct InjectedFile {
    pub path: PathBuf,
    pub content: String,
    /// Whether sealrun writes it again once the sandbox stands, so that other content is no sign of an edit.
    pub is_rewritten: bool,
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
