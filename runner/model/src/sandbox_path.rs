//! Paths as the suite has them, kept apart from the host's by their type.

use std::path::{Path, PathBuf};

use serde::Deserialize;

/// An absolute path as a process in the sandbox names it. Every plain `Path` is the host's.
///
/// Opening one on the host would reach another file, so it is not a `Path`. The sandbox opens it,
/// and the plan translates it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(transparent)]
pub struct SandboxPath(PathBuf);

impl SandboxPath {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// For looking at its parts, and for resolving it under the sandbox's root.
    pub fn as_inside(&self) -> &Path {
        &self.0
    }
}
