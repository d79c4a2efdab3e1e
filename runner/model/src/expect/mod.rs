//! `[expect]`: what a run must show to be complete. The record keeps it, so that the verdict can be
//! derived again.

pub mod list;
mod property;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::property::{Property, Rule};
use super::TestId;
use common::pattern::any_wildcard;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Expect {
    /// The tests that must run.
    pub tests: Option<Vec<TestId>>,
    /// Whether a test that is not among them may run and pass.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_new_tests: bool,
    /// Patterns for the tests that may skip or xfail.
    pub skips: Vec<String>,
    /// The tests that the pinned list lets skip. These are ids, in which `*` is plain text.
    pub pinned_skips: BTreeSet<TestId>,
    /// The least number of sessions in which a test must run, where the pinned list has several.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pinned_sessions: BTreeMap<TestId, u32>,
    /// The functions whose cases have other ids in each run, and so are pinned by their number.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pinned_cases: BTreeMap<TestId, Cases>,
    /// Patterns for the tests that may pass on a retry.
    pub retries: Vec<String>,
    /// Patterns for the tests whose threads may fail.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub thread_failures: Vec<String>,
    pub properties: BTreeMap<String, Property>,
    pub libraries: Vec<String>,
    pub forbid_libraries: Vec<String>,
    pub coverage: Option<Floor>,
    /// Patterns for the files that the suite must open, each perhaps with `@` and its hash.
    pub reads: Vec<String>,
    /// Present if `verify` audits the tests. It has patterns for those that may be hollow.
    pub hollow: Option<Vec<String>>,
}

/// What is pinned of a function whose cases have other ids in each run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cases {
    /// How many of them run, in all sessions together.
    pub count: usize,
    /// How many may skip, besides those that are allowed to by their ids.
    pub may_skip: usize,
}

impl fmt::Display for Cases {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&common::count(self.count, "case"))?;
        if self.may_skip > 0 { write!(out, " ({} may skip)", self.may_skip) } else { Ok(()) }
    }
}

/// The least coverage to accept.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Floor {
    /// The Cobertura or LCOV file that the command writes.
    pub file: String,
    /// In percent of the lines.
    #[serde(deserialize_with = "percent")]
    pub min: f64,
    /// In percent of the branches.
    #[serde(default, deserialize_with = "some_percent", skip_serializing_if = "Option::is_none")]
    pub min_branches: Option<f64>,
}

fn some_percent<'de, D: Deserializer<'de>>(number: D) -> Result<Option<f64>, D::Error> {
    percent(number).map(Some)
}

fn percent<'de, D: Deserializer<'de>>(number: D) -> Result<f64, D::Error> {
    match f64::deserialize(number) {
        // 0.9 is far more likely to mean 90%, and would let almost anything pass.
        Ok(percent) if percent == 0.0 || (1.0..=100.0).contains(&percent) => Ok(percent),
        _ => Err(D::Error::custom("`min` and `min_branches` are in percent, from 1 to 100")),
    }
}

impl Expect {
    /// Whether any expectation has `text` in it.
    pub fn mentions(&self, text: &str) -> bool {
        serde_json::json!(self).to_string().contains(text)
    }

    /// The function of the case `id`, if that is pinned by its number of cases.
    pub fn counted_function(&self, id: &TestId) -> Option<&TestId> {
        Some(self.pinned_cases.get_key_value(id.function())?.0)
    }

    /// Whether `id` may skip, whatever its function's other cases do.
    pub fn allows_skip(&self, id: &TestId) -> bool {
        // A module that skips as a whole has its path for an id, and a pattern for all of its tests
        // is meant to cover it.
        self.pinned_skips.contains(id)
            || any_wildcard(&self.skips, id)
            || id.file().is_none() && any_wildcard(&self.skips, &id.as_prefix())
    }
}

/// An entry of `expect.reads` as its pattern and the start of its hash, which may be empty. A file
/// name such as `icon@2x.png` has no hash.
pub fn split_hash(entry: &str) -> (&str, String) {
    let is_hash = |text: &str| text.len() >= 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let split = entry.rsplit_once('@').filter(|(_, hash)| is_hash(hash));
    split.map_or((entry, String::new()), |(pattern, hash)| (pattern, hash.to_lowercase()))
}

/// The ids that come more than once, each named once.
pub fn duplicates<'a>(ids: impl IntoIterator<Item = &'a TestId>) -> Vec<TestId> {
    let mut seen = BTreeSet::new();
    let again: BTreeSet<_> = ids.into_iter().filter(|id| !seen.insert(*id)).cloned().collect();
    Vec::from_iter(again)
}
