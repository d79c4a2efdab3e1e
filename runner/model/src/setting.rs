//! What a run was asked to be, and what it ran on.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::expect::Expect;
use super::network::Openings;
use super::{Engine, GpuMode, Level, Workspace};
use common::Sha256;

/// The machine on which a run was made for another one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OtherHost {
    /// As it was given to `--on`.
    pub name: String,
    /// The launcher that was given to `--via`.
    pub via: Option<String>,
    /// The name that the machine gives itself. Behind a launcher, that is the scheduler's node.
    pub node: String,
}

/// What the run was asked to be.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Terms {
    /// The folder of `sealrun.toml`, from the checkout's root.
    pub project: String,
    /// The profile's keys, without those at their defaults and without `expect`.
    pub resolved: serde_json::Value,
    /// The SHA-256 of `resolved` and `expect`, from before they were redacted.
    pub digest: Sha256,
    /// The flags that made the run another than the profile describes.
    pub departures: Vec<String>,
    /// The GPU that the profile needs.
    pub gpu: GpuMode,
    /// The only pytest plugins that may load.
    pub plugins: Option<Vec<String>>,
    pub expect: Expect,
}

impl Terms {
    /// The departure of a run whose command is not the configured one.
    pub const OTHER_COMMAND: &str = "another command";

    /// The words of `setup.command`, if the profile has one.
    pub fn setup_command(&self) -> Option<Vec<&str>> {
        let words = self.resolved.pointer("/setup/command")?.as_array()?;
        Some(words.iter().filter_map(serde_json::Value::as_str).collect())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImageReference {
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
    /// Whether the suite shared the host's whole network.
    pub network: Option<bool>,
    /// What it could reach without that.
    #[serde(default)]
    pub openings: Openings,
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
pub struct CheckoutState {
    pub root: String,
    pub edited: Vec<String>,
    pub untracked: Vec<String>,
    pub hidden: Vec<String>,
    /// The files that `checkout.keep` showed, with their SHA-256.
    pub kept: BTreeMap<String, Sha256>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Golden {
    pub name: String,
    pub path: String,
    /// The version that the manifest names.
    pub digest: Sha256,
    /// Whether a file of DVC's vouches for it, and not a manifest.
    #[serde(default)]
    pub dvc: bool,
    /// Whether the store stood in for a work tree that lacked it, or had another version.
    pub supplied: bool,
    /// The version that the run left, if it rewrote the artifact.
    pub rewritten: Option<Sha256>,
}
