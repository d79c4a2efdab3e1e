//! `sealrun.toml` and the built-in profiles, resolved into the settings of one run.

mod file;
mod profile;
mod resolved;
mod stub;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::expect::Expect;
use crate::network::{Network, Openings};
use crate::{Engine, GpuMode, Level, Limits, Workspace};

pub use file::{Keys, parse};
pub use profile::{is_built_in, resolve};
pub use stub::StubDevice;
pub use values::{Lock, parse_timeout};

pub const FILE_NAME: &str = "sealrun.toml";

#[derive(Debug, Default)]
pub struct Settings {
    pub command: Option<Vec<String>>,
    pub junit: Vec<String>,
    pub timeout: Option<Duration>,
    /// Whether the suite shares the host's whole network.
    pub network: bool,
    /// What it may reach without that.
    pub openings: Openings,
    pub remote: Option<String>,
    /// The least to accept.
    pub isolation: Level,
    /// None leaves the choice to sealrun.
    pub workspace: Option<Workspace>,
    pub image: Option<String>,
    pub limits: Limits,
    pub setup_command: Option<Vec<String>>,
    pub setup_network: Option<Network>,
    pub env_pass: Vec<String>,
    pub env_set: BTreeMap<String, String>,
    pub env_drop: Vec<String>,
    pub secrets: Vec<String>,
    pub keep: Vec<String>,
    pub omit: Vec<String>,
    pub discard: Vec<String>,
    pub share: Vec<String>,
    pub allow_startup: Vec<String>,
    pub cuda_wheels: bool,
    pub all_gpu_nodes: bool,
    pub stub_devices: Vec<StubDevice>,
    pub allow_modified: Vec<String>,
    pub plugins: Option<Vec<String>>,
    pub lock: Lock,
    /// Without the list in `tests_file`, until that has been read.
    pub expect: Expect,
    pub tests_file: Option<String>,
    /// The profile that says which tests to expect. None for the top level, or where nothing does.
    pub tests_from: Option<String>,
    /// Every profile of the file that says so itself.
    pub profiles_with_tests: Vec<String>,
    /// Whether the profile is `live`, or builds on it.
    pub is_live: bool,
    pub allow_ci: bool,
    pub gpu: GpuRequirement,
}

/// Only a built-in profile says this, so that the name `gpu` in a record cannot hide a stub.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GpuRequirement {
    pub mode: GpuMode,
    /// A word that the name of every GPU must hold.
    pub model: Option<String>,
}

impl Settings {
    /// Only youki can enforce limits.
    pub fn usual_engine(&self) -> Engine {
        if self.limits.are_set() { Engine::Youki } else { Engine::Native }
    }

    /// Whether the suite can reach any other machine.
    pub fn is_online(&self) -> bool {
        self.network || !self.openings.hosts.is_empty()
    }

    pub fn set_network(&mut self, network: Network) {
        (self.network, self.openings) = match network {
            Network::Whole(is_on) => (is_on, Openings::default()),
            Network::Only(openings) => (false, openings),
        };
    }
}
