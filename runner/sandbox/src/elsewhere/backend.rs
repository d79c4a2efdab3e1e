//! Stands in for `backend` on a system other than Linux.
//!
//! Whatever would make a sandbox refuses. Each type has a field that can have no value, so the compiler
//! proves that no other method is ever called.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, io, iter};

use crate::data::{Ending, Hits, Needs, Touched, Write};
use crate::network::Listeners;
use common::{Error, Result, status};
use files::own_process::Dialogue;
use model::diagnosis::Subject;
use model::plan::{Abilities, Plan};
use model::written::WrittenFolders;
use model::{Isolation, Level, SandboxPath, Workspace};

pub const ARGUMENT: &str = "__sandbox";

pub(crate) fn refusal() -> Error {
    Error::host("the sandbox needs Linux, so no suite can run on this machine").cure(
        "give `run`, `verify` or `doctor` the option `--on HOST`, to use a Linux machine over SSH; \
         for any other command, log in to that machine",
    )
}

pub fn require_linux() -> Result<()> {
    Err(refusal())
}

pub fn intermediate_main() -> ExitCode {
    ExitCode::from(status::HOST)
}

pub(crate) fn sync_disk(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub struct AvailableIsolation {
    pub level: Level,
    pub obstacle: Option<Error>,
    pub is_assumed: bool,
    never: Infallible,
}

impl AvailableIsolation {
    pub(crate) fn find(_: &Path, _: bool) -> Result<Self> {
        Err(refusal())
    }

    pub(crate) fn assume_best_possible() -> Option<Self> {
        None
    }

    pub(crate) fn is_best_possible(&self) -> bool {
        match self.never {}
    }

    pub fn get_ready(&self) {
        match self.never {}
    }

    pub fn abilities(&self) -> Abilities {
        match self.never {}
    }

    pub fn shortfalls(&self, _: &Needs) -> Vec<(Subject, Error)> {
        match self.never {}
    }
}

pub struct Sandbox {
    pub(crate) never: Infallible,
}

/// Callers end a sandbox with `drop`, which clippy allows only for a type that has this.
impl Drop for Sandbox {
    fn drop(&mut self) {}
}

impl Sandbox {
    pub fn create(
        _: &Plan,
        available: &AvailableIsolation,
        _: &Path,
        _: Option<Workspace>,
        _: &mut Vec<String>,
    ) -> Result<(Self, Prepared)> {
        match available.never {}
    }

    pub fn spec(
        _: &Plan,
        available: &AvailableIsolation,
        _: &Path,
        _: Option<Workspace>,
    ) -> Result<serde_json::Value> {
        match available.never {}
    }

    pub fn resume(prepared: &Prepared) -> Result<Self> {
        match prepared.layers.never {}
    }

    pub fn variables(&self) -> iter::Empty<&OsString> {
        match self.never {}
    }

    pub fn listeners(&self) -> &Listeners {
        match self.never {}
    }

    pub fn limit_hits(&self) -> Result<Hits> {
        match self.never {}
    }

    pub fn root_path(&self) -> PathBuf {
        match self.never {}
    }

    pub fn open(&self, _: &SandboxPath) -> io::Result<fs::File> {
        match self.never {}
    }

    pub fn resolve(&self, _: &SandboxPath) -> PathBuf {
        match self.never {}
    }

    pub fn init_pid(&self) -> i32 {
        match self.never {}
    }

    pub fn isolation(&self, _: &Plan, _: &AvailableIsolation, _: &Prepared) -> Isolation {
        match self.never {}
    }

    pub fn trace_lookups(&mut self) {
        match self.never {}
    }

    pub fn ask<T>(
        &self,
        _: Vec<OsString>,
        _: impl FnOnce(&mut Dialogue) -> Result<T>,
    ) -> Result<T> {
        match self.never {}
    }

    pub fn run(
        &self,
        _: Option<Duration>,
        _: Box<dyn io::Write + Send>,
        _: bool,
        _: impl FnOnce(i32),
    ) -> Result<Ending> {
        match self.never {}
    }

    pub fn missed_the_network(&self) -> bool {
        match self.never {}
    }
}

pub struct Prepared {
    pub layers: Layers,
}

impl Prepared {
    pub fn private_place(&self, _: &Path) -> Option<PathBuf> {
        match self.layers.never {}
    }

    pub fn written(&self, _: &Plan, _: bool) -> io::Result<WrittenFolders> {
        match self.layers.never {}
    }

    pub fn bring_in_temporary(&self, _: &Plan) -> io::Result<()> {
        match self.layers.never {}
    }
}

pub struct Layers {
    never: Infallible,
}

impl Layers {
    pub fn workspace(&self) -> Workspace {
        match self.never {}
    }

    pub fn examine(&mut self) {
        match self.never {}
    }

    pub fn adapted(&self) -> HashSet<&Path> {
        match self.never {}
    }

    pub fn changes(&self) -> Result<Vec<Touched>> {
        match self.never {}
    }

    pub fn writes(&self) -> io::Result<Vec<Write>> {
        match self.never {}
    }

    pub fn collect(self, _: &Path) -> Result<Vec<Touched>> {
        match self.never {}
    }

    pub fn release(self) {
        match self.never {}
    }
}

pub struct ProductWatch<'a> {
    plan: &'a Plan,
    never: Infallible,
}

impl<'a> ProductWatch<'a> {
    pub fn start(_: &'a Plan, sandbox: &mut Sandbox, _: &mut Prepared) -> Result<Self> {
        match sandbox.never {}
    }

    pub fn writes(&self, _: &Prepared) -> Result<Vec<Write>> {
        match self.never {}
    }
}
