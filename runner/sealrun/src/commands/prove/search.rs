//! Tries all the mutants side by side, within the budget.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::candidates::Candidate;
use super::trials::{TrialResult, Trials};
use common::{count, parallel};
use model::MutantOutcome;
use report::Progress;
use verdict::redact::Scope;

/// How often the tests that caught mutants must pass on the code as it is.
const CHECKS: usize = 6;

pub struct MutantSearch<'a> {
    trials: &'a Trials<'a>,
    candidates: &'a [Candidate<'a>],
    /// For each function, the index of the candidate that empties its body.
    bodies: BTreeMap<(&'a str, u32), usize>,
    /// One for each candidate.
    results: Mutex<Vec<TrialResult>>,
    jobs: usize,
    deadline: Option<Instant>,
}

impl<'a> MutantSearch<'a> {
    /// Returns the candidates with their results. A function that no test reaches is listed once.
    pub fn run(
        trials: &'a Trials,
        candidates: &'a [Candidate],
        jobs: usize,
        deadline: Option<Instant>,
    ) -> Vec<(&'a Candidate<'a>, TrialResult)> {
        let bodies = candidates.iter().enumerate().filter(|(_, it)| it.is_body());
        let bodies = bodies.map(|(index, it)| (it.function(), index)).collect();
        let results = Mutex::new(vec![MutantOutcome::NotRun.into(); candidates.len()]);
        let search = Self { trials, candidates, bodies, results, jobs, deadline };
        report::say(&format!("sealrun: {}, {jobs} at a time", count(candidates.len(), "mutant")));
        search.judge_all();
        let results = search.results().clone();
        let all = candidates.iter().zip(results);
        all.filter(|(it, _)| it.is_body() || !search.is_function_unreached(it)).collect()
    }

    fn results(&self) -> MutexGuard<'_, Vec<TrialResult>> {
        self.results.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The tests that have caught a mutant.
    fn catchers(&self) -> BTreeSet<usize> {
        self.results().iter().filter_map(|result| result.by).collect()
    }

    fn is_function_unreached(&self, candidate: &Candidate) -> bool {
        let body = self.bodies.get(&candidate.function());
        body.is_some_and(|body| self.results()[*body].outcome == MutantOutcome::Unreached)
    }

    /// Tries each mutant, then checks the tests that caught them, and tries again those that an
    /// unreliable test caught.
    fn judge_all(&self) {
        let mut pending = Vec::from_iter(0..self.candidates.len());
        let mut checked = BTreeSet::new();
        loop {
            let progress = Progress::new(pending.len(), "mutants", self.deadline);
            parallel::map_on(self.jobs, &pending, |index| self.judge(*index, &progress));
            drop(progress);

            let to_check = &(&self.catchers() - &checked) - &self.trials.unreliable();
            if !to_check.is_empty() && !self.trials.must_stop() && self.always_pass(&to_check) {
                checked.extend(&to_check);
            }
            let unreliable = self.trials.unreliable();
            pending.clear();
            for (index, result) in self.results().iter_mut().enumerate() {
                if result.by.is_some_and(|test| unreliable.contains(&test)) {
                    *result = MutantOutcome::NotRun.into();
                    pending.push(index);
                }
            }
            let are_checked = (&to_check - &unreliable).is_subset(&checked);
            if self.trials.must_stop() || pending.is_empty() && are_checked {
                return;
            }
        }
    }

    fn judge(&self, index: usize, progress: &Progress) {
        let candidate @ Candidate { mutation, .. } = &self.candidates[index];
        let has_no_tests = || self.trials.map.tests_for(mutation).is_empty();
        let result = if mutation.excuse.is_some() {
            MutantOutcome::Excused.into()
        } else if self.is_function_unreached(candidate) || has_no_tests() {
            MutantOutcome::Unreached.into()
        } else if self.trials.must_stop() || self.is_out_of_time() {
            return;
        } else {
            self.trials.judge(candidate)
        };
        if result.outcome == MutantOutcome::Survived {
            let mut line = format!("survived  {}  {}", mutation.place, mutation.description);
            self.trials.session.invocation.redactor.text(&mut line, Scope::Pieces);
            progress.say(&line);
        }
        self.results()[index] = result;
        progress.step();
    }

    /// Whether `tests` pass each time on the code as it is.
    fn always_pass(&self, tests: &BTreeSet<usize>) -> bool {
        report::say("sealrun: checking that the tests which caught mutants pass without them");
        // In the reverse order, a test that needs an earlier one fails.
        let orders = [Vec::from_iter(tests.clone()), tests.iter().rev().copied().collect()];
        let rounds = Vec::from_iter(orders.iter().cycle().take(CHECKS));
        let passes = |tests: &&Vec<_>| !self.trials.must_stop() && self.trials.check(tests);
        !parallel::map_on(self.jobs, &rounds, passes).contains(&false)
    }

    /// Whether the rest of the budget is needed for checking the tests that have caught mutants.
    fn is_out_of_time(&self) -> bool {
        let Some(deadline) = self.deadline else { return false };
        let catchers = Vec::from_iter(self.catchers());
        let rounds = if catchers.is_empty() { 0 } else { CHECKS.div_ceil(self.jobs) };
        let left = deadline.saturating_duration_since(Instant::now());
        left.as_secs_f64() <= self.trials.seconds(&catchers) * rounds as f64
    }
}
