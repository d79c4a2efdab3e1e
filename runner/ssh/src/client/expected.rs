//! What the client has asked a host for, and holds the host's record against.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::wire::RawText;
use common::Sha256;
use evidence::HoldingRules;
use model::{Mode, RunId};
use project::TOOLS;
use verdict::record::Record;
use verdict::recorded::contradiction;

#[derive(Clone, Serialize, Deserialize)]
pub struct ExpectedRun {
    /// None for a command that makes no run.
    pub mode: Option<Mode>,
    pub commit: String,
    pub profile: String,
    /// The version that each artifact's manifest names.
    pub golden: BTreeMap<String, Sha256>,
    pub rules: HoldingRules,
    pub out: Option<RawText>,
    /// Whether the runs are shards, which are to be merged.
    pub is_sharded: bool,
    /// What to say if the suite fails.
    pub hint: Option<String>,
}

impl ExpectedRun {
    /// How the `record` of the run with this `id` is not what was asked for.
    pub(super) fn difference_from(&self, record: &Record, id: &RunId) -> Option<String> {
        if record.id != *id || Some(record.mode) != self.mode || record.profile != self.profile {
            return Some("the record is of another command".into());
        }
        // A run that an error stopped may not have got as far as its commit.
        if record.commit.as_ref().map_or(record.complete, |commit| *commit != self.commit) {
            return Some("the record is of another commit".into());
        }
        if !record.complete {
            return None;
        }
        for (name, version) in &self.golden {
            if !record.golden.iter().any(|used| used.name == *name && used.digest == *version) {
                return Some(format!("the suite had another version of `{name}`"));
            }
        }
        let cause = contradiction(&record.recorded(TOOLS.language.wording()))?;
        Some(format!("the record calls itself complete, but {cause}"))
    }
}
