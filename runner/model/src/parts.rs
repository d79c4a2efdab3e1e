//! The parts of a record that stand for other runs: shards, and patches.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Gpu, PatchOutcome, RunId, TestId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// From 1.
    pub index: u32,
    pub total: u32,
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.total)
    }
}

/// One of the shards that a record was merged from.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    pub shard: Shard,
    /// The id of its run.
    pub id: RunId,
    /// Where its own evidence is, in this evidence.
    pub folder: String,
    pub complete: bool,
    pub gpu: Gpu,
}

/// One patch, or earlier commit, that the suite was run on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Proof {
    pub name: String,
    /// The files that it changes.
    pub files: Vec<String>,
    #[serde(rename = "fate")]
    pub outcome: PatchOutcome,
    /// The tests that pass without it, and fail with it.
    pub caught_by: Vec<TestId>,
    /// More about any other outcome.
    pub message: Option<String>,
    /// Where its log and report are, in this evidence.
    pub folder: String,
}
