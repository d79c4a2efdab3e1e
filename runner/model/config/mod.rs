//! `sealrun.toml` and the built-in profiles, resolved into the settings of one run.

mod edit;
mod file;
mod profile;
mod resolved;
mod stub;
mod values;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::model::expect::{Expect, list};
use crate::model::network::{Network, Openings};
use crate::model::{GpuMode, Level, Limits};
use crate::util::error::{Error, Result};
use crate::util::files;

pub use edit::set_expectation;
pub use file::Keys;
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
    pub image: Option<String>,
    pub limits: Limits,
    pub env_pass: Vec<String>,
    pub env_set: BTreeMap<String, String>,
    pub env_drop: Vec<String>,
    pub secrets: Vec<String>,
    pub keep: Vec<String>,
    pub discard: Vec<String>,
    pub share: Vec<String>,
    pub allow_startup: Vec<String>,
    pub cuda_wheels: bool,
    pub all_gpu_nodes: bool,
    pub stub_devices: Vec<StubDevice>,
    pub allow_modified: Vec<String>,
    pub plugins: Option<Vec<String>>,
    pub lock: Lock,
    /// Without the list in `tests_file`, until [`Self::read_tests`].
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

/// The nearest `sealrun.toml` from `cwd` up to `root`. One above the checkout is not its own.
pub fn find(cwd: &Path, root: &Path) -> Option<PathBuf> {
    files::path::upward(cwd, root)
        .map(|folder| folder.join(FILE_NAME))
        .find(|path| files::present(path))
}

pub fn load(path: Option<&Path>, profile: &str) -> Result<Settings> {
    let Some(path) = path else {
        return profile::resolve(&file::Keys::default(), profile);
    };
    let keys = file::parse(&read_text(path)?).map_err(|cause| bad(path, &cause))?;
    profile::resolve(&keys, profile)
}

/// Whether `profile` is built in, or is one of the file's.
pub fn has_profile(path: Option<&Path>, profile: &str) -> bool {
    let keys = path.and_then(|path| file::parse(&read_text(path).ok()?).ok()).unwrap_or_default();
    keys.profile.contains_key(profile) || profile::is_built_in(profile)
}

fn bad(path: &Path, cause: &dyn std::fmt::Display) -> Error {
    Error::usage(format!("{}: {cause}", path.display()))
}

pub fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).map_err(|error| bad(path, &error))?;
    let text = String::from_utf8(bytes)
        .map_err(|_| bad(path, &"this is not UTF-8 text").cure("save it as UTF-8"))?;
    Ok(files::without_bom(&text).to_owned())
}

impl Settings {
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

    /// Reads the list that `expect.tests` names, and returns its path.
    pub fn read_tests(&mut self, config: Option<&Path>, project: &Path) -> Result<Option<PathBuf>> {
        let Some(name) = &self.tests_file else { return Ok(None) };
        let path = files::path::locate(&project.join(name));
        if !files::present(&path) {
            return Err(bad(&path, &"`expect.tests` names this list, and it is not there")
                .cure("`sealrun run`, then `sealrun pin`, writes it"));
        }
        let list = list::parse(&read_text(&path)?).map_err(|cause| bad(&path, &cause))?;
        self.expect.tests = Some(Vec::from_iter(list.tests));
        // What skipped for want of a GPU or a service must not be excused where there is one. If
        // the profile that pinned the list is gone, it is taken to have had neither.
        let pinned_under =
            list.origin.map(|origin| load(config, &origin.profile).unwrap_or_default());
        let has_more = pinned_under.is_some_and(|other| {
            let is_real = |settings: &Self| settings.gpu.mode == GpuMode::Real;
            is_real(self) && !is_real(&other) || self.is_live && !other.is_live
        });
        if !has_more {
            self.expect.pinned_skips = list.skips;
        }
        Ok(Some(path))
    }
}
