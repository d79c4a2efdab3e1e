//! What `init` can tell about a project by looking at it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::downloads::Download;
use super::extras::Extras;
use super::{downloads, makefile};
use checkout::{Audit, Checkout, Thoroughness};
use common::Result;
use files::state::Locations;
use files::{path, state};
use golden::{Project, Store};
use model::config;
use model::plan::Variables;
use project::TOOLS;
use tools::language::{Installations, SetupSuggestion};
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
    pub setup: Option<SetupSuggestion>,
    /// Whether that command was tried, and did not do.
    pub has_setup_failed: bool,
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
        let installations = installations(checkout, folder, &caller);
        let plugins = installations.as_ref().and_then(|found| found.plugin_packages());
        let editable = installations.as_ref().map(|found| found.editable_sources());
        let extras = Extras::of(&audit, folder, &golden, &editable.unwrap_or_default());
        let products = extras.products.values().flatten().map(PathBuf::as_path);
        let products = Vec::from_iter(products.filter(|file| file.starts_with(folder)));
        let of_language = installations.and_then(|found| found.suggest_setup(folder, &products));
        let suggestions = of_language.into_iter().chain(makefile::suggest(folder, &products));
        Ok(Self {
            setup: suggestions.min_by_key(|it| it.needs_network || it.is_guess),
            has_setup_failed: false,
            downloads: downloads.unwrap_or_default(),
            manifests: artifacts.into_iter().map(|artifact| artifact.manifest_file).collect(),
            plugins: if runner.junit.is_none() { plugins } else { None },
            extras,
            runner,
            folder: folder.to_owned(),
        })
    }

    /// The set-up that the configuration turns on. Any other is only a comment in it.
    pub fn active_setup(&self) -> Option<&SetupSuggestion> {
        self.setup
            .as_ref()
            .filter(|setup| !setup.needs_network && !setup.is_guess && !self.has_setup_failed)
    }

    /// The products that this set-up stands for, by their patterns.
    pub fn made_by_setup(&self) -> impl Iterator<Item = (&String, &Vec<PathBuf>)> {
        let makes = self.active_setup().map_or(&[][..], |setup| &setup.makes);
        self.extras.products.iter().filter(|(_, files)| files.iter().all(|it| makes.contains(it)))
    }

    fn build_settings(&self) -> String {
        let mut text = String::new();
        if let Some(setup) = self.active_setup() {
            text += "\n# This builds the project in the sandbox, whenever a file that it uses has changed.\n";
            text += &format!("setup.command = {}\n", list(&setup.command));
        } else if let Some(setup) = &self.setup {
            text +=
                "\n# To have the project built in the sandbox, from the commit, start with this:\n";
            text += &format!("# setup.command = {}\n", list(&setup.command));
            if setup.needs_network {
                text += "# setup.network = true\n";
            }
        }
        let mut keep = BTreeSet::from_iter(self.extras.products.keys());
        for (pattern, _) in self.made_by_setup() {
            keep.remove(pattern);
        }
        if !keep.is_empty() {
            text += "\n# `verify` hides what git ignores, but for these build products.\n";
            if self.setup.is_none() {
                text += "# A `setup.command` that makes them would build them from the commit instead.\n";
            }
            text += &format!("checkout.keep = {}\n", list(keep));
        }
        text
    }

    fn command_line(&self, given: &[String]) -> String {
        if given.is_empty() { self.runner.command.to_owned() } else { given.join(" ") }
    }

    /// The file without which the command would write no report, and its content.
    pub fn report_settings(&self, given: &[String]) -> Option<(PathBuf, &'static str)> {
        let line = self.command_line(given);
        TOOLS.runners.iter().find_map(|runner| runner.report_settings(&self.folder, &line))
    }

    /// A `given` command takes the place of the usual one.
    pub fn configuration(&self, given: &[String]) -> String {
        let Suggestion { command, mut junit, mut remark } = self.runner;
        let line = self.command_line(given);
        let setup = TOOLS.runners.iter().find_map(|it| it.report_setup(&self.folder, &line));
        if let Some(setup) = setup {
            (junit, remark) = (Some(setup.junit), None);
        }
        let mut text = String::from("# What `sealrun run` and `sealrun verify` start.\n");
        text.extend(remark.map(|remark| format!("# {remark}\n")));
        let command = if given.is_empty() { list(command.split(' ')) } else { list(given) };
        text += &format!("command = {command}\n");
        text.extend(junit.map(|junit| format!("junit = \"{junit}\"\n")));
        text.extend(setup.map(|it| format!("env.set.{} = \"{}\"\n", it.variable, it.value)));
        text += "\n# Once `sealrun pin` has listed the tests, none may go missing. A new one may run and pass.\n";
        text += "expect.allow_new_tests = true\n";
        if let (Some(plugins), None) = (&self.plugins, setup) {
            let runner = TOOLS.language.wording().name;
            text +=
                &format!("\n# The {runner} plugins that are installed now. No other will load.\n");
            text += &format!("python.plugins = {}\n", list(plugins));
        }
        text += &self.build_settings();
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

fn installations(
    checkout: &Checkout,
    folder: &Path,
    caller: &Variables,
) -> Option<Box<dyn Installations>> {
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
    Some(TOOLS.language.on_host(&around, &env, &mut shared_paths))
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
                setup: None,
                has_setup_failed: false,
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
