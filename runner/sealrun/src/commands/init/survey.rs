//! What `init` can tell about a project by looking at it.

use std::collections::BTreeSet;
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

pub struct Survey {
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

impl Survey {
    pub fn of(checkout: &Checkout) -> Result<Self> {
        let is_project = |folder: &&Path| {
            folder.join(config::FILE_NAME).exists() || TOOLS.suggest(folder).is_some()
        };
        let folder =
            path::upward(&checkout.cwd, &checkout.root).find(is_project).unwrap_or(&checkout.root);
        let audit = match &checkout.repository {
            Some(repository) => Audit::of(repository, Thoroughness::TrustIndex)?,
            None => Audit::default(),
        };
        let runner = TOOLS.suggest(folder).unwrap_or(TOOLS.language.usual_suggestion());
        let store = Store::open(&Locations::find()?.store)?;
        let artifacts = Project { folder, checkout: &checkout.root }.artifacts(&store)?;
        let golden: Vec<_> = artifacts.iter().map(|artifact| artifact.location.clone()).collect();
        let caller = std::env::vars_os().collect();
        let downloads = state::home().map(|home| downloads::find(&audit, folder, &caller, &home));
        Ok(Self {
            downloads: downloads.unwrap_or_default(),
            manifests: artifacts.into_iter().map(|artifact| artifact.manifest_file).collect(),
            plugins: if runner.junit.is_none() { plugins(checkout, folder, &caller) } else { None },
            extras: Extras::of(&audit, folder, &golden),
            runner,
            folder: folder.to_owned(),
        })
    }

    /// A `given` command takes the place of the usual one.
    pub fn configuration(&self, given: &[String]) -> String {
        let Suggestion { command, junit, remark } = self.runner;
        let mut text = String::from("# What `sealrun run` and `sealrun verify` start.\n");
        text.extend(remark.map(|remark| format!("# {remark}\n")));
        let command = if given.is_empty() { list(command.split(' ')) } else { list(given) };
        text += &format!("command = {command}\n");
        text.extend(junit.map(|junit| format!("junit = \"{junit}\"\n")));
        if let Some(plugins) = &self.plugins {
            let runner = TOOLS.language.wording().name;
            text +=
                &format!("\n# The {runner} plugins that are installed now. No other will load.\n");
            text += &format!("python.plugins = {}\n", list(plugins));
        }
        if !self.extras.keep.is_empty() {
            text += "\n# `verify` hides what git ignores, but for these build products.\n";
            text += &format!("checkout.keep = {}\n", list(&self.extras.keep));
        }
        if !self.downloads.is_empty() {
            let names = Vec::from_iter(self.downloads.iter().map(|it| it.cache.name)).join(" and ");
            let folders = self.downloads.iter().flat_map(|found| &found.folders);
            text += &format!(
                "\n# What {names} downloaded. The suite's changes to it are thrown away.\n"
            );
            text += &format!("host.share = {}\n", list(folders));
        }
        for variable in self.downloads.iter().filter_map(|found| found.cache.offline) {
            text += "# The suite has no network, so the library must not wait for its server.\n";
            text += &format!("env.set.{variable} = \"1\"\n");
        }
        text + "\n# Under `--profile gpu`, tell the tests to use it:\n# profile.gpu.env.set = { \
                DEVICE = \"cuda\" }\n"
    }
}

fn list(items: impl IntoIterator<Item: Into<toml_edit::Value>>) -> toml_edit::Array {
    items.into_iter().collect()
}

/// The packages with plugins for the runner, in the project's environment.
fn plugins(checkout: &Checkout, folder: &Path, caller: &Variables) -> Option<BTreeSet<String>> {
    let around = Surroundings {
        checkout: &checkout.root,
        cwd: folder,
        home: &state::home()?,
        caller,
        command: &[],
        network: false,
        has_gpu: false,
        tools: &TOOLS,
    };
    let mut env = caller.clone();
    let mut shared_paths = toolchains::discover(&around, &mut env).shared_paths;
    TOOLS.language.on_host(&around, &env, &mut shared_paths).plugin_packages()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_runner_gets_its_command_and_a_report() {
        for (file, content, word) in [
            ("Cargo.toml", "", "nextest"),
            ("go.mod", "", "gotestsum"),
            ("pom.xml", "", "mvn"),
            ("package.json", r#""vitest""#, "vitest"),
            ("package.json", r#""jest""#, "jest"),
            ("package.json", "{}", "npm"),
        ] {
            let folder = tempfile::tempdir().expect("a temporary folder");
            std::fs::write(folder.path().join(file), content).expect("a writable folder");
            let survey = Survey {
                folder: folder.path().to_owned(),
                runner: TOOLS.suggest(folder.path()).expect("a known runner"),
                plugins: None,
                downloads: Vec::new(),
                extras: Extras::default(),
                manifests: Vec::new(),
            };
            let written = folder.path().join(config::FILE_NAME);
            std::fs::write(&written, survey.configuration(&[])).expect("a writable folder");
            let settings = project::configuration::load(Some(&written), "cpu").expect("valid");
            assert!(
                settings.command.is_some_and(|command| command.contains(&word.into())),
                "{word}"
            );
            assert_eq!(settings.junit.len(), 1, "{word}");
        }
    }
}
