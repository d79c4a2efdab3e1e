//! `sealrun.toml` and the built-in profiles, resolved into the settings of one run.

mod file;
mod profile;
mod stub;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::files;
use crate::record::{GpuMode, Level};

pub use file::parse_timeout;
pub use stub::StubDevice;

pub const FILE_NAME: &str = "sealrun.toml";

#[derive(Debug, Default)]
pub struct Settings {
    pub command: Option<Vec<String>>,
    pub junit: Option<String>,
    pub timeout: Option<Duration>,
    pub network: bool,
    /// The least to accept.
    pub isolation: Level,
    pub env_pass: Vec<String>,
    pub env_set: BTreeMap<String, String>,
    pub env_drop: Vec<String>,
    pub secrets: Vec<String>,
    pub keep: Vec<String>,
    pub share: Vec<String>,
    pub allow_startup: Vec<String>,
    pub cuda_wheels: bool,
    pub stub_devices: Vec<StubDevice>,
    pub skips: Vec<String>,
    pub gpu: GpuNeed,
}

/// Only a built-in profile says this, so that the name `gpu` in a record cannot hide a stub.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GpuNeed {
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
    let bad = |cause: String| Error::usage(format!("{}: {cause}", path.display()));
    let bytes = fs::read(path).map_err(|error| bad(error.to_string()))?;
    let text = String::from_utf8(bytes)
        .map_err(|_| bad("this is not UTF-8 text".into()).cure("save it as UTF-8"))?;
    let keys = file::parse(files::without_bom(&text)).map_err(bad)?;
    profile::resolve(&keys, profile)
}
