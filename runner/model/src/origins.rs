//! Where the files that a suite used came from.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Flaw, Origin};
use common::Sha256;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Origins {
    /// How many of the files that the suite was seen to use had each origin. For merged shards,
    /// it is the most that one shard had.
    pub counts: BTreeMap<Origin, usize>,
    pub flawed: BTreeSet<FlawedFile>,
    /// The files that pass only because `checkout.keep` or `host.share` names them, and whose hash
    /// is nowhere else in the record.
    pub accepted: BTreeMap<String, Option<Sha256>>,
    /// Why some files count as used, though no process was seen to open them.
    pub unobserved: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct FlawedFile {
    pub flaw: Flaw,
    pub path: String,
    /// The source with which it should agree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// For a file in a site folder, the entry of `python.allow_modified` that accepts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<String>,
}

impl Origins {
    /// Takes in those of another shard.
    pub fn add(&mut self, other: &Self) {
        for (origin, number) in &other.counts {
            let most = self.counts.entry(*origin).or_default();
            *most = (*most).max(*number);
        }
        self.flawed.extend(other.flawed.iter().cloned());
        self.accepted.extend(other.accepted.clone());
        self.unobserved = self.unobserved.take().or_else(|| other.unobserved.clone());
    }
}
