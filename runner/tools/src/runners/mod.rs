//! Test runners: what to add to a suite so that it reports, and how to read what it reported.
//!
//! All that sealrun knows about one runner is in that runner's file or folder.

mod answers;
mod blame;
pub mod coverage;
mod gotestsum;
mod jest;
pub mod junit;
mod maven;
mod nextest;
mod npm;
mod pytest;
pub mod shard;
mod vitest;
mod xml;

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

pub use self::answers::{Answers, FileChanges, Mutation, Reach};
pub use self::blame::{ArtifactChange, blame};
pub use self::pytest::{PLUGIN_GROUP, REWRITER, USUAL, WORDING, rewriter_inputs};
use model::facts::Unknown;
use model::plan::{InjectedFile, Mount, Variables};
use model::{Interpreter, Plugin, SandboxPath, Shard, Test, TestId};

/// In the order in which `init` tries them.
const ALL: [&dyn Runner; 7] = [
    &pytest::Pytest,
    &nextest::Nextest,
    &vitest::Vitest,
    &jest::Jest,
    &npm::NpmScript,
    &gotestsum::Gotestsum,
    &maven::Maven,
];

/// Any command may start any runner, so each method is called on all of them for every run.
trait Runner {
    fn conventions(&self) -> Conventions {
        Conventions::default()
    }

    /// What `init` should configure, if the project in this folder looks like this runner's.
    fn suggest(&self, _project: &Path) -> Option<Suggestion> {
        None
    }

    /// Adds whatever makes the runner report to sealrun directly.
    fn instrument(&self, _suite: &SuiteSetup, _env: &mut Variables, _additions: &mut Additions) {}

    /// Passes `wishes` on, in the `folder` that the runner will write its results to.
    fn ask(&self, _folder: &Path, _wishes: &Wishes, _roots: &[&Path]) -> io::Result<()> {
        Ok(())
    }

    /// For a `file` that holds the runner's settings among others: the text `now`, with the settings
    /// that it had `before`. None if those are the same, and for any other file.
    fn with_earlier_settings(&self, _file: &Path, _now: &str, _before: &str) -> Option<String> {
        None
    }

    /// Reads what the runner wrote into [`SuiteSetup::results`]. None if it did not run.
    fn results(&self, _folder: &Path) -> Option<Results> {
        None
    }

    /// How its JUnit reports differ from the usual ones.
    fn dialect(&self) -> Option<&dyn junit::Dialect> {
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

/// One list of names, from every runner.
pub fn all(list: fn(Conventions) -> &'static [&'static str]) -> Vec<&'static str> {
    ALL.iter().flat_map(|runner| list(runner.conventions())).copied().collect()
}

/// A first configuration for a project.
#[derive(Clone, Copy)]
pub struct Suggestion {
    pub command: &'static str,
    /// None for a runner that reports to sealrun directly.
    pub junit: Option<&'static str>,
    pub remark: Option<&'static str>,
}

pub fn suggest(project: &Path) -> Option<Suggestion> {
    ALL.iter().find_map(|runner| runner.suggest(project))
}

/// What a runner may need to know about the run that is being planned.
pub struct SuiteSetup<'a> {
    pub command: &'a [OsString],
    /// An empty folder of the host, for the runner's results.
    pub results: &'a Path,
    /// The golden artifacts to watch.
    pub golden: &'a [&'a Path],
    pub shard: Option<Shard>,
    /// The sandbox's root, where that is only a folder.
    pub guarded_root: Option<&'a Path>,
    /// The site folders of the known Python interpreters.
    pub python_sites: &'a [PathBuf],
    /// The names of the installed plugins that must not load.
    pub blocked_plugins: &'a BTreeSet<String>,
}

#[derive(Default)]
pub struct Additions {
    pub mounts: Vec<Mount>,
    pub files: Vec<InjectedFile>,
    /// What the record calls each addition.
    pub descriptions: Vec<String>,
}

pub fn instrument(suite: &SuiteSetup, env: &mut Variables) -> Additions {
    let mut additions = Additions::default();
    if let Some(shard) = suite.shard {
        shard::add_variables(env, shard);
    }
    ALL.iter().for_each(|runner| runner.instrument(suite, env, &mut additions));
    additions
}

/// What one attempt needs of a runner that reports to sealrun directly, beyond the usual.
#[derive(Clone, Default, PartialEq, Eq, serde::Serialize)]
pub struct Wishes {
    /// Give each test its outline.
    pub outlines: bool,
    /// Run every test that can be run, whatever fails.
    pub keep_going: bool,
    pub stop_at_failure: bool,
    /// Run one test at a time, in one process.
    pub in_order: bool,
    /// Run only these tests, in this order.
    pub only: Option<Vec<TestId>>,
    /// With `only`, note the files that the tests before the last one change.
    pub watch_files: bool,
    /// Also note those that the last one changes.
    pub watch_last_too: bool,
    /// Give each test its audit.
    pub audit: bool,
    /// Make mutants of these files, and note which tests reach each of their lines.
    pub mutate: Vec<String>,
}

/// `roots` are the paths that the checkout has in the sandbox, and then on the host.
pub fn ask(folder: &Path, wishes: &Wishes, roots: &[&Path]) -> io::Result<()> {
    ALL.iter()
        .filter(|_| *wishes != Wishes::default())
        .try_for_each(|runner| runner.ask(folder, wishes, roots))
}

pub fn with_earlier_settings(file: &Path, now: &str, before: &str) -> Option<String> {
    ALL.iter().find_map(|runner| runner.with_earlier_settings(file, now, before))
}

/// The patterns for all that belongs to the tests, and not to the code.
pub fn test_files() -> Vec<String> {
    let folders = ["tests", "test", "testing", "spec"].into_iter();
    folders.chain(all(|names| names.test_files)).map(String::from).collect()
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
    pub answers: Answers,
    pub unknown: Vec<Unknown>,
    pub notices: Vec<String>,
}

/// None if no such runner ran.
pub fn results(folder: &Path) -> Option<Results> {
    ALL.iter().find_map(|runner| runner.results(folder))
}

/// The report of a run in which no runner reported directly, and none was configured to write one.
pub fn no_report() -> TestReport {
    TestReport::missing(format!(
        "there is no test report: {}, and `junit` in sealrun.toml names no other runner's",
        pytest::WHY_SILENT
    ))
}

/// What a test report says.
#[derive(Debug, Default)]
pub struct TestReport {
    pub tests: Vec<Test>,
    /// Selected tests that have no outcome.
    pub unfinished: Vec<TestId>,
    /// Why the report is missing, or is not the whole story.
    pub error: Option<String>,
    /// Those of the suite as a whole.
    pub properties: Vec<(String, String)>,
}

impl TestReport {
    pub fn missing(why: impl Into<String>) -> Self {
        Self { error: Some(why.into()), ..Self::default() }
    }

    /// One report from those of several sessions or files, in which the same test may have run.
    pub fn join(reports: impl IntoIterator<Item = Self>) -> Self {
        let (mut all, mut sessions) = (Self::default(), HashMap::new());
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
            all.error = all.error.or(report.error);
        }
        all
    }
}
