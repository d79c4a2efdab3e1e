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
    pub whole: &'a Run,
    pub made: usize,
    /// How long the last experiment took.
    pub last: Duration,
}

/// Where the other tests run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Others {
    InSameRun,
    /// Only the files that they leave can then reach the test.
    InEarlierRun,
}

impl Experiments<'_> {
    fn spec(&mut self, tests: Vec<TestId>, watch_files: bool) -> AttemptSpec<'static> {
        self.made += 1;
        let invocation = self.session.invocation;
        let runner_options = RunnerOptions {
            only: Some(tests),
            in_order: true,
            keep_going: true,
            watch_files,
            ..RunnerOptions::default()
        };
        // A test may wait for ever for what another one should have done.
        let patience = Duration::try_from_secs_f64(20.0 + 10.0 * self.whole.seconds).ok();
        AttemptSpec {
            timeout: invocation.request.options.timeout.or(patience),
            ..AttemptSpec::brief(
                invocation.folder.evidence().join(format!("attempt-{}", self.made)),
                runner_options,
            )
        }
    }

    fn attempt(&mut self, spec: AttemptSpec) -> Result<Attempt, Stopped> {
        let mut attempt = self.session.attempt(spec);
        let golden_repairs = std::mem::take(&mut attempt.facts.golden_repairs);
        self.attempts.patched.push(AttemptFacts { golden_repairs, ..AttemptFacts::default() });
        self.attempts.interrupted_by = sandbox::interruption();
        self.attempts.failure =
            attempt.failure.take().filter(|_| self.attempts.interrupted_by.is_none());
        let is_stopped = self.attempts.interrupted_by.is_some() || self.attempts.failure.is_some();
        if is_stopped { Err(Stopped) } else { Ok(attempt) }
    }

    /// Whether the test fails after `others`. None if it did not run, as after a crash.
    /// `left` is about how many more experiments will follow.
    pub fn fails_after(
        &mut self,
        others: &[TestId],
        place: Others,
        left: u32,
    ) -> Result<Option<bool>, Stopped> {
        let start = Instant::now();
        let (mut tests, mut after) = (others.to_vec(), None);
        if place == Others::InEarlierRun {
            let spec = self.spec(std::mem::take(&mut tests), false);
            after = self.attempt(AttemptSpec { writes: Writes::HandOnOnly, ..spec })?.leftovers;
        }
        tests.push(self.test.clone());
        let spec = self.spec(tests, false);
        let run = self.attempt(AttemptSpec { after, ..spec })?.facts.run.unwrap_or_default();
        let fails = fails_in(&run, self.test);
        let outcome = fails.map_or("does not run", |fails| if fails { "fails" } else { "passes" });
        let company = match (others.len(), place) {
            (0, _) => "alone".to_owned(),
            (number, Others::InSameRun) => format!("after {}", count(number, "test")),
            (number, Others::InEarlierRun) => {
                format!("after an earlier run of {}", count(number, "test"))
            }
        };
        let estimate = report::time_left((start.elapsed() + self.last) / 2 * left);
        report::say(&format!("sealrun: attempt {}: it {outcome} {company}; {estimate}", self.made));
        self.last = start.elapsed();
        Ok(fails)
    }

    /// What `others` do to files.
    pub fn files_changed_by(&mut self, others: &[TestId]) -> Result<FileChanges, Stopped> {
        let is_among_them = others.contains(self.test);
        let last = (!is_among_them).then(|| self.test.clone());
        let spec = self.spec(others.iter().cloned().chain(last).collect(), true);
        let runner_options =
            RunnerOptions { watch_last_too: is_among_them, ..spec.runner_options.clone() };
        Ok(self
            .attempt(AttemptSpec { runner_options, ..spec })?
            .extra_results
            .unwrap_or_default()
            .files)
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
