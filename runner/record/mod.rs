//! `record.json`: the facts of a run, and the problems found in them.
//!
//! Field names and values are a contract. Add to them; never rename or remove one. A field that
//! an earlier release did not write needs `serde(default)`.

mod parts;
mod provenance;
mod run;
mod words;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::parts::*;
pub use self::provenance::*;
pub use self::run::*;
pub use self::words::*;
use crate::expect::Expect;

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub schema: u32,
    /// The version of sealrun that wrote this.
    pub sealrun: String,
    pub id: String,
    pub mode: Mode,
    pub complete: bool,
    pub started: String,
    pub commit: Option<String>,
    pub profile: String,
    pub command: Vec<String>,
    pub cwd: String,
    /// How the profile resolved, and what flags changed about it.
    #[serde(default)]
    pub terms: Option<Terms>,
    pub problems: Vec<Problem>,
    pub notices: Vec<String>,
    pub hints: Vec<String>,
    pub isolation: Isolation,
    /// Null where the suite ran on the host's system folders.
    #[serde(default)]
    pub image: Option<Image>,
    pub gpu: Gpu,
    pub checkout: Checkout,
    pub golden: Vec<Golden>,
    /// What the environment said before the run. Each run has what was really `loaded`.
    #[serde(default)]
    pub environment: Option<Environment>,
    /// The names of the variables that the suite was given.
    pub variables: Vec<String>,
    /// What sealrun itself added to the suite.
    pub injected: Vec<String>,
    /// How the runs after the first were made.
    pub series: Series,
    pub runs: Vec<Run>,
    /// Under `--repeat`, how often each test passed.
    pub pass_rates: Vec<PassRate>,
    /// Present where this is only a part of the suite.
    #[serde(default)]
    pub shard: Option<Shard>,
    /// The shards that `merge` made this from.
    #[serde(default)]
    pub merged: Vec<Part>,
    /// What `prove` found. `runs` then holds its baseline.
    #[serde(default)]
    pub proofs: Vec<Proof>,
}

/// What the run was asked to be.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Terms {
    /// The folder of `sealrun.toml`, from the checkout's root.
    pub project: String,
    /// The profile's keys, without those at their defaults and without `expect`.
    pub resolved: serde_json::Value,
    /// The SHA-256 of `resolved` and `expect`, from before they were redacted.
    pub digest: String,
    /// The flags that made the run another than the profile describes.
    pub departures: Vec<String>,
    /// The GPU that the profile needs.
    pub gpu: GpuMode,
    /// The only pytest plugins that may load.
    pub plugins: Option<Vec<String>>,
    pub expect: Expect,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PassRate {
    pub id: String,
    pub passes: usize,
    pub runs: usize,
    /// The 95% Clopper-Pearson interval for the chance of passing.
    pub interval: (f64, f64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    /// As the flag or the profile gave it.
    pub name: String,
    /// `sha256:` and the hash of its manifest, or else of its configuration, or else of its tar
    /// file.
    pub digest: String,
}

/// What the suite's processes may use together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    /// In bytes.
    pub memory: Option<u64>,
    /// Threads count too.
    pub processes: Option<u32>,
    pub cpus: Option<f64>,
}

impl Limits {
    pub fn are_set(&self) -> bool {
        *self != Self::default()
    }
}

/// Each field is null or empty when no sandbox started.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Isolation {
    pub level: Option<Level>,
    pub engine: Option<Engine>,
    pub workspace: Option<Workspace>,
    pub network: Option<bool>,
    #[serde(default)]
    pub limits: Limits,
    /// Why the level is below `full`.
    pub reason: Option<String>,
    /// At `guarded`, the version of the Landlock that was in force.
    pub landlock: Option<u32>,
    /// What was not protected: because of the level, or because the host refused an optional step
    /// of the set-up.
    #[serde(default)]
    pub unprotected: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Mig {
    /// The whole GPU's UUID.
    pub parent: String,
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Checkout {
    pub root: String,
    pub edited: Vec<String>,
    pub untracked: Vec<String>,
    pub hidden: Vec<String>,
    /// The files that `checkout.keep` showed, with their SHA-256.
    pub kept: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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

impl Record {
    pub fn started_at(&self) -> Option<std::time::SystemTime> {
        humantime::parse_rfc3339(&self.started).ok()
    }

    /// Whether the stub GPU had a part in this, by the profile or in any other way.
    pub fn used_the_stub(&self) -> bool {
        self.gpu.mode == GpuMode::Stub
            || self.runs.iter().flat_map(|run| &run.libraries).any(|library| library.stub)
    }
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    if let Some(stem) = noun.strip_suffix('y').filter(|_| number != 1) {
        return format!("{number} {stem}ies");
    }
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}
