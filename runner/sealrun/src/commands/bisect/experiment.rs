//! Runs one test after some others, each time on fresh files.

use std::time::{Duration, Instant};

use common::count;
use model::facts::{AttemptFacts, Attempts};
use model::{Run, TestId};
use session::{Attempt, AttemptSpec, Session, Writes};
use tools::runners::{FileChanges, RunnerOptions};
use verdict::judgement::{self, Ruling};

/// The search must end, for a reason that is in the attempts.
pub struct Stopped;

pub struct Experiments<'a> {
    pub session: &'a Session<'a>,
    pub attempts: &'a mut Attempts,
    pub test: &'a TestId,
    /// The suite in its own order.
    pub baseline: &'a Run,
    pub attempts_made: usize,
    /// How long the last experiment took.
    pub last_duration: Duration,
}

/// Where the other tests run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Placement {
    InSameRun,
    /// Only the files that they leave can then reach the test.
    InEarlierRun,
}

/// Runs every test, one at a time.
pub fn in_order() -> RunnerOptions {
    RunnerOptions { in_order: true, keep_going: true, ..RunnerOptions::default() }
}

impl Experiments<'_> {
    fn spec(&mut self, tests: Vec<TestId>) -> AttemptSpec<'static> {
        self.attempts_made += 1;
        let invocation = self.session.invocation;
        let evidence = invocation.folder.evidence().join(format!("attempt-{}", self.attempts_made));
        let runner_options = RunnerOptions { only: Some(tests), ..in_order() };
        // A test may wait for ever for what another one should have done.
        let limit = Duration::try_from_secs_f64(20.0 + 10.0 * self.baseline.seconds).ok();
        let timeout = invocation.request.options.timeout.or(limit);
        AttemptSpec { timeout, ..AttemptSpec::brief(evidence, runner_options) }
    }

    fn attempt(&mut self, spec: AttemptSpec) -> Result<Attempt, Stopped> {
        let mut attempt = self.session.attempt(spec);
        let golden_repairs = std::mem::take(&mut attempt.facts.golden_repairs);
        self.attempts.patched.push(AttemptFacts { golden_repairs, ..AttemptFacts::default() });
        self.attempts.interrupted_by = sandbox::interruption();
        if self.attempts.interrupted_by.is_some() {
            return Err(Stopped);
        }
        self.attempts.failure = attempt.failure.take();
        if self.attempts.failure.is_some() { Err(Stopped) } else { Ok(attempt) }
    }

    /// Whether the test fails after `others`. None if it did not run, as after a crash.
    /// `left` is about how many more experiments will follow.
    pub fn fails_after(
        &mut self,
        others: &[TestId],
        place: Placement,
        left: u32,
    ) -> Result<Option<bool>, Stopped> {
        let start = Instant::now();
        let mut tests = others.to_vec();
        let mut after = None;
        if place == Placement::InEarlierRun {
            let spec = self.spec(std::mem::take(&mut tests));
            after = self.attempt(AttemptSpec { writes: Writes::HandOnOnly, ..spec })?.leftovers;
        }
        tests.push(self.test.clone());
        let spec = self.spec(tests);
        let run = self.attempt(AttemptSpec { after, ..spec })?.facts.run.unwrap_or_default();
        let fails = fails_in(&run, self.test);
        let outcome = fails.map_or("does not run", |fails| if fails { "fails" } else { "passes" });
        let number = count(others.len(), "test");
        let when = match place {
            _ if others.is_empty() => "alone".to_owned(),
            Placement::InSameRun => format!("after {number}"),
            Placement::InEarlierRun => format!("after an earlier run of {number}"),
        };
        let estimate = report::time_left((start.elapsed() + self.last_duration) / 2 * left);
        let attempt = self.attempts_made;
        report::say(&format!("sealrun: attempt {attempt}: it {outcome} {when}; {estimate}"));
        self.last_duration = start.elapsed();
        Ok(fails)
    }

    /// What `others` do to files.
    pub fn files_changed_by(&mut self, others: &[TestId]) -> Result<FileChanges, Stopped> {
        let is_among_them = others.contains(self.test);
        let mut tests = others.to_vec();
        if !is_among_them {
            tests.push(self.test.clone());
        }
        let mut spec = self.spec(tests);
        spec.runner_options.watch_files = true;
        spec.runner_options.watch_last_too = is_among_them;
        Ok(self.attempt(spec)?.extra_results.unwrap_or_default().files)
    }
}

/// None if the run proves nothing about `test`.
pub fn fails_in(run: &Run, test: &TestId) -> Option<bool> {
    match judgement::judge(run).ruling_on(test) {
        Ruling::Failed => Some(true),
        Ruling::Passed => Some(false),
        Ruling::ProvesNothing => None,
    }
}
