//! Runs the old and the new forms of the changed tests on the same mutants.
//!
//! One session of each form screens them all. A mutant that seems to get past the new tests is then
//! tried in fresh sandboxes, since only those can be believed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

use super::confirming::{Confirmation, Suspicion};
use super::extra_attempts::{ExtraAttempts, Stop};
use super::old_tests::OldTests;
use crate::commands::prove::sources;
use common::count;
use model::comparison::{MutantComparison, MutantGap};
use model::{Outcome, Test, TestId};
use tools::runners::RunnerOptions;
use tools::runners::comparing::{MissedBy, Screened, ScreenedSide, Screening};
use verdict::base::ChangedTests;
use verdict::judgement::{self, Ruling};

/// The shares of the budget by which the old and the new tests must be done. The rest is for confirming.
const OLD_SHARE: f64 = 0.45;
const NEW_SHARE: f64 = 0.9;

pub struct MutantSearch<'a> {
    pub attempts: &'a ExtraAttempts<'a>,
    pub old_tests: &'a OldTests<'a>,
    pub changed: &'a ChangedTests<'a>,
    pub budget: Duration,
    pub can_choose_tests: bool,
}

fn total_time<'a>(tests: impl Iterator<Item = &'a Test>) -> Duration {
    Duration::try_from_secs_f64(tests.map(|test| test.seconds).sum()).unwrap_or_default()
}

impl MutantSearch<'_> {
    /// What keeps any mutant from being tried.
    pub fn obstacle(&self) -> Option<MutantGap> {
        let has_passed = judgement::judge(self.attempts.of_change).ruling() == Ruling::Passed;
        if !self.can_choose_tests {
            Some(MutantGap::Unsupported)
        } else if !self.attempts.session.can_contain_any_code() {
            Some(MutantGap::NotContained)
        } else if !has_passed || self.changed.passing().next().is_none() {
            Some(MutantGap::NotPassing)
        } else {
            None
        }
    }

    pub fn run(&self) -> Result<MutantComparison, Stop> {
        let mut found = MutantComparison::default();
        let mut gaps = BTreeMap::new();
        let obstacle = self.obstacle();
        if obstacle.is_none() {
            gaps = self.search(&mut found)?;
        }
        // A test that fails is judged by that, and neither by mutants nor by its text.
        for test in self.changed.old.iter().filter(|test| !test.outcome.is_failure()) {
            let function = test.id.function();
            let gap = match gaps.get(function) {
                _ if test.outcome != Outcome::Passed => Some(MutantGap::NotPassing),
                Some(gap) => *gap,
                None => obstacle.or(Some(MutantGap::Unreliable)),
            };
            match gap {
                Some(gap) => found.summary.by_assertions.extend([(function.to_owned(), gap)]),
                None => found.compared.extend([function.to_owned()]),
            }
        }
        found.compared.retain(|function| !found.summary.by_assertions.contains_key(function));
        found.summary.budget_seconds = self.budget.as_secs_f64();
        Ok(found)
    }

    /// Returns each old function that was screened, with the reason if that said too little.
    fn search(
        &self,
        found: &mut MutantComparison,
    ) -> Result<BTreeMap<String, Option<MutantGap>>, Stop> {
        let started = Instant::now();
        let left = |share: f64| self.budget.mul_f64(share).saturating_sub(started.elapsed());
        let number = count(self.changed.passing().count(), "edited or removed test");
        report::say(&format!("sealrun: mutants of the code that is reached by {number}"));
        let Screened { tried, caught, mut gaps, .. } = self.screen_old(left(OLD_SHARE))?;
        (found.summary.tried, found.summary.caught) = (tried, caught.len());
        if caught.is_empty() {
            for gap in gaps.values_mut() {
                gap.get_or_insert(MutantGap::NoMutant);
            }
            return Ok(gaps);
        }

        let changed = self.changed.new.clone();
        let own =
            self.attempts.of_change.tests.iter().filter(|it| changed.contains(it.id.function()));
        let time = total_time(own);
        let side = ScreenedSide::New { mutants: caught.clone(), changed };
        let new = self.screen(None, side, left(NEW_SHARE), time, None)?;
        let gap = match &new.endings[..] {
            [] => Some(MutantGap::Unreliable),
            endings => endings.iter().copied().flatten().next(),
        };
        let mut suspicions = Vec::new();
        for mutant in caught.iter().filter(|mutant| !new.noticed.contains(&mutant.number)) {
            let function = mutant.caught_by.function();
            match new.missed.get(&mutant.number) {
                Some((MissedBy::All, others)) => {
                    suspicions.push(Suspicion { mutant, others: Some(others) })
                }
                Some(_)
                    if mutant.was_asserted
                        && self
                            .changed
                            .answers_for_itself(function, new.reached.contains(&mutant.number)) =>
                {
                    suspicions.push(Suspicion { mutant, others: None });
                }
                _ => {}
            }
        }
        suspicions.sort_by_key(|it| (it.others.is_none(), !it.mutant.was_asserted));
        let (attempts, old_tests) = (self.attempts, self.old_tests);
        found.escapes = Confirmation { attempts, old_tests, changed: self.changed }
            .of(&suspicions, left(1.0))?;

        let shown = found.escapes.iter().flat_map(|escape| &escape.caught_by).map(TestId::function);
        let shown = BTreeSet::from_iter(shown);
        let suspected =
            BTreeSet::from_iter(suspicions.iter().map(|it| it.mutant.caught_by.function()));
        let unconfirmed =
            if left(1.0).is_zero() { MutantGap::Budget } else { MutantGap::Unreliable };
        for (function, own_gap) in &mut gaps {
            if shown.contains(function.as_str()) {
                *own_gap = None;
            } else if suspected.contains(function.as_str()) {
                *own_gap = Some(unconfirmed);
            } else {
                *own_gap = own_gap.or(gap);
            }
        }
        Ok(gaps)
    }

    fn screen_old(&self, left: Duration) -> Result<Screened, Stop> {
        let context = &self.attempts.session.invocation.context;
        let files = sources::of_project(context)?;
        let side = ScreenedSide::Old {
            files,
            suspects: self.changed.with_lost_checks.keys().cloned().collect(),
        };
        let only = self.changed.passing().map(|test| test.id.clone()).collect();
        let variant = self.old_tests.variant(&self.attempts.folder())?;
        self.screen(Some(&variant), side, left, total_time(self.changed.passing()), Some(only))
    }

    fn screen(
        &self,
        patch: Option<&checkout::Variant>,
        side: ScreenedSide,
        left: Duration,
        time_of_tests: Duration,
        only: Option<Vec<TestId>>,
    ) -> Result<Screened, Stop> {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let deadline_ms = now.saturating_add(left).as_millis();
        let screening = Screening { deadline_ms, milliseconds: time_of_tests.as_millis(), side };
        let options =
            RunnerOptions { only, screening: Some(screening), ..RunnerOptions::default() };
        // The session keeps to the deadline itself. This is for one that hangs.
        let timeout =
            left.saturating_add(self.attempts.time_limit(self.attempts.of_change.seconds));
        let finished = self.attempts.offline(patch, timeout, options)?;
        Ok(finished.extra_results.map(|extra| extra.screened).unwrap_or_default())
    }
}
