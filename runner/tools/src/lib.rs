//! What sealrun knows of toolchains and test runners, behind three traits.
//!
//! An [`Ecosystem`] says what the sandbox must show of a language's tools. A [`Runner`] says which
//! names mean something to a test runner. A [`Language`] is supported in depth: its installed
//! packages are checked, and its runner reports to sealrun directly.

mod caches;
pub mod checks;
pub mod commit;
pub mod hub;
pub mod language;
pub mod model_caches;
pub mod node_modules;
pub mod packages;
pub mod products;
pub mod runners;
pub mod snapshots;
pub mod toolchains;

use std::path::Path;

pub use self::caches::CachePaths;
use self::language::Language;
use self::runners::{Conventions, Runner, Suggestion};
use self::toolchains::{Ecosystem, Layout};

/// Any command may start any of these tools, so all of them are asked for every run.
pub struct Tools {
    pub language: &'static dyn Language,
    pub ecosystems: &'static [&'static dyn Ecosystem],
    /// In the order in which `init` tries them.
    pub runners: &'static [&'static dyn Runner],
}

/// The folders that hold tests, in any language.
pub const TEST_FOLDERS: [&str; 4] = ["tests", "test", "testing", "spec"];

type Names = &'static [&'static str];

impl Tools {
    /// One list of names, from every runner.
    pub fn runner_names(&self, list: fn(Conventions) -> Names) -> Vec<&'static str> {
        self.runners.iter().flat_map(|runner| list(runner.conventions())).copied().collect()
    }

    /// One list of names, from every ecosystem.
    fn ecosystem_names(&self, list: fn(Layout) -> Names) -> Vec<&'static str> {
        self.ecosystems.iter().flat_map(|ecosystem| list(ecosystem.layout())).copied().collect()
    }

    pub fn is_build_folder(&self, folder: &Path) -> bool {
        self.ecosystems.iter().any(|ecosystem| ecosystem.is_build_folder(folder))
    }

    pub fn holds_dependencies(&self, folder: &Path) -> bool {
        self.ecosystems.iter().any(|ecosystem| ecosystem.holds_dependencies(folder))
    }

    pub fn suggest(&self, project: &Path) -> Option<Suggestion> {
        self.runners.iter().find_map(|runner| runner.suggest(project))
    }

    pub fn with_earlier_settings(&self, file: &Path, now: &str, before: &str) -> Option<String> {
        self.runners.iter().find_map(|runner| runner.with_earlier_settings(file, now, before))
    }

    /// The patterns for all that belongs to the tests, and not to the code.
    pub fn test_files(&self) -> Vec<String> {
        let folders = TEST_FOLDERS.into_iter();
        folders.chain(self.runner_names(|names| names.test_files)).map(String::from).collect()
    }
}
