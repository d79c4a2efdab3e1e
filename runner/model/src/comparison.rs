//! What `--base` compares: the rules and the tests of a change, and those of the commit it started from.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::expect::Cases;
use super::{Run, TestId};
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
    pub old: BaseRules,
    pub new: RuleSet,
    pub tests: BaseTests,
    /// The ids that `--accept` gave.
    pub accepted: Vec<String>,
}

pub enum BaseTests {
    /// No test, and no setting of a test runner, has changed.
    Unchanged,
    /// Some have, and the change's own run did not get far enough to compare them.
    NotRun,
    Ran {
        on_new_code: Box<Run>,
        /// Made only where some test did not pass on the new code.
        on_old_code: Option<Box<Run>>,
    },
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
}

/// One way in which a change lets more through than its base did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// What `--accept` takes. It covers the subject and its new value.
    pub id: String,
    /// A key of `sealrun.toml`, or `golden`, `golden.mutable`, `test-fails`, `test-gone`,
    /// `test-skips` or `test-weaker`.
    pub kind: String,
    pub message: String,
    pub accepted: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Base {
    /// The merge base of `--base` and the commit.
    pub commit: String,
    /// Whether the base's tests were run on the new code.
    pub tests_ran: bool,
}
