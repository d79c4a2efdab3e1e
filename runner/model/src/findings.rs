//! What the runner, `audit`, `prove --auto` and `bisect` find out about the tests themselves.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BisectKind, HollowKind, MutantKind, MutantOutcome, Strength, TestId};

/// A line of source, with a few of the lines around it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    /// From the checkout's root.
    pub file: String,
    pub line: u32,
    /// The number of the first of `lines`.
    pub first_line: u32,
    pub lines: Vec<String>,
}

impl Place {
    pub fn numbered_lines(&self) -> impl Iterator<Item = (u64, &String)> {
        (u64::from(self.first_line)..).zip(&self.lines)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A failure or a lost test, of which the runner at most warns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct RunnerWarning {
    pub kind: WarningKind,
    /// It may also be a class or a file.
    pub test: TestId,
    pub message: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum WarningKind {
    ReturnedFalse,
    /// A thread that the test made has failed, or an assertion in a finalizer has.
    Thread,
    NotCollected,
    /// A later definition has taken the test's name.
    Shadowed,
}

/// What was seen of one test, or of one case of it, as it ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TestAudit {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<AuditFinding>,
    /// Where its function is defined, such as `tests/test_a.py:7`. Classes can share a function.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<String>,
    /// Its assertions that did not run. One counts only if no test with this `definition` ran it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unrun: Vec<AuditFinding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditFinding {
    pub kind: HollowKind,
    pub place: Place,
}

/// A test that passed, and may have checked nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hollow {
    /// Without the parameters of its cases, which are judged together.
    pub test: TestId,
    pub kind: HollowKind,
    pub strength: Strength,
    /// Such as `tests/test_a.py:7`.
    pub location: String,
    pub message: String,
    /// Whether `expect.hollow` names the test.
    pub excused: bool,
    pub place: Place,
}

/// One small change to the code, and what the tests made of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Mutant {
    /// Such as `calc.py:6`.
    pub location: String,
    pub kind: MutantKind,
    pub description: String,
    pub outcome: MutantOutcome,
    /// The test that failed, crashed or hung with it.
    pub caught_by: Option<TestId>,
    /// The reason for an excuse, or more about any other outcome.
    pub message: Option<String>,
    /// For a survivor, where its patch is in this evidence.
    pub patch: Option<String>,
    /// Its lines are kept only if no test noticed the mutant.
    pub place: Place,
}

impl MutantOutcome {
    pub fn is_caught(self) -> bool {
        matches!(self, Self::Caught | Self::Hang)
    }
}

/// How a test depends on the others.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Bisection {
    pub test: TestId,
    pub kind: BisectKind,
    /// The tests that break it, or that it needs, in the order in which they must run.
    pub culprits: Vec<TestId>,
    /// The files through which they do that. It is empty if they do it through memory.
    pub paths: Vec<String>,
    /// Whether they do it only to a later run of the command.
    pub across_runs: bool,
    /// False if the search was cut short, so that `culprits` may hold more than it must.
    pub is_smallest: bool,
    pub attempts: usize,
}
