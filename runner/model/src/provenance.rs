//! Where a result came from: what the environment said, and apart from it what was loaded.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use common::Sha256;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Environment {
    pub uid: u32,
    /// As `uname -srm` prints it.
    pub kernel: String,
    /// The suite's variables, redacted. No other variable is recorded.
    pub variables: BTreeMap<String, String>,
    /// The folders of the suite's `LD_LIBRARY_PATH`, in order.
    pub library_path: Vec<SearchFolder>,
    /// The interpreters that ran pytest, or else the one that the command most likely used.
    pub pythons: Vec<Python>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SearchFolder {
    pub path: String,
    /// The CUDA libraries in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cuda: Vec<String>,
    /// Why it could not be listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Python {
    pub prefix: String,
    pub sites: Vec<SearchFolder>,
    pub distributions: Vec<Distribution>,
    /// Each `.pth` file, with its SHA-256.
    pub pth: BTreeMap<String, Option<Sha256>>,
    /// The pytest plugins that are installed, whether or not they load.
    pub plugins: Vec<Plugin>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Distribution {
    pub name: String,
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Plugin {
    /// An entry point's name, a module's, or the path of a `conftest.py`.
    pub name: String,
    /// Null for a plugin that came by no entry point.
    pub distribution: Option<Distribution>,
}

impl Plugin {
    /// Whether this entry of `python.plugins` means it: its own name, or its distribution's with
    /// or without the runner's `prefix`.
    pub fn answers_to(&self, entry: &str, prefix: &str) -> bool {
        let plain = |name: &str| {
            let name = name.to_lowercase().replace(['_', '.'], "-");
            name.strip_prefix(prefix).unwrap_or(&name).to_owned()
        };
        let mut names = self.distribution.iter().map(|owner| &owner.name).chain([&self.name]);
        names.any(|name| plain(name) == plain(entry))
    }
}

/// What Python really loaded in one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Loaded {
    /// The interpreters that ran pytest.
    pub interpreters: Vec<Interpreter>,
    /// pytest's plugins, but for its own and sealrun's.
    pub plugins: Vec<Plugin>,
    /// Under `verify`, the distributions whose files were imported or mapped.
    pub distributions: Vec<Distribution>,
    /// How many of their files were held against a `RECORD` hash.
    pub checked: usize,
    /// Those that are not as they were installed.
    pub modified: Vec<Modified>,
    /// The libraries that were mapped from a site folder, and could not be hashed.
    pub unhashed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Interpreter {
    pub executable: String,
    /// Such as `cpython 3.12.4`.
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Modified {
    pub path: String,
    /// Its path from the site folder.
    pub name: String,
    pub distribution: String,
    pub sha256: Sha256,
    /// Whether `python.allow_modified` names it.
    pub allowed: bool,
}
