//! What `init` can tell about a project by looking at it.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::downloads::{self, Download};
use super::extras::Extras;
use checkout::{Audit, Checkout, Thoroughness};
use common::Result;
use files::state::Locations;
use files::{path, state};
use golden::{Project, Store};
use model::config;
use model::plan::Variables;
use project::TOOLS;
use tools::runners::Suggestion;
use tools::toolchains::{self, Surroundings};

pub struct Findings {
    /// The project's folder.
    pub folder: PathBuf,
    runner: Suggestion,
    /// None where the runner has no plugins, or no environment of its own.
    plugins: Option<BTreeSet<String>>,
    downloads: Vec<Download>,
    pub extras: Extras,
    /// The manifests of its golden artifacts.
    pub manifests: Vec<PathBuf>,
}

impl Findings {
    pub fn of(checkout: &Checkout) -> Result<Self> {
        let is_project = |folder: &&Path| {
            folder.join(config::FILE_NAME).exists() || TOOLS.suggest(folder).is_some()
        };
        let folder =
            path::upward(&checkout.cwd, &checkout.root).find(is_project).unwrap_or(&checkout.root);
        let audit =
            checkout.repository.as_ref().map(|git| Audit::of(git, Thoroughness::TrustIndex));
        let audit = audit.transpose()?.unwrap_or_default();
        let runner = TOOLS.suggest(folder).unwrap_or(TOOLS.language.usual_suggestion());
        let store = Store::open(&Locations::find()?.store)?;
        let artifacts = Project { folder, checkout: &checkout.root }.artifacts(&store)?;
        let golden: Vec<_> = artifacts.iter().map(|artifact| artifact.location.clone()).collect();
        let caller = std::env::vars_os().collect();
        let downloads = state::home().map(|home| downloads::find(&audit, folder, &caller, &home));
        Ok(Self {
            downloads: downloads.unwrap_or_default(),
            manifests: artifacts.into_iter().map(|artifact| artifact.manifest_file).collect(),
            plugins: runner.junit.is_none().then(|| plugins(checkout, folder)).flatten(),
            extras: Extras::of(&audit, folder, &golden),
            runner,
            folder: folder.to_owned(),
        })
    }

    /// A `given` command takes the place of the usual one.
    pub fn configuration(&self, given: &[String]) -> String {
        let list =
            |items: &mut dyn Iterator<Item = &str>| toml_edit::Array::from_iter(items).to_string();
        let Suggestion { command, junit, remark } = self.runner;
        let mut text = String::from("# What `sealrun run` and `sealrun verify` start.\n");
        text.extend(remark.map(|remark| format!("# {remark}\n")));
        let command = match given {
            [] => list(&mut command.split(' ')),
            _ => list(&mut given.iter().map(String::as_str)),
        };
        let _ = writeln!(text, "command = {command}");
        text.extend(junit.map(|junit| format!("junit = \"{junit}\"\n")));
        if let Some(plugins) = &self.plugins {
            let runner = TOOLS.language.wording().name;
            let _ = writeln!(
                text,
                "\n# The {runner} plugins that are installed now. No other will load."
            );
            let _ = writeln!(
                text,
                "python.plugins = {}",
                list(&mut plugins.iter().map(String::as_str))
            );
        }
        if !self.extras.keep.is_empty() {
            text.push_str("\n# `verify` hides what git ignores, but for these build products.\n");
            let _ = writeln!(
                text,
                "checkout.keep = {}",
                list(&mut self.extras.keep.iter().map(String::as_str))
            );
        }
        if !self.downloads.is_empty() {
            let names: Vec<_> = self.downloads.iter().map(|found| found.cache.name).collect();
            let mut folders =
                self.downloads.iter().flat_map(|found| &found.folders).map(String::as_str);
            let _ = writeln!(
                text,
                "\n# What {} downloaded. The suite's changes to it are thrown away.\nhost.share = {}",
                names.join(" and "),
                list(&mut folders)
            );
        }
        for variable in self.downloads.iter().filter_map(|found| found.cache.offline) {
            let _ = writeln!(
                text,
                "# The suite has no network, so the library must not wait for its server.\n\
                 env.set.{variable} = \"1\""
            );
        }
        text + "\n# Under `--profile gpu`, tell the tests to use it:\n# profile.gpu.env.set = { \
                DEVICE = \"cuda\" }\n"
    }
}

/// Those of the project's environment.
fn plugins(checkout: &Checkout, folder: &Path) -> Option<BTreeSet<String>> {
    let (caller, home): (Variables, _) = (std::env::vars_os().collect(), state::home()?);
    let around = Surroundings {
        checkout: &checkout.root,
        cwd: folder,
        home: &home,
        caller: &caller,
        command: &[],
        network: false,
        has_gpu: false,
        tools: &TOOLS,
    };
    let mut env = caller.clone();
    let mut shared_paths = toolchains::discover(&around, &mut env).shared_paths;
    TOOLS.language.on_host(&around, &env, &mut shared_paths).plugin_packages()
}
