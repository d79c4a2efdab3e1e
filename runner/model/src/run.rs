//! What one run of the suite did: its tests, its changes and its libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::comparison::Outline;
use super::network::Contact;
use super::origins::Origins;
use super::{
    Capture, ChangeKind, CudaContext, DeviceMappings, Loaded, Outcome, RunnerWarning, TestAudit,
    TestId,
};
use common::Sha256;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// The command's status, or 128+N when signal N ended it.
    pub exit_code: u8,
    /// The first status with which a session of the runner failed. The command may have lost it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_status: Option<u8>,
    pub seconds: f64,
    pub timed_out: bool,
    /// The signal that told sealrun to stop the run.
    pub interrupted_by: Option<i32>,
    /// How many processes the kernel killed at the memory limit.
    #[serde(default)]
    pub killed_for_memory: u64,
    /// How many processes or threads could not start, at their limit.
    #[serde(default)]
    pub forks_denied: u64,
    /// Why the command could not be started.
    pub start_error: Option<String>,
    /// The processes that outlived the command, and were ended.
    pub survivors: Vec<String>,
    pub capture: Capture,
    /// Mapping events that the kernel dropped.
    pub capture_lost: u64,
    /// Library loads that a signal interrupted while they waited for sealrun.
    pub capture_interrupted: u64,
    /// Library loads of processes that had made themselves unreadable.
    #[serde(default)]
    pub capture_denied: u64,
    /// Why there is no whole test report.
    pub report_error: Option<String>,
    pub tests: Vec<Test>,
    /// The tests that were selected and have no outcome.
    pub unfinished: Vec<TestId>,
    /// The failures and the lost tests that the runner let pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<RunnerWarning>,
    pub changes: Vec<Change>,
    /// How many changes to caches `changes` leaves out.
    pub cache_changes: usize,
    pub libraries: Vec<Library>,
    /// Under a real GPU, the device nodes that the suite mapped.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub device_mappings: DeviceMappings,
    /// Present under a real GPU, unless the release that made the record did not look.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cuda_context: Option<CudaContext>,
    /// The files of golden artifacts and of `host.share` that the suite opened.
    #[serde(default)]
    pub reads: Vec<Read>,
    /// Why `reads` may lack some.
    #[serde(default)]
    pub reads_error: Option<String>,
    /// Under a list of ports and hosts, what the suite reached, and what the proxy refused.
    #[serde(default)]
    pub contacts: Vec<Contact>,
    /// What the report says of the suite as a whole.
    #[serde(default)]
    pub properties: Vec<(String, String)>,
    /// For each expected property that redaction touched: whether all of its real values were right.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub redacted_properties: BTreeMap<String, bool>,
    /// Present where `expect.coverage` asks for it.
    #[serde(default)]
    pub coverage: Option<Coverage>,
    #[serde(default)]
    pub loaded: Loaded,
    /// Present under `verify`, unless the release that made the record did not look.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origins: Option<Origins>,
    /// In a shard, a digest of all the tests that each pytest session divided up.
    #[serde(default)]
    pub divided: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Read {
    pub path: String,
    /// Null if the suite changed or removed the file, so that what it read is not known.
    pub sha256: Option<Sha256>,
    /// For a file of a Hugging Face cache, such as `openai/whisper-tiny`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// For a blob of a Hugging Face cache with several names, those by which the suite may have opened it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub possible_paths: Vec<String>,
}

impl Read {
    /// For a file of a Hugging Face cache, its path in the repository, if that is known.
    pub fn name_in_repository(&self) -> Option<&str> {
        let Some((first, others)) = self.possible_paths.split_first() else {
            return Some(
                self.path.split_once(&format!("/snapshots/{}/", self.revision.as_ref()?))?.1,
            );
        };
        let name = name_in_snapshot(first)?;
        if others.iter().all(|it| name_in_snapshot(it) == Some(name)) { Some(name) } else { None }
    }

    /// Each path that leads to the file.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.possible_paths.iter().chain([&self.path])
    }
}

/// The end of a path such as `models--OWNER--NAME/snapshots/REVISION/FILE`.
fn name_in_snapshot(path: &str) -> Option<&str> {
    let in_repository = path.split_once("s--")?.1;
    Some(in_repository.split_once("/snapshots/")?.1.split_once('/')?.1)
}

/// Lines and branches of code, as the coverage report counts them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    pub covered: usize,
    pub lines: usize,
    #[serde(default)]
    pub covered_branches: usize,
    #[serde(default)]
    pub branches: usize,
    /// Whether the report shows that branches were measured, even if the code has none.
    #[serde(default)]
    pub measures_branches: bool,
    /// Why there are no figures.
    pub error: Option<String>,
}

impl Coverage {
    pub fn percent(&self) -> f64 {
        100.0 * self.covered as f64 / self.lines.max(1) as f64
    }

    pub fn branch_percent(&self) -> f64 {
        if self.branches == 0 {
            return 100.0;
        }
        100.0 * self.covered_branches as f64 / self.branches as f64
    }
}

impl Run {
    /// The tests that one session or report lists more than once.
    pub fn duplicates(&self) -> Vec<TestId> {
        let mut seen = BTreeSet::new();
        let again = self.tests.iter().filter(|test| !seen.insert((&test.id, test.session)));
        Vec::from_iter(again.map(|test| test.id.clone()).collect::<BTreeSet<_>>())
    }

    /// In how many sessions or reports each test ran.
    pub fn sessions(&self) -> BTreeMap<&TestId, u32> {
        let mut sessions = BTreeMap::new();
        for test in &self.tests {
            *sessions.entry(&test.id).or_default() += 1;
        }
        sessions
    }

    /// About how long the command takes apart from its tests, in seconds.
    pub fn overhead(&self) -> f64 {
        let in_tests: f64 = self.tests.iter().map(|test| test.seconds).sum();
        // Tests that ran side by side add up to more than the run took.
        (self.seconds - in_tests).max(self.seconds / 4.0)
    }

    pub fn passed_tests(&self) -> impl Iterator<Item = &Test> {
        self.tests.iter().filter(|test| test.outcome == Outcome::Passed)
    }

    /// Each value of the property `name`, with the test that reported it.
    pub fn values_of(&self, name: &str) -> impl Iterator<Item = (Option<&TestId>, &String)> {
        let named = self.all_properties().filter(move |(_, key, _)| *key == name);
        named.map(|(test, _, value)| (test, value))
    }

    /// Each value of each property, with the test that reported it.
    pub fn all_properties(&self) -> impl Iterator<Item = (Option<&TestId>, &String, &String)> {
        let own = self.properties.iter().map(|(name, value)| (None, name, value));
        own.chain(self.tests.iter().flat_map(|test| {
            let earlier = test.earlier_properties.iter().map(|(name, value)| (name, value));
            earlier.chain(&test.properties).map(|(name, value)| (Some(&test.id), name, value))
        }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Test {
    pub id: TestId,
    pub outcome: Outcome,
    pub seconds: f64,
    /// The reason for a skip, or the gist of a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
    /// The values that a later one of the same name replaced in `properties`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_properties: Vec<(String, String)>,
    /// How often the runner tried it, if it says. The outcome is that of the last try.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub attempts: u32,
    /// 2 where the test runs in a second session or report of the same run, and so on.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub session: u32,
    /// Whether the runner called it a pass though its body never ran.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub never_ran: bool,
    /// Present if the test was watched as it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit: Option<TestAudit>,
    /// Known only under `--base`, and never stored.
    #[serde(skip)]
    pub outline: Option<Arc<Outline>>,
    /// What the message of a failed test says, as its runner reads it. It is never stored.
    #[serde(skip)]
    pub failure: Option<TestFailure>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TestFailure {
    /// The first line of the message, without the runner's marks.
    pub summary: String,
    /// Whether the code could not even be loaded, as with a syntax error.
    pub is_load_error: bool,
    /// Whether the message says only that a name or a signature has changed.
    pub is_missing_name: bool,
}

fn one() -> u32 {
    1
}

fn is_one(number: &u32) -> bool {
    *number == 1
}

impl Test {
    pub fn new(id: TestId, outcome: Outcome) -> Self {
        Self {
            id,
            outcome,
            seconds: 0.0,
            message: None,
            properties: BTreeMap::new(),
            earlier_properties: Vec::new(),
            attempts: 1,
            session: 1,
            never_ran: false,
            audit: None,
            outline: None,
            failure: None,
        }
    }

    pub fn add_property(&mut self, name: String, value: String) {
        if let Some(earlier) = self.properties.insert(name.clone(), value) {
            self.earlier_properties.push((name, earlier));
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub path: String,
    pub kind: ChangeKind,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Library {
    pub path: String,
    /// Null when the file was deleted or replaced before it could be read.
    pub sha256: Option<Sha256>,
    /// Whether it is a part of sealrun's stub GPU driver.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stub: bool,
}

impl Library {
    pub fn new(path: &std::path::Path, sha256: Option<Sha256>) -> Self {
        Self { path: common::path::text(path), sha256, stub: false }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PassRate {
    pub id: TestId,
    pub passes: usize,
    pub runs: usize,
    /// The 95% Clopper-Pearson interval for the chance of passing.
    pub interval: (f64, f64),
}
