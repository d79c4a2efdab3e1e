//! Tries mutants, and makes sure that a test which fails with one fails because of it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::candidates::{Candidate, LineMap};
use checkout::Variant;
use common::Result;
use files::{OrCannot, path, tree};
use model::facts::{AttemptFacts, Failure};
use model::{MutantOutcome, Outcome, Run};
use session::{AttemptSpec, Session};
use tools::runners::Wishes;

/// What became of one mutant.
#[derive(Clone, Copy)]
pub struct Judgement {
    pub outcome: MutantOutcome,
    /// The test that noticed it.
    pub by: Option<usize>,
    pub remark: Option<&'static str>,
}

impl From<MutantOutcome> for Judgement {
    fn from(outcome: MutantOutcome) -> Self {
        Self { outcome, by: None, remark: None }
    }
}

#[derive(Default)]
pub struct Learnt {
    /// The tests that have failed twice with one mutant.
    repeatable: BTreeSet<usize>,
    /// The tests that are flaky or depend on others, and so catch nothing.
    pub unreliable: BTreeSet<usize>,
    /// What the attempts did that the verdict must know.
    pub facts: Vec<AttemptFacts>,
    pub failure: Option<Failure>,
}

pub struct Trials<'a> {
    session: &'a Session<'a>,
    pub map: &'a LineMap<'a>,
    /// How long the command takes apart from its tests, in seconds.
    overhead: f64,
    made: AtomicUsize,
    learnt: Mutex<Learnt>,
}

impl<'a> Trials<'a> {
    pub fn new(session: &'a Session, map: &'a LineMap, baseline: &Run) -> Self {
        let in_tests: f64 = baseline.tests.iter().map(|test| test.seconds).sum();
        // Tests that ran side by side add up to more than the run took.
        let overhead = (baseline.seconds - in_tests).max(baseline.seconds / 4.0);
        Self { session, map, overhead, made: AtomicUsize::new(0), learnt: Mutex::default() }
    }

    pub fn learnt(&self) -> MutexGuard<'_, Learnt> {
        self.learnt.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn must_stop(&self) -> bool {
        sandbox::interruption().is_some() || self.learnt().failure.is_some()
    }

    /// About how long a run of `tests` takes, in seconds.
    pub fn seconds(&self, tests: &[usize]) -> f64 {
        self.overhead + self.map.seconds(tests)
    }

    /// None if the attempt was interrupted, or could not be made.
    fn run(&self, mutant: Option<&Candidate>, tests: &[usize]) -> Option<Run> {
        let invocation = self.session.invocation;
        let number = self.made.fetch_add(1, Ordering::Relaxed);
        let folder = invocation.folder.scratch().join(format!("mutant-{number}"));
        let variant = mutant
            .map(|mutant| variant(invocation.root(), mutant, &folder.join("code")))
            .transpose();
        let variant = variant.map_err(|error| self.learnt().failure = Some(error.into())).ok()?;
        let wishes = Wishes {
            only: Some(tests.iter().map(|test| self.map.tests[*test].id.clone()).collect()),
            in_order: true,
            stop_at_failure: mutant.is_some(),
            keep_going: mutant.is_none(),
            ..Wishes::default()
        };
        let patience = Duration::try_from_secs_f64(5.0 + 3.0 * self.seconds(tests)).ok();
        let mut attempt = self.session.attempt(AttemptSpec {
            patch: variant.as_ref(),
            timeout: invocation.request.options.timeout.or(patience),
            ..AttemptSpec::brief(folder.clone(), wishes)
        });
        // What stays goes with the rest of the scratch folder.
        let _ = tree::remove(&folder);
        let (run, mut learnt) = (attempt.facts.run.take(), self.learnt());
        learnt.facts.extend((!attempt.facts.golden_repairs.is_empty()).then_some(attempt.facts));
        // Ctrl-C also reaches a sandbox that is being set up, and that is no fault of the host.
        let is_interrupted = sandbox::interruption().is_some();
        learnt.failure = learnt.failure.take().or(attempt.failure.filter(|_| !is_interrupted));
        run.filter(|_| !is_interrupted)
    }

    /// The position in `tests` of the one that failed, crashed or hung in `run`.
    fn culprit(&self, run: &Run, tests: &[usize]) -> Option<usize> {
        let failed = run.tests.iter().find(|test| test.outcome.is_failure()).map(|test| &test.id);
        let broke_off = run.timed_out || run.tests.is_empty() && run.exit_code != 0;
        let Some(id) = failed.or(run.unfinished.first()) else { return broke_off.then_some(0) };
        let find = |is_it: &dyn Fn(&str) -> bool| {
            tests.iter().position(|test| is_it(&self.map.tests[*test].id))
        };
        // A module that cannot be imported has its own path for an id.
        Some(
            find(&|test| test == id.as_str())
                .or_else(|| find(&|test| test.starts_with(id.function())))
                .unwrap_or(0),
        )
    }

    pub fn judge(&self, mutant: &Candidate<'a>) -> Judgement {
        let is_reached = !self.map.reaching(mutant.mutation).is_empty();
        let unnoticed = if is_reached { MutantOutcome::Survived } else { MutantOutcome::Unreached };
        loop {
            let mut tests = self.map.tests_for(mutant.mutation);
            let (all, unreliable) = (tests.len(), self.learnt().unreliable.clone());
            tests.retain(|test| !unreliable.contains(test));
            let remark = (tests.len() < all)
                .then_some("a test that reaches it is unreliable, and was left out");
            if tests.is_empty() {
                return Judgement { remark, ..unnoticed.into() };
            }
            let Some(run) = self.run(Some(mutant), &tests) else {
                return MutantOutcome::NotRun.into();
            };
            let Some(position) = self.culprit(&run, &tests) else {
                return Judgement { remark, ..unnoticed.into() };
            };
            let test = tests[position];
            let outcome = if run.timed_out { MutantOutcome::Hang } else { MutantOutcome::Caught };
            if !run.timed_out && !self.learnt().repeatable.contains(&test) {
                let Some(again) = self.run(Some(mutant), &tests[..=position]) else {
                    return MutantOutcome::NotRun.into();
                };
                let culprit = self.culprit(&again, &tests);
                if culprit != Some(position) {
                    self.learnt().unreliable.insert(tests[culprit.unwrap_or(position)]);
                    continue;
                }
                self.learnt().repeatable.insert(test);
            }
            return Judgement { by: Some(test), ..outcome.into() };
        }
    }

    /// Runs `tests` on the code as it is. Returns whether they all passed; the others are noted as
    /// unreliable.
    pub fn check(&self, tests: &[usize]) -> bool {
        let Some(run) = self.run(None, tests) else { return false };
        let passed: BTreeSet<_> = run
            .tests
            .iter()
            .filter(|test| test.outcome == Outcome::Passed)
            .map(|test| &test.id)
            .collect();
        let failed: BTreeSet<_> = run
            .tests
            .iter()
            .filter(|test| test.outcome.is_failure())
            .map(|test| &test.id)
            .collect();
        let functions: BTreeSet<_> = passed.iter().map(|id| id.function()).collect();
        // The tests behind one that hung or crashed are not to blame.
        let waiting: BTreeSet<_> = run.unfinished.iter().skip(1).collect();
        let is_bad = |test: &&usize| {
            let id = &self.map.tests[**test].id;
            let is_missing =
                !passed.contains(id) && !waiting.contains(id) && !functions.contains(id.function());
            failed.contains(id) || run.unfinished.first() == Some(id) || is_missing
        };
        let bad = Vec::from_iter(tests.iter().filter(is_bad).copied());
        self.learnt().unreliable.extend(&bad);
        bad.is_empty()
    }
}

fn variant(root: &Path, mutant: &Candidate, folder: &Path) -> Result<Variant> {
    let name = Path::new(&mutant.mutation.place.file);
    let file = folder.join(name);
    fs::create_dir_all(path::parent(&file))
        .and_then(|()| fs::write(&file, mutant.content()))
        .and_then(|()| fs::set_permissions(&file, fs::metadata(root.join(name))?.permissions()))
        .cannot_at("write", &file)?;
    Ok(Variant { folder: folder.to_owned(), changed: [name.to_owned()].into() })
}
