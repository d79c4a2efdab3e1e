//! What `init` can tell about a project by looking at it.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::extras::Extras;
use crate::checkout::{Audit, Checkout, Thoroughness};
use crate::model::config;
use crate::model::plan::Variables;
use crate::toolchains::python::{self, Installation};
use crate::toolchains::{self, Surroundings};
use crate::util::error::Result;
use crate::util::files::{self, path};
use crate::util::state;

const PYTHON: [&str; 5] =
    ["pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "requirements.txt"];
const OTHERS: [&str; 4] = [config::FILE_NAME, "Cargo.toml", "package.json", "go.mod"];

struct Runner {
    command: &'static str,
    junit: Option<&'static str>,
    remark: Option<&'static str>,
}

pub struct Findings {
    /// The project's folder.
    pub folder: PathBuf,
    runner: Runner,
    /// None where there is no pytest to ask about.
    plugins: Option<BTreeSet<String>>,
    pub extras: Extras,
}

impl Findings {
    pub fn of(checkout: &Checkout) -> Result<Self> {
        let is_project =
            |folder: &&Path| PYTHON.iter().chain(&OTHERS).any(|it| folder.join(it).exists());
        let folder =
            path::upward(&checkout.cwd, &checkout.root).find(is_project).unwrap_or(&checkout.root);
        let audit = checkout.repository.as_ref().map(|it| Audit::of(it, Thoroughness::TrustIndex));
        let audit = audit.transpose()?.unwrap_or_default();
        let runner = runner(folder);
        Ok(Self {
            plugins: runner.junit.is_none().then(|| plugins(checkout, folder)).flatten(),
            extras: Extras::of(&audit, folder),
            runner,
            folder: folder.to_owned(),
        })
    }

    /// A `given` command takes the place of the usual one.
    pub fn configuration(&self, given: &[String]) -> String {
        let list =
            |items: &mut dyn Iterator<Item = &str>| toml_edit::Array::from_iter(items).to_string();
        let Runner { command, junit, remark } = self.runner;
        let mut text = String::from("# What `sealrun run` and `sealrun verify` start.\n");
        text.extend(remark.map(|remark| format!("# {remark}\n")));
        let command = match given {
            [] => list(&mut command.split(' ')),
            _ => list(&mut given.iter().map(String::as_str)),
        };
        let _ = writeln!(text, "command = {command}");
        text.extend(junit.map(|junit| format!("junit = \"{junit}\"\n")));
        if let Some(plugins) = &self.plugins {
            text.push_str("\n# The pytest plugins that are installed now. No other will load.\n");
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
        text + "\n# Under `--profile gpu`, tell the tests to use it:\n# profile.gpu.env.set = { \
                DEVICE = \"cuda\" }\n"
    }
}

fn runner(folder: &Path) -> Runner {
    let has = |name: &str| folder.join(name).exists();
    let package =
        String::from_utf8_lossy(&files::head(&folder.join("package.json"), 1 << 20)).into_owned();
    let (command, junit, remark) = if PYTHON.into_iter().any(has) {
        ("python -m pytest", None, None)
    } else if has("Cargo.toml") {
        let remark = r#"In .config/nextest.toml, set profile.default.junit.path = "junit.xml"."#;
        ("cargo nextest run --offline", Some("target/nextest/default/junit.xml"), Some(remark))
    } else if package.contains("\"vitest\"") {
        (
            "npx vitest run --reporter=default --reporter=junit --outputFile=junit.xml",
            Some("junit.xml"),
            None,
        )
    } else if package.contains("\"jest\"") {
        (
            "npx jest --reporters=default --reporters=jest-junit",
            Some("junit.xml"),
            Some("This needs jest-junit."),
        )
    } else if has("package.json") {
        ("npm test", Some("junit.xml"), Some("Have it write a JUnit report, which `verify` needs."))
    } else if has("go.mod") {
        ("gotestsum --junitfile junit.xml -- -count=1 ./...", Some("junit.xml"), None)
    } else {
        ("python -m pytest", None, None)
    };
    Runner { command, junit, remark }
}

/// Those of the project's environment. The machine's own interpreter has whatever it has, and a
/// list of that would hold on no other machine.
fn plugins(checkout: &Checkout, folder: &Path) -> Option<BTreeSet<String>> {
    let (caller, home): (Variables, _) = (std::env::vars_os().collect(), state::home()?);
    let around = Surroundings {
        checkout: &checkout.root,
        cwd: folder,
        home: &home,
        caller: &caller,
        command: &[],
        network: false,
    };
    let python: Installation =
        toolchains::discover(&around, &mut caller.clone()).pythons.into_iter().next()?;
    let packages = python.all_sites().flat_map(|site| python::packages(site).unwrap_or_default());
    let plugins = packages.flat_map(|package| package.pytest_plugins().unwrap_or_default());
    let names = plugins.filter_map(|plugin| Some(plugin.distribution?.name)).collect();
    python.is_environment.then_some(names)
}
