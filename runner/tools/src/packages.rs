//! What a language knows of where the files in its installations came from.

use std::path::PathBuf;

use crate::language::{ProjectView, SandboxView};
use crate::runners::Results;
use common::Sha256;
use model::facts::Unknown;
use model::{Loaded, SandboxPath};

pub trait Packages {
    /// The installed modules that are not as their packages list them.
    fn patched_files(&self) -> Vec<PathBuf>;
    fn check_packages(
        &self,
        project: &ProjectView,
        used: &Used,
        loaded: &mut Loaded,
        unknown: &mut Vec<Unknown>,
    );
}

/// What a run was seen to use.
pub struct Used<'a> {
    pub sandbox: &'a SandboxView<'a>,
    pub results: &'a Results,
    /// Each file that a process mapped, with its SHA-256 if it could be read.
    pub mapped: Vec<(SandboxPath, Option<Sha256>)>,
    /// The patched files that a process may have opened.
    pub opened: Vec<SandboxPath>,
}
