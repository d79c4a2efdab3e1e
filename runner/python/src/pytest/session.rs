//! Works out each test's outcome from the phases that one pytest session reported.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Deserialize;

use model::{Outcome, RunnerWarning, Test, TestId};
use tools::runners::TestReport;

/// pytest's exit statuses.
const NO_TESTS_COLLECTED: i64 = 5;
const BROKEN_OFF: [u8; 3] = [2, 3, 4];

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
    /// How often a phase of the test has failed, whether or not a plugin let that be reported.
    #[serde(default)]
    failures: u32,
    #[serde(default)]
    never_ran: bool,
    #[serde(default)]
    warnings: Vec<RunnerWarning>,
    /// Whether this is only one of the test's subtests.
    #[serde(default)]
    subtest: bool,
}

/// A test between its first phase and its last.
struct RunningTest {
    test: Test,
    /// Its body ran, or there is a reason why not. `--setup-only` gives neither.
    decided: bool,
    warnings: Vec<RunnerWarning>,
}

#[derive(Default)]
pub struct PytestSession {
    pub selected: Vec<TestId>,
    running: HashMap<TestId, RunningTest>,
    tests: Vec<Test>,
    /// How often a plugin has said that it will try each test again.
    retries: HashMap<TestId, u32>,
    /// The tests whose coroutine Python has reported as never awaited.
    pub never_awaited: HashSet<TestId>,
    pub skipped_subtests: usize,
    warnings: Vec<RunnerWarning>,
    failed_status: Option<u8>,
}

impl PytestSession {
    /// Takes in a module that was skipped or could not be imported.
    pub fn collected(&mut self, module: Test) {
        // Every xdist worker reports the same modules.
        if self.tests.iter().all(|test| test.id != module.id) {
            self.tests.push(module);
        }
    }

    /// A script may tolerate a session that has no tests. The run as a whole must still have some.
    pub fn note_status(&mut self, status: i64) {
        if status != 0 && status != NO_TESTS_COLLECTED {
            self.failed_status.get_or_insert(u8::try_from(status).unwrap_or(u8::MAX));
        }
    }

    pub fn phase(&mut self, phase: Phase) {
        let outcome = match phase.outcome.as_str() {
            "passed" => Outcome::Passed,
            "skipped" => Outcome::Skipped,
            "xfailed" => Outcome::Xfailed,
            "error" => Outcome::Error,
            "rerun" | "retried" => {
                *self.retries.entry(phase.id.clone()).or_default() += 1;
                self.running.remove(&phase.id);
                return;
            }
            _ => Outcome::Failed,
        };
        let begun = || RunningTest {
            test: Test::new(phase.id.clone(), Outcome::Passed),
            decided: false,
            warnings: Vec::new(),
        };
        let RunningTest { test, decided, warnings } =
            self.running.entry(phase.id.clone()).or_insert_with(begun);
        warnings.extend(phase.warnings);
        // The test around it goes on, and has an outcome of its own.
        if phase.subtest && outcome.is_skip() {
            self.skipped_subtests += 1;
            return;
        }
        *decided |= phase.when.as_deref() == Some("call") || outcome != Outcome::Passed;
        test.seconds += phase.seconds;
        test.never_ran |= phase.never_ran;
        if !phase.properties.is_empty() {
            test.properties.clear();
            test.earlier_properties.clear();
            for (name, value) in phase.properties {
                test.add_property(name, value);
            }
        }
        // A failed test whose teardown fails too is still a failed test.
        if outcome > test.outcome && !test.outcome.is_failure() {
            (test.outcome, test.message) = (outcome, phase.message);
        }
        if phase.when.as_deref() == Some("teardown") {
            let unreported = if test.outcome == Outcome::Passed { phase.failures } else { 0 };
            test.attempts += self.retries.get(&phase.id).copied().unwrap_or(0).max(unreported);
            let ended = self.running.remove(&phase.id);
            if let Some(RunningTest { test, decided: true, warnings }) = ended {
                // A test that failed, or was expected to, has said all there is to say.
                if matches!(test.outcome, Outcome::Passed | Outcome::Skipped) {
                    self.warnings.extend(warnings);
                }
                self.tests.push(test);
            }
        }
    }

    pub fn into_report(mut self, error: Option<String>) -> TestReport {
        // A test that crashed its xdist worker has no teardown.
        let mut crashed = Vec::from_iter(self.running.into_values().map(|running| running.test));
        crashed.retain(|test| test.outcome.is_failure());
        crashed.sort_by(|a, b| a.id.cmp(&b.id));
        self.tests.extend(crashed);
        let mut outcomes: HashMap<&str, usize> = HashMap::new();
        for test in &mut self.tests {
            test.never_ran |= self.never_awaited.contains(&test.id);
            *outcomes.entry(&test.id).or_default() += 1;
        }
        self.selected.retain(|id| match outcomes.get_mut(id.as_str()) {
            Some(left @ 1..) => {
                *left -= 1;
                false
            }
            _ => true,
        });
        let broken_off = self.failed_status.filter(|status| BROKEN_OFF.contains(status));
        TestReport {
            tests: self.tests,
            unfinished: self.selected,
            error: error.or(broken_off.map(|status| format!("pytest ended with status {status}"))),
            session_status: self.failed_status,
            warnings: BTreeSet::from_iter(self.warnings),
            ..TestReport::default()
        }
    }
}
