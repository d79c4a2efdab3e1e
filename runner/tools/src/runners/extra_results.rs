//! What a runner reports only when it is asked to.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::comparing::ScreeningResults;
use model::{MutantKind, Place, SandboxPath, TestId};

#[derive(Default)]
pub struct ExtraResults {
    pub reach: Vec<Reach>,
    /// For each file: the size that it had, and the ways to break it.
    pub mutations: BTreeMap<String, (usize, Vec<Mutation>)>,
    /// Whether `mutations` has every file that could be parsed.
    pub has_all_mutations: bool,
    pub files: FileChanges,
    /// With outlines, whether the changed files have only gained tests. None if it cannot tell.
    pub has_only_added_tests: Option<bool>,
    /// If they have, the test functions that they have gained.
    pub new_functions: BTreeSet<String>,
    pub screened: ScreeningResults,
}

/// The lines that one test ran.
#[derive(Deserialize)]
pub struct Reach {
    /// None for the lines that ran before any test did.
    pub id: Option<TestId>,
    pub lines: BTreeMap<String, Vec<u32>>,
    /// Whether it may have run more, as in another process.
    pub has_gaps: bool,
}

/// One way to break a file.
#[derive(Deserialize)]
pub struct Mutation {
    pub place: Place,
    pub kind: MutantKind,
    pub description: String,
    /// The first line of the function that it is in.
    pub function: u32,
    /// The first and the last line of the code that it changes.
    pub reach: (u32, u32),
    /// Whether a test can depend on that code without running it.
    pub is_cached: bool,
    /// What a comment gives as the reason to leave it alone.
    pub excuse: Option<String>,
    /// Ranges of bytes in ascending order, each with what takes its place.
    pub edits: Vec<(usize, usize, String)>,
}

/// What the tests before the last one did to files.
#[derive(Default, Deserialize)]
pub struct FileChanges {
    pub changed: Vec<SandboxPath>,
    /// Those of them that the last test opened.
    pub opened: Vec<SandboxPath>,
}
