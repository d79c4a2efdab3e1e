//! Test runners: which names mean something to each, and how to read what it reported.
//!
//! All that sealrun knows about one runner is in that runner's file or folder.

mod blame;
pub mod comparing;
pub mod coverage;
mod extra_results;
mod gotestsum;
mod jest;
pub mod junit;
mod maven;
mod nextest;
mod node_test;
mod npm;
pub mod shard;
mod vitest;
mod xml;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

pub use self::blame::{ArtifactChange, blame};
pub use self::extra_results::{ExtraResults, FileChanges, Mutation, Reach};
pub use self::gotestsum::Gotestsum;
pub use self::jest::Jest;
pub use self::maven::Maven;
pub use self::nextest::Nextest;
pub use self::node_test::NodeTest;
pub use self::npm::NpmScript;
pub use self::vitest::Vitest;
use model::facts::Unknown;
use model::{Interpreter, Plugin, RunnerWarning, SandboxPath, Test, TestId};

pub trait Runner: Sync {
    fn conventions(&self) -> Conventions {
        Conventions::default()
    }

    /// What `init` should configure, if the project in this folder looks like this runner's.
    fn suggest(&self, _project: &Path) -> Option<Suggestion> {
        None
    }

    /// What makes `command` write a report, if it starts this runner and would write none.
    fn report_setup(&self, _project: &Path, _command: &str) -> Option<ReportSetup> {
        None
    }

    /// The same, for a runner that only a file can tell to: the missing file, and its content.
    fn report_settings(&self, _project: &Path, _command: &str) -> Option<(PathBuf, &'static str)> {
        None
    }

    /// For a `file` that holds the runner's settings among others: the text `now`, with the settings
    /// that it had `before`. None if those are the same, and for any other file.
    fn with_earlier_settings(&self, _file: &Path, _now: &str, _before: &str) -> Option<String> {
        None
    }
}

/// The names that mean something to a runner.
#[derive(Default)]
pub struct Conventions {
    /// Its programs that are scripts of an interpreter, which the sandbox must show too.
    pub programs: &'static [&'static str],
    /// The files that it looks for in the folders above a project.
    pub inherited_files: &'static [&'static str],
    /// The variables that inject code or options into it.
    pub override_variables: &'static [&'static str],
    pub cache_folders: &'static [&'static str],
    /// Patterns for the files and folders that belong to the tests, and not to the code.
    pub test_files: &'static [&'static str],
    /// Patterns for the files of which it can make mutants.
    pub mutable_files: &'static [&'static str],
}

/// A first configuration for a project.
#[derive(Clone, Copy)]
pub struct Suggestion {
    pub command: &'static str,
    /// None for a runner that reports to sealrun directly.
    pub junit: Option<&'static str>,
    pub remark: Option<&'static str>,
}

/// A variable that has a runner write its report to `junit`.
#[derive(Clone, Copy)]
pub struct ReportSetup {
    pub variable: &'static str,
    pub value: &'static str,
    pub junit: &'static str,
}

/// What one attempt needs of a runner that reports to sealrun directly, beyond the usual.
#[derive(Clone, Default, PartialEq, Eq, serde::Serialize)]
pub struct RunnerOptions {
    /// Give each test its outline.
    pub outlines: Option<comparing::ChangedTestFiles>,
    /// Run every test that can be run, whatever fails.
    pub keep_going: bool,
    pub stop_at_failure: bool,
    /// Run one test at a time, in one process.
    pub in_order: bool,
    /// Run only these tests, in this order. A function, class, file or folder stands for all in it.
    pub only: Option<Vec<TestId>>,
    /// With `only`, note the files that the tests before the last one change.
    pub watch_files: bool,
    /// Also note the files that the last test changes.
    pub watch_last_too: bool,
    /// Select the tests, and run none. The report then has them all as unfinished.
    pub list_only: bool,
    /// With `list_only`, show the suite a later time, which differs in everything from the year to
    /// the second.
    pub later_clock: bool,
    /// In a shard, the functions whose cases have other ids in each process.
    pub counted_functions: Vec<TestId>,
    /// Tell the tracer which test is running, and which variables are read.
    pub marks: bool,
    /// Give each test its audit.
    pub audit: bool,
    /// Make mutants of these files, and note which tests reach each of their lines.
    pub mutate: Vec<String>,
    /// Report no test, and run them on mutants instead.
    pub screening: Option<comparing::Screening>,
}

/// What a runner that reports to sealrun directly says about one run.
#[derive(Default)]
pub struct Results {
    pub report: TestReport,
    /// The interpreters that its sessions were started with.
    pub executables: Vec<SandboxPath>,
    /// The JUnit reports that it wrote itself, which hold the same tests again.
    pub own_junit: Vec<SandboxPath>,
    /// The files of the modules that its processes imported.
    pub imported: BTreeSet<SandboxPath>,
    pub plugins: BTreeSet<Plugin>,
    pub interpreters: BTreeSet<Interpreter>,
    pub artifact_changes: Vec<ArtifactChange>,
    /// In a shard, a digest of all the tests that each session divided up.
    pub divided: BTreeSet<String>,
    pub extra_results: ExtraResults,
    pub unknown: Vec<Unknown>,
    pub notices: Vec<String>,
}

/// What a test report says.
#[derive(Debug, Default)]
pub struct TestReport {
    pub tests: Vec<Test>,
    /// Selected tests that have no outcome.
    pub unfinished: Vec<TestId>,
    /// Why the report is missing or incomplete.
    pub error: Option<String>,
    /// The properties of the suite as a whole.
    pub properties: Vec<(String, String)>,
    /// The first status with which a session of the runner failed.
    pub session_status: Option<u8>,
    pub warnings: BTreeSet<RunnerWarning>,
}

impl TestReport {
    pub fn missing(why: impl Into<String>) -> Self {
        Self { error: Some(why.into()), ..Self::default() }
    }

    /// One report from those of several sessions or files, in which the same test may have run.
    pub fn join(reports: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::default();
        let mut sessions = HashMap::new();
        let mut reports = reports.into_iter().peekable();
        while let Some(mut report) = reports.next() {
            for test in &mut report.tests {
                test.session += sessions.get(&test.id).copied().unwrap_or(0);
            }
            if reports.peek().is_some() {
                sessions.extend(report.tests.iter().map(|test| (test.id.clone(), test.session)));
            }
            // Most runs have one report, whose tests need not be copied.
            if all.tests.is_empty() {
                all.tests = report.tests;
            } else {
                all.tests.extend(report.tests);
            }
            all.unfinished.extend(report.unfinished);
            all.properties.extend(report.properties);
            all.warnings.extend(report.warnings);
            all.session_status = all.session_status.or(report.session_status);
            all.error = all.error.or(report.error);
        }
        all
    }
}
