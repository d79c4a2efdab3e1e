//! Tries mutants, and makes sure that a test which fails with one fails because of it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::candidates::{Candidate, LineMap};
use checkout::Variant;
use common::Result;
use files::tree;
use model::facts::{AttemptFacts, Failure};
use model::{MutantOutcome, Run, TestId};
use session::{AttemptSpec, Session};
use tools::runners::RunnerOptions;
use verdict::mutant::{self, MutantRun, Notice};

/// What became of one mutant.
#[derive(Clone, Copy)]
pub struct TrialResult {
    pub outcome: MutantOutcome,
    /// The test that noticed it.
    pub by: Option<usize>,
    pub remark: Option<&'static str>,
}

impl From<MutantOutcome> for TrialResult {
    fn from(outcome: MutantOutcome) -> Self {
        Self { outcome, by: None, remark: None }
    }
}

struct TrialRun {
    run: Run,
    has_runner_started: bool,
}

#[derive(Default)]
pub struct TrialState {
    /// The tests that have failed twice with one mutant.
    repeatable: BTreeSet<usize>,
    /// The tests that are flaky or depend on others, and so catch nothing.
    pub unreliable: BTreeSet<usize>,
    /// What the attempts did that the verdict must know.
    pub facts: Vec<AttemptFacts>,
    pub failure: Option<Failure>,
}

pub struct Trials<'a> {
    pub session: &'a Session<'a>,
    pub map: &'a LineMap<'a>,
    /// How long the command takes apart from its tests, in seconds.
    overhead: f64,
    attempts_made: AtomicUsize,
    state: Mutex<TrialState>,
}

impl<'a> Trials<'a> {
    pub fn new(session: &'a Session, map: &'a LineMap, baseline: &Run) -> Self {
        let overhead = baseline.overhead();
        Self { session, map, overhead, attempts_made: AtomicUsize::new(0), state: Mutex::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, TrialState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn unreliable(&self) -> BTreeSet<usize> {
        self.state().unreliable.clone()
    }

    pub fn must_stop(&self) -> bool {
        sandbox::interruption().is_some() || self.state().failure.is_some()
    }

    /// About how long a run of `tests` takes, in seconds.
    pub fn seconds(&self, tests: &[usize]) -> f64 {
        self.overhead + self.map.seconds(tests)
    }

    /// None if the attempt was interrupted, or could not be made.
    fn attempt(&self, mutant: Option<&Candidate>, tests: &[usize]) -> Option<TrialRun> {
        let invocation = self.session.invocation;
        let number = self.attempts_made.fetch_add(1, Ordering::Relaxed);
        let folder = invocation.folder.scratch().join(format!("mutant-{number}"));
        let variant = mutant.map(|it| variant(invocation.root(), it, &folder.join("code")));
        let variant = match variant.transpose() {
            Ok(variant) => variant,
            Err(error) => {
                self.state().failure = Some(error.into());
                return None;
            }
        };
        let runner_options = RunnerOptions {
            only: Some(self.ids(tests).into_iter().cloned().collect()),
            in_order: true,
            stop_at_failure: mutant.is_some(),
            keep_going: mutant.is_none(),
            ..RunnerOptions::default()
        };
        let time_limit = Duration::try_from_secs_f64(5.0 + 3.0 * self.seconds(tests)).ok();
        let mut attempt = self.session.attempt(AttemptSpec {
            patch: variant.as_ref(),
            timeout: invocation.request.options.timeout.or(time_limit),
            ..AttemptSpec::brief(folder.clone(), runner_options)
        });
        // If this fails, the folder is removed later with the run's scratch space.
        let _ = tree::remove(&folder);
        let run = attempt.facts.run.take();
        let mut state = self.state();
        if !attempt.facts.golden_repairs.is_empty() {
            state.facts.push(attempt.facts);
        }
        // Ctrl-C also reaches a sandbox that is being set up, and that is no fault of the host.
        if sandbox::interruption().is_some() {
            return None;
        }
        if state.failure.is_none() {
            state.failure = attempt.failure;
        }
        Some(TrialRun { run: run?, has_runner_started: attempt.extra_results.is_some() })
    }

    fn ids(&self, tests: &[usize]) -> Vec<&'a TestId> {
        tests.iter().map(|test| &self.map.tests[*test].id).collect()
    }

    fn try_mutant(&self, mutant: &Candidate<'a>, tests: &[usize]) -> Option<Notice> {
        let TrialRun { run, has_runner_started } = self.attempt(Some(mutant), tests)?;
        let runs_at_load = self.map.runs_at_load(mutant.mutation);
        let tests = &self.ids(tests);
        Some(mutant::judge(&MutantRun { run: &run, tests, has_runner_started, runs_at_load }))
    }

    pub fn judge(&self, mutant: &Candidate<'a>) -> TrialResult {
        let is_reached = !self.map.reaching(mutant.mutation).is_empty();
        let outcome = if is_reached { MutantOutcome::Survived } else { MutantOutcome::Unreached };
        let mut unnoticed = TrialResult::from(outcome);
        let mut tests = self.map.tests_for(mutant.mutation);
        loop {
            let unreliable = self.unreliable();
            if tests.iter().any(|test| unreliable.contains(test)) {
                tests.retain(|test| !unreliable.contains(test));
                unnoticed.remark = Some("a test that reaches it is unreliable, and was left out");
            }
            if tests.is_empty() {
                return unnoticed;
            }
            let position = match self.try_mutant(mutant, &tests) {
                None => return MutantOutcome::NotRun.into(),
                Some(Notice::Unnoticed) => return unnoticed,
                Some(Notice::ProvesNothing) => return MutantOutcome::Broken.into(),
                Some(Notice::Hung(position)) => {
                    return TrialResult { by: Some(tests[position]), ..MutantOutcome::Hang.into() };
                }
                Some(Notice::Caught(position)) => position,
            };
            let test = tests[position];
            if !self.state().repeatable.contains(&test) {
                let culprit = match self.try_mutant(mutant, &tests[..=position]) {
                    None => return MutantOutcome::NotRun.into(),
                    Some(Notice::Caught(again) | Notice::Hung(again)) => Some(tests[again]),
                    Some(Notice::Unnoticed | Notice::ProvesNothing) => None,
                };
                if culprit != Some(test) {
                    self.state().unreliable.insert(culprit.unwrap_or(test));
                    continue;
                }
                self.state().repeatable.insert(test);
            }
            return TrialResult { by: Some(test), ..MutantOutcome::Caught.into() };
        }
    }

    /// Runs `tests` on the code as it is. Returns whether they all passed; the others are noted as
    /// unreliable.
    pub fn check(&self, tests: &[usize]) -> bool {
        let Some(TrialRun { run, .. }) = self.attempt(None, tests) else { return false };
        let unreliable = mutant::unreliable(&run, &self.ids(tests));
        self.state().unreliable.extend(unreliable.iter().map(|position| tests[*position]));
        unreliable.is_empty()
    }
}

fn variant(root: &Path, mutant: &Candidate, folder: &Path) -> Result<Variant> {
    let mut variant = Variant::empty(folder);
    variant.put(root, Path::new(&mutant.mutation.place.file), &mutant.content())?;
    Ok(variant)
}
