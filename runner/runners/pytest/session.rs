//! Works out each test's outcome from the phases that one pytest session reported.

use std::collections::HashMap;

use serde::Deserialize;

use crate::model::{Outcome, Test, TestId};
use crate::runners::TestReport;

/// The setup, call or teardown of one test.
#[derive(Deserialize)]
pub struct Phase {
    id: TestId,
    when: Option<String>,
    outcome: String,
    seconds: f64,
    message: Option<String>,
    /// All that the test has recorded so far.
    properties: Vec<(String, String)>,
}

/// A test between its first phase and its last.
struct Progress {
    test: Test,
    /// Its body ran, or there is a reason why not. `--setup-only` gives neither.
    decided: bool,
}

#[derive(Default)]
pub struct PytestSession {
    pub selected: Vec<TestId>,
    running: HashMap<TestId, Progress>,
    tests: Vec<Test>,
}

impl PytestSession {
    /// Takes in a module that was skipped or could not be imported.
    pub fn collected(&mut self, module: Test) {
        // Every xdist worker reports the same modules.
        if self.tests.iter().all(|test| test.id != module.id) {
            self.tests.push(module);
        }
    }

    pub fn phase(&mut self, phase: Phase) {
        let outcome = match phase.outcome.as_str() {
            "passed" => Outcome::Passed,
            "skipped" => Outcome::Skipped,
            "xfailed" => Outcome::Xfailed,
            "error" => Outcome::Error,
            "rerun" => return drop(self.running.remove(&phase.id)),
            _ => Outcome::Failed,
        };
        let begun =
            || Progress { test: Test::new(phase.id.clone(), Outcome::Passed), decided: false };
        let Progress { test, decided } = self.running.entry(phase.id.clone()).or_insert_with(begun);
        *decided |= phase.when.as_deref() == Some("call") || outcome != Outcome::Passed;
        test.seconds += phase.seconds;
        if !phase.properties.is_empty() {
            (test.properties, test.earlier_properties) = Default::default();
            phase.properties.into_iter().for_each(|(name, value)| test.add_property(name, value));
        }
        // A failed test whose teardown fails too is still a failed test.
        if outcome > test.outcome && !test.outcome.is_failure() {
            (test.outcome, test.message) = (outcome, phase.message);
        }
        if phase.when.as_deref() == Some("teardown") {
            self.tests.extend(
                self.running
                    .remove(&phase.id)
                    .filter(|progress| progress.decided)
                    .map(|progress| progress.test),
            );
        }
    }

    pub fn into_report(mut self, error: Option<String>) -> TestReport {
        // A test that crashed its xdist worker has no teardown.
        let mut crashed: Vec<_> = self
            .running
            .into_values()
            .map(|progress| progress.test)
            .filter(|test| test.outcome.is_failure())
            .collect();
        crashed.sort_by(|a, b| a.id.cmp(&b.id));
        self.tests.extend(crashed);
        let mut outcomes: HashMap<&str, usize> = HashMap::new();
        self.tests.iter().for_each(|test| *outcomes.entry(&test.id).or_default() += 1);
        self.selected.retain(|id| match outcomes.get_mut(id.as_str()) {
            Some(left @ 1..) => {
                *left -= 1;
                false
            }
            _ => true,
        });
        TestReport { tests: self.tests, unfinished: self.selected, error, ..TestReport::default() }
    }
}
