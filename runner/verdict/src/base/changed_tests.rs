//! Tells which of the base's tests a change has edited or removed, and which of its own are new.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::successors::{Successors, by_id, unmatched};
use model::comparison::Outline;
use model::{Outcome, Run, Test};

/// One test function, with all of its cases.
#[derive(Default)]
pub(super) struct Function<'a> {
    pub cases: Vec<&'a Test>,
    /// The parts of the tests' source on which it depends, apart from its table of cases.
    pub parts: BTreeSet<&'a str>,
    pub table: BTreeSet<&'a str>,
}

pub(super) type Functions<'a> = BTreeMap<&'a str, Function<'a>>;

pub(super) fn functions<'a>(tests: impl IntoIterator<Item = &'a Test>) -> Functions<'a> {
    let mut all = Functions::new();
    for test in tests {
        let function = all.entry(test.id.function()).or_default();
        function.cases.push(test);
        for part in test.outline.iter().flat_map(|outline| &outline.parts) {
            if Outline::is_case(part) { &mut function.table } else { &mut function.parts }
                .insert(part);
        }
    }
    all
}

fn parameters(test: &Test) -> Option<&str> {
    test.outline.as_ref()?.parameters.as_deref()
}

impl<'a> Function<'a> {
    /// Its cases that `new` does not run in the very same way.
    fn lost_in(&self, new: &Self) -> Vec<&'a Test> {
        if self.parts != new.parts {
            return self.cases.clone();
        }
        // The ids and values may differ from run to run, as a time does.
        if !self.parts.is_empty()
            && self.table.is_subset(&new.table)
            && self.cases.len() <= new.cases.len()
        {
            return Vec::new();
        }
        let values: HashSet<_> = new.cases.iter().filter_map(|test| parameters(test)).collect();
        let ids: HashSet<_> = new.cases.iter().map(|test| &test.id).collect();
        let is_kept = |test: &&Test| match parameters(test) {
            Some(value) => values.contains(value),
            None => self.parts.is_empty() && ids.contains(&test.id),
        };
        self.cases.iter().copied().filter(|test| !is_kept(test)).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LostChecks {
    /// The successor has as many assertions.
    Replaced,
    Dropped,
}

/// How many mutants an old function's assertions catch, and how many of them the changed tests miss.
#[derive(Clone, Copy, Default)]
pub struct Catches {
    pub before: usize,
    pub lost: usize,
}

pub struct ChangedTests<'a> {
    /// The base's tests that were edited or removed, in the order in which they ran.
    pub old: Vec<&'a Test>,
    /// The change's test functions that are new or were edited.
    pub new: BTreeSet<String>,
    /// Those of the old functions whose successor lacks one of their assertions.
    pub with_lost_checks: BTreeMap<String, LostChecks>,
    /// The name that each old function has now, where its source says so.
    pub(super) pairs: BTreeMap<&'a str, &'a str>,
}

impl<'a> ChangedTests<'a> {
    pub fn between(old: impl IntoIterator<Item = &'a Test>, of_change: &'a Run) -> Self {
        let in_order = Vec::from_iter(old);
        let (old, new) = (functions(in_order.iter().copied()), functions(&of_change.tests));
        let mut renamed: HashMap<_, Vec<&str>> = HashMap::new();
        for (name, function) in new.iter().rev().filter(|(name, _)| !old.contains_key(*name)) {
            if !function.parts.is_empty() {
                renamed.entry(&function.parts).or_default().push(name);
            }
        }
        let mut pairs = BTreeMap::new();
        let mut lost = Vec::new();
        for (&name, function) in &old {
            let successor = match new.get_key_value(name) {
                Some((same, _)) => Some(*same),
                None => renamed.get_mut(&function.parts).and_then(Vec::pop),
            };
            pairs.extend(successor.map(|successor| (name, successor)));
            match successor {
                Some(successor) => lost.extend(function.lost_in(&new[successor])),
                None => lost.extend(&function.cases),
            }
        }
        let is_unchanged = |name: &str| {
            old.get(name).is_some_and(|old| {
                old.lost_in(&new[name]).is_empty() && new[name].lost_in(old).is_empty()
            })
        };
        let changed =
            new.keys().filter(|name| !is_unchanged(name)).map(|it| it.to_string()).collect();
        let with_lost_checks = with_lost_checks(&old, &lost, of_change);
        let lost: HashSet<_> = lost.iter().map(|test| &test.id).collect();
        let old = in_order.into_iter().filter(|test| lost.contains(&test.id)).collect();
        Self { new: changed, old, with_lost_checks, pairs }
    }

    /// Whether a mutant that gets past the new form of this old `function` counts, though a test that has
    /// not changed may catch it. It does if the function has lost an assertion, or nearly all its `catches`.
    pub fn answers_for_itself(
        &self,
        function: &str,
        catches: Catches,
        still_reaches_mutant: bool,
    ) -> bool {
        let is_gutted = self.pairs.contains_key(function)
            && catches.lost >= 2
            && 4 * catches.lost >= 3 * catches.before;
        match self.with_lost_checks.get(function) {
            Some(LostChecks::Dropped) => true,
            // That a test no longer runs some code on its way is no loss.
            Some(LostChecks::Replaced) => still_reaches_mutant || is_gutted,
            None => is_gutted,
        }
    }

    /// The old tests that can be run on mutants.
    pub fn passing(&self) -> impl Iterator<Item = &'a Test> {
        self.old.iter().copied().filter(|test| test.outcome == Outcome::Passed)
    }
}

fn with_lost_checks(
    old: &Functions,
    lost: &[&Test],
    of_change: &Run,
) -> BTreeMap<String, LostChecks> {
    let all_old = by_id(old.values().flat_map(|function| function.cases.iter().copied()));
    let mut successors = Successors::new(by_id(&of_change.tests), &all_old);
    let outlines = of_change.tests.iter().filter_map(|test| test.outline.as_deref());
    let checks = outlines.flat_map(|outline| &outline.checks).filter(|it| it.stands_alone);
    let kept: HashSet<_> = checks.map(|check| (&check.form, &check.text)).collect();
    let mut found = BTreeMap::new();
    for test in lost {
        let new = successors.of(test).and_then(|new| new.outline.as_deref());
        let Some((old, new)) = test.outline.as_deref().zip(new) else { continue };
        if unmatched(old, new).0.iter().any(|check| !kept.contains(&(&check.form, &check.text))) {
            let how = if new.checks.len() < old.checks.len() {
                LostChecks::Dropped
            } else {
                LostChecks::Replaced
            };
            found.insert(test.id.function().to_owned(), how);
        }
    }
    found
}
