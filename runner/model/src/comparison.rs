//! What `--base` compares: the rules and the tests of a change, and those of the commit it started from.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::expect::Cases;
use super::ties::TreeId;
use super::{Run, RunId, TestId};
use common::Sha256;

/// The rules of one commit.
#[derive(Default)]
pub struct RuleSet {
    /// The profile's values by their keys, such as `expect.skips`. Those at their defaults are absent.
    pub keys: BTreeMap<String, serde_json::Value>,
    pub tests: Option<BTreeSet<TestId>>,
    pub pinned_skips: BTreeSet<TestId>,
    pub pinned_sessions: BTreeMap<TestId, u32>,
    pub pinned_cases: BTreeMap<TestId, Cases>,
    pub artifacts: Vec<ArtifactRules>,
}

pub struct ArtifactRules {
    pub name: String,
    pub path: String,
    pub mutable: Vec<String>,
    pub version: Sha256,
}

pub enum BaseRules {
    /// The base had no `sealrun.toml` and no manifest.
    Absent,
    Unreadable(String),
    Read(RuleSet),
}

/// The facts about a change.
pub struct Comparison {
    /// The merge base.
    pub commit: String,
    pub tree: TreeId,
    pub old: BaseRules,
    pub new: RuleSet,
    pub tests: BaseTests,
    /// What the base reports as its properties, if there is evidence of it or it has been run.
    pub properties: Option<BaseProperties>,
    /// A digest of the new content of every file that has changed.
    pub content: String,
    /// The same, for the tests alone.
    pub test_content: String,
    /// The ids that `--accept` gave.
    pub accepted: Vec<String>,
}

pub struct BaseProperties {
    /// The base's tests on the base's code and golden artifacts.
    pub run: Run,
    /// The earlier run that this is from, if it was not made just now.
    pub evidence: Option<RunId>,
}

pub enum BaseTests {
    /// No test, and no setting of a test runner, has changed.
    Unchanged,
    /// Each of the base's tests has run unchanged in the change's own run. These functions are new.
    OnlyAdded(BTreeSet<String>),
    /// Some have changed, and the change's own run did not get far enough to compare them.
    NotRun,
    Ran(Box<BaseRuns>),
}

#[derive(Default)]
pub struct BaseRuns {
    pub on_new_code: Run,
    /// Each old name, with the new one that the base's tests were given for that run.
    pub renames: BTreeMap<String, String>,
    /// From evidence of the base, or else made only where some test did not pass on the new code.
    pub on_old_code: Option<Run>,
    /// Whether that run had the change's golden artifacts in place of the base's own.
    pub had_another_model: bool,
    /// The tests that failed on the new code, and passed when they were repeated.
    pub flaky: BTreeSet<TestId>,
    /// For each test that failed on the new code, the changed functions that it ran.
    pub causes: BTreeMap<TestId, BTreeSet<String>>,
    pub mutants: MutantComparison,
}

/// What the old and the new forms of the changed tests made of the same mutants.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MutantComparison {
    pub summary: MutantSummary,
    /// The test functions of the base about which the mutants have said all that they can.
    pub compared: BTreeSet<String>,
    pub escapes: Vec<EscapedMutant>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct MutantSummary {
    /// How many mutants the old forms of the changed tests were run on.
    pub tried: usize,
    /// How many of them those caught.
    pub caught: usize,
    pub budget_seconds: f64,
    /// The changed test functions that were judged by the text of their assertions, and why.
    pub by_assertions: BTreeMap<String, MutantGap>,
}

impl MutantSummary {
    pub fn has_run_out_of_time(&self) -> bool {
        self.by_assertions.values().any(|gap| *gap == MutantGap::Budget)
    }
}

/// Why mutants could not settle whether a test has become weaker.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum MutantGap {
    Budget,
    /// It catches no mutant of the project's code.
    NoMutant,
    OtherProcess,
    /// It is flaky, needs another test or the network, or leaves files behind that change it.
    Unreliable,
    /// It does not pass on the new code, or the change's own tests do not.
    NotPassing,
    /// Broken code could do harm outside this sandbox.
    NotContained,
    /// The runner cannot try mutants.
    Unsupported,
}

/// A mutant that the base's tests catch, and that gets past their successors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EscapedMutant {
    /// Such as `calc.py:6`.
    pub location: String,
    pub description: String,
    /// The mutant as a patch.
    pub diff: String,
    /// Where that patch is in this evidence.
    pub patch: String,
    /// The tests of the base that fail with it.
    pub caught_by: Vec<TestId>,
    /// False if it gets past the edited tests, and some test that has not changed may catch it.
    pub passes_whole_suite: bool,
}

/// What a test's source checks, as far as its runner can tell without running it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Outline {
    /// The test function, which several cases may share.
    pub function: String,
    /// A digest of its code, and of the helpers that it calls, without its own name.
    pub code: String,
    /// The same without any of the names in it.
    pub nameless: String,
    /// The case's parameters, if they are plain values.
    pub parameters: Option<String>,
    /// A digest of each of those, with its name.
    pub values: BTreeSet<String>,
    pub checks: Vec<Check>,
    /// The names and constants in it, by which it can be recognised elsewhere.
    pub words: BTreeSet<String>,
    /// A digest of each part of the tests' source on which the function depends. Only one of its
    /// cases has them.
    pub parts: BTreeSet<String>,
    /// Whether it failed with an exception that the project's code raised, and not the test's own.
    #[serde(skip)]
    pub has_raised_in_code: bool,
}

impl Outline {
    /// Whether this is the digest of one case in a table of parameters.
    pub fn is_case(part: &str) -> bool {
        part.starts_with("case:")
    }
}

/// One assertion.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Check {
    /// It with `_` for whatever is computed, and `#` for each of its `bounds`.
    pub form: String,
    /// Its limits and tolerances, each signed so that a higher one lets more through.
    pub bounds: Vec<f64>,
    /// As it was written.
    pub text: String,
    /// Whether it uses none of its test's variables, and so means the same in any test.
    pub stands_alone: bool,
}

/// One way in which a change lets more through than its base did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// What `--accept` takes. It covers the subject and its new value.
    pub id: String,
    /// A key of `sealrun.toml`, or `golden`, `golden.mutable`, `test-fails`, `test-gone`,
    /// `test-skips`, `test-weaker` or `property-worse`.
    pub kind: String,
    pub message: String,
    pub accepted: bool,
    /// The tests of the base that show it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mutants: Vec<EscapedMutant>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Base {
    /// The merge base of `--base` and the commit.
    pub commit: String,
    /// The id of that commit's tree.
    #[serde(default)]
    pub tree: Option<String>,
    /// A digest of that tree without the files that the change's `checkout.omit` names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree_without_omitted: Option<Sha256>,
    /// Whether the base's tests were run on the new code.
    pub tests_ran: bool,
    /// Whether they did not need to be, because the change only adds tests.
    #[serde(default)]
    pub only_adds_tests: bool,
    /// Present if the base's tests ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mutants: Option<MutantSummary>,
    /// The values that the base reports for each property, where they are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub properties: Option<BTreeMap<String, BTreeSet<String>>>,
    /// The earlier run of the base that those values are from, if it was not run again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<RunId>,
}
