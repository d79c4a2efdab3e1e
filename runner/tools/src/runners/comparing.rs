//! What a runner is given, and what it answers, when a change's tests are compared with its base's.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use model::TestId;
use model::comparison::MutantGap;

/// The files of the tests that differ from the base's, by their paths from the checkout's root.
#[derive(Clone, Default, PartialEq, Eq, Serialize)]
pub struct ChangedTestFiles {
    /// The base's text of each module. A new one has none.
    pub modules: BTreeMap<String, Option<String>>,
    /// For each other file that was edited or removed, a name for the content that this run sees.
    pub data: BTreeMap<String, String>,
}

/// A source file at the base and now.
pub struct EditedText {
    pub before: String,
    pub now: String,
}

/// The base's tests, with the names that the code has now.
pub struct PortedTests {
    /// One for each file that was given.
    pub texts: Vec<String>,
    pub renames: BTreeMap<String, String>,
}

/// Asks one session to try many mutants.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct Screening {
    /// When to stop, in milliseconds since 1970.
    pub deadline_ms: u128,
    /// How long the changed tests have taken before.
    pub milliseconds: u128,
    #[serde(flatten)]
    pub side: ScreenedSide,
}

#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum ScreenedSide {
    /// Find the mutants of these `files` that the chosen tests catch. The test functions among the
    /// `suspects` get the most turns.
    Old { files: Vec<String>, suspects: BTreeSet<String> },
    /// Find those of the `mutants` that the `changed` test functions miss.
    New { mutants: Vec<CaughtMutant>, changed: BTreeSet<String> },
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaughtMutant {
    #[serde(default)]
    pub number: usize,
    pub file: String,
    /// The size that the file had.
    pub size: usize,
    pub line: u32,
    /// The line at which its function starts.
    pub first_line: u32,
    pub description: String,
    /// Ranges of bytes in ascending order, each with what takes its place.
    pub edits: Vec<(usize, usize, String)>,
    pub caught_by: TestId,
    /// Whether an assertion caught it, and not a crash.
    pub was_asserted: bool,
    /// What the runner needs in order to make it again.
    #[serde(flatten)]
    details: BTreeMap<String, serde_json::Value>,
}

impl CaughtMutant {
    pub fn numbered(self, number: usize) -> Self {
        Self { number, ..self }
    }
}

/// Which of the new tests a mutant got past.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MissedBy {
    /// The changed ones. The others have not been tried.
    Changed,
    OnlyChanged,
    All,
}

/// What the sessions of one screening have found.
#[derive(Default)]
pub struct ScreeningResults {
    pub tried: usize,
    pub caught: Vec<CaughtMutant>,
    /// Each old test function that was screened, with the reason if its mutants say too little.
    pub gaps: BTreeMap<String, Option<MutantGap>>,
    /// The numbers of the mutants that a changed test of the new ones caught.
    pub noticed: BTreeSet<usize>,
    /// For each of the others, how far it got, and the unchanged tests that could have caught it.
    pub missed: BTreeMap<usize, (MissedBy, Vec<TestId>)>,
    /// Those of them whose code a changed test still runs.
    pub reached: BTreeSet<usize>,
    /// One for each session of the new tests that came to its end, with the reason if it says too
    /// little.
    pub endings: Vec<Option<MutantGap>>,
}
