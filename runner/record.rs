//! `record.json`: the facts of a run, and the problems found in them.
//!
//! Field names and values are a contract. Add to them; never rename or remove one.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub const SCHEMA: u32 = 1;

/// Declares an enum whose variants have one spelling in records, flags and messages.
macro_rules! spelled {
    ($(#[$meta:meta])* $name:ident { $($(#[$inner:meta])* $variant:ident),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($(#[$inner])* $variant),* }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    };
}

spelled!(Mode { Run, Verify });
spelled!(Series { Once, Twice, Repeat });
spelled!(
    #[expect(clippy::enum_variant_names, reason = "the spellings are a contract")]
    Code {
        Override,
        Untracked,
        Dirty,
        CheckoutChanged,
        StrayStartupCode,
        OriginalUsed,
        NoReport,
        NoTests,
        TestsFailed,
        UnexpectedSkip,
        CaptureDisturbed,
        CollectionError,
        GoldenMismatch,
        GoldenDamaged,
        NotIdempotent,
        Flaky,
        Gpu,
        Timeout,
        Interrupted,
    }
);
spelled!(
    /// Ordered from the most isolation to the least.
    #[derive(clap::ValueEnum, Default)]
    Level { Full, #[default] SharedProc, Guarded }
);
spelled!(
    #[derive(clap::ValueEnum)]
    Engine { Native }
);
spelled!(
    #[derive(clap::ValueEnum)]
    Workspace { Overlay, Copy }
);
spelled!(
    #[derive(clap::ValueEnum)]
    Capture { Perf, Seccomp, Sample }
);
spelled!(
    #[derive(Default)]
    GpuMode {
        #[default]
        None,
        Stub,
        Real
    }
);
spelled!(ChangeKind { Added, Modified, Deleted });
spelled!(
    /// Ordered from best to worst, so that a test's outcome is the worst of its phases.
    Outcome { Passed, Xfailed, Skipped, Failed, Error }
);

#[derive(Debug, Serialize)]
pub struct Record {
    pub schema: u32,
    /// The version of sealrun that wrote this.
    pub sealrun: &'static str,
    pub id: String,
    pub mode: Mode,
    pub complete: bool,
    pub started: String,
    pub commit: Option<String>,
    pub profile: String,
    pub command: Vec<String>,
    pub cwd: String,
    pub problems: Vec<Problem>,
    pub notices: Vec<String>,
    pub hints: Vec<String>,
    pub isolation: Isolation,
    pub gpu: Gpu,
    pub checkout: Checkout,
    pub golden: Vec<Golden>,
    /// The names of the variables that the suite was given.
    pub variables: Vec<String>,
    /// What sealrun itself added to the suite.
    pub injected: Vec<String>,
    /// How the runs after the first were made.
    pub series: Series,
    pub runs: Vec<Run>,
    /// Under `--repeat`, how often each test passed.
    pub pass_rates: Vec<PassRate>,
}

#[derive(Debug, Serialize)]
pub struct PassRate {
    pub id: String,
    pub passes: usize,
    pub runs: usize,
    /// The 95% Clopper-Pearson interval for the chance of passing.
    pub interval: (f64, f64),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    pub code: Code,
    pub message: String,
    pub paths: Vec<String>,
    pub tests: Vec<String>,
    pub cure: Option<String>,
}

impl Problem {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), paths: Vec::new(), tests: Vec::new(), cure: None }
    }

    pub fn paths<P: AsRef<std::ffi::OsStr>>(mut self, paths: impl IntoIterator<Item = P>) -> Self {
        self.paths = paths.into_iter().map(crate::files::path::text).collect();
        self
    }

    pub fn tests(mut self, tests: Vec<String>) -> Self {
        self.tests = tests;
        self
    }

    pub fn cure(mut self, cure: impl Into<String>) -> Self {
        self.cure = Some(cure.into());
        self
    }

    pub fn from_error(code: Code, error: &crate::error::Error) -> Self {
        Self { cure: error.cure.clone(), ..Self::new(code, &error.message) }
    }
}

/// Each field is null or empty when no sandbox started.
#[derive(Debug, Default, Serialize)]
pub struct Isolation {
    pub level: Option<Level>,
    pub engine: Option<Engine>,
    pub workspace: Option<Workspace>,
    pub network: Option<bool>,
    /// Why the level is below `full`.
    pub reason: Option<String>,
    /// At `guarded`, the version of the Landlock that was in force.
    pub landlock: Option<u32>,
    /// What `full` would have protected, and this level did not.
    pub unprotected: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Gpu {
    pub mode: GpuMode,
    pub driver: Option<String>,
    pub cuda: Option<String>,
    pub devices: Vec<GpuDevice>,
    /// The real driver's libcuda, on the host.
    pub libcuda: Option<Library>,
    /// How many devices CUDA had in the sandbox, just before the suite.
    pub cuda_devices: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GpuDevice {
    pub name: String,
    pub uuid: String,
    /// Null on WSL2, which has no node for each GPU.
    pub minor: Option<u32>,
    pub memory: Option<u64>,
    pub compute_capability: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mig: Option<Mig>,
}

/// Which part of a GPU a MIG instance is.
#[derive(Clone, Debug, Serialize)]
pub struct Mig {
    /// The whole GPU's UUID.
    pub parent: String,
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

#[derive(Debug, Default, Serialize)]
pub struct Checkout {
    pub root: String,
    pub edited: Vec<String>,
    pub untracked: Vec<String>,
    pub hidden: Vec<String>,
    /// The files that `checkout.keep` showed, with their SHA-256.
    pub kept: BTreeMap<String, String>,
}

#[derive(Debug, Serialize)]
pub struct Golden {
    pub name: String,
    pub path: String,
    /// The version that the manifest names.
    pub digest: String,
    /// Whether the store stood in for a work tree that lacked it.
    pub supplied: bool,
    /// The version that the run left, if it rewrote the artifact.
    pub rewritten: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Run {
    /// The command's status, or 128+N when signal N ended it.
    pub exit_code: u8,
    pub seconds: f64,
    pub timed_out: bool,
    /// The signal that told sealrun to stop the run.
    pub interrupted_by: Option<i32>,
    /// Why the command could not be started.
    pub start_error: Option<String>,
    /// The processes that outlived the command, and were ended.
    pub survivors: Vec<String>,
    pub capture: Capture,
    /// Mapping events that the kernel dropped.
    pub capture_lost: u64,
    /// Library loads that a signal interrupted while they waited for sealrun.
    pub capture_interrupted: u64,
    /// Why there is no whole test report.
    pub report_error: Option<String>,
    pub tests: Vec<Test>,
    /// The tests that were selected and have no outcome.
    pub unfinished: Vec<String>,
    pub changes: Vec<Change>,
    /// How many changes to caches `changes` leaves out.
    pub cache_changes: usize,
    pub libraries: Vec<Library>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Test {
    pub id: String,
    pub outcome: Outcome,
    pub seconds: f64,
    /// The reason for a skip, or the gist of a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
}

impl Test {
    pub fn new(id: String, outcome: Outcome) -> Self {
        Self { id, outcome, seconds: 0.0, message: None, properties: BTreeMap::new() }
    }
}

impl Outcome {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Error)
    }

    pub fn is_skip(self) -> bool {
        matches!(self, Self::Skipped | Self::Xfailed)
    }
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub path: String,
    pub kind: ChangeKind,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Library {
    pub path: String,
    /// Null when the file was deleted or replaced before it could be read.
    pub sha256: Option<String>,
    /// Whether it is a part of sealrun's stub GPU driver.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stub: bool,
}

impl Library {
    pub fn new(path: &std::path::Path, sha256: Option<String>) -> Self {
        Self { path: crate::files::path::text(path), sha256, stub: false }
    }
}

impl Record {
    /// Whether the stub GPU had a part in this, by the profile or in any other way.
    pub fn used_the_stub(&self) -> bool {
        self.gpu.mode == GpuMode::Stub
            || self.runs.iter().flat_map(|run| &run.libraries).any(|library| library.stub)
    }
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}
