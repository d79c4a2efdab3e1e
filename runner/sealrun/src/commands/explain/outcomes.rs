//! How the tests of an attempt ended, in a form that two attempts can be compared by.
//!
//! Hidden data can change which cases a test has, and a skipped file reports none of its tests. So the
//! unit of comparison is a test function with all its cases, or a file that the sealed run reports whole.

use std::collections::{BTreeMap, BTreeSet};

use model::explanation::COMMAND;
use model::{Run, TestId};
use verdict::judgement::{self, Fault};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub passed: usize,
    pub skipped: usize,
    pub failed: usize,
}

impl Tally {
    pub fn has_trouble(self) -> bool {
        self.skipped > 0 || self.failed > 0
    }
}

pub type Units = BTreeSet<TestId>;

/// The tests that an attempt runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChosenTests {
    WholeSuite,
    Only(Units),
}

impl ChosenTests {
    /// No choice of tests can show how the command as a whole ends.
    pub fn of(units: Units) -> Self {
        if units.contains(&command()) { Self::WholeSuite } else { Self::Only(units) }
    }

    pub fn covers(&self, unit: &TestId) -> bool {
        match self {
            Self::WholeSuite => true,
            Self::Only(units) => outermost_in(units, unit).is_some(),
        }
    }
}

pub fn command() -> TestId {
    TestId::new(COMMAND)
}

/// The one of `units` that is `test`, or is the function, class, file or folder that it lies in.
pub fn outermost_in(units: &Units, test: &TestId) -> Option<TestId> {
    let function = test.function();
    let ends = function.match_indices(['/', ':']).map(|(end, _)| end).chain([function.len()]);
    ends.map(|end| TestId::new(&function[..end])).find(|unit| units.contains(unit))
}

/// The one of the `known` units that `test` lies in, or else its function.
fn unit_of(test: &TestId, known: &Units) -> TestId {
    outermost_in(known, test).unwrap_or_else(|| TestId::new(test.function()))
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcomes(pub BTreeMap<TestId, Tally>);

impl Outcomes {
    pub fn of(run: &Run, known: &Units) -> Self {
        let mut all: BTreeMap<_, Tally> = BTreeMap::new();
        for test in &run.tests {
            let tally = all.entry(unit_of(&test.id, known)).or_default();
            if test.outcome.is_failure() {
                tally.failed += 1;
            } else if test.outcome.is_skip() {
                tally.skipped += 1;
            } else {
                tally.passed += 1;
            }
        }
        let judgement = judgement::judge(run);
        for culprit in judgement.culprits.iter().filter(|it| it.fault == Fault::Unfinished) {
            all.entry(unit_of(culprit.id, known)).or_default().failed += 1;
        }
        let has_failed = judgement.stop.is_some() || run.session_status.is_some();
        if has_failed && judgement.culprits.is_empty() {
            all.insert(command(), Tally { failed: 1, ..Tally::default() });
        }
        Self(all)
    }

    /// How many cases each unit has, all counted as passed, whether they ran or not.
    pub fn of_listing(run: &Run, known: &Units) -> Self {
        let mut all: BTreeMap<_, Tally> = BTreeMap::new();
        for id in run.tests.iter().map(|test| &test.id).chain(&run.unfinished) {
            all.entry(unit_of(id, known)).or_default().passed += 1;
        }
        Self(all)
    }

    /// All zero for a unit that did not run.
    pub fn get(&self, unit: &TestId) -> Tally {
        self.0.get(unit).copied().unwrap_or_default()
    }

    pub fn with_trouble(&self) -> Units {
        self.0.iter().filter(|(_, tally)| tally.has_trouble()).map(|(id, _)| id.clone()).collect()
    }

    /// The units that ended otherwise in `other`. Where tests did, they account for the command.
    pub fn differing(&self, other: &Self) -> Units {
        let all = self.0.keys().chain(other.0.keys());
        let mut units: Units = all.filter(|id| self.get(id) != other.get(id)).cloned().collect();
        if units.len() > 1 {
            units.remove(&command());
        }
        units
    }

    pub fn within(mut self, selection: &ChosenTests) -> Self {
        self.0.retain(|unit, _| selection.covers(unit));
        self
    }

    /// Takes over what a `later` attempt showed of its `selection`.
    pub fn update(&mut self, selection: &ChosenTests, later: Self) {
        self.0.retain(|unit, _| !selection.covers(unit));
        self.0.extend(later.0);
    }
}
