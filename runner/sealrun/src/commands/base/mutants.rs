//! Runs the old and the new forms of the changed tests on the same mutants.
//!
//! One session of each form screens them all. A mutant that seems to get past the new tests is then
//! tried in fresh sandboxes, since only those can be believed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

use super::confirming::{Confirmation, Confirmed, Suspicion};
use super::extra_attempts::{Abandoned, ExtraAttempts};
use super::old_tests::OldTests;
use crate::commands::prove::sources;
use common::count;
use model::comparison::{MutantComparison, MutantGap};
use model::{Outcome, Test, TestId};
use tools::runners::RunnerOptions;
use tools::runners::comparing::{
    CaughtMutant, MissedBy, ScreenedSide, Screening, ScreeningResults,
};
use verdict::base::{Catches, ChangedTests};
use verdict::judgement::{self, Ruling};

/// The shares of the budget by which the old and the new tests must be done. The rest is for confirming.
const OLD_SHARE: f64 = 0.45;
const NEW_SHARE: f64 = 0.9;

pub struct MutantComparer<'a> {
    pub attempts: &'a ExtraAttempts<'a>,
    pub old_tests: &'a OldTests<'a>,
    pub changed: &'a ChangedTests<'a>,
    pub budget: Duration,
    pub can_choose_tests: bool,
}

fn total_time<'a>(tests: impl Iterator<Item = &'a Test>) -> Duration {
    Duration::try_from_secs_f64(tests.map(|test| test.seconds).sum()).unwrap_or_default()
}

impl MutantComparer<'_> {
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

    pub fn run(&self) -> Result<MutantComparison, Abandoned> {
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
    ) -> Result<BTreeMap<String, Option<MutantGap>>, Abandoned> {
        let started = Instant::now();
        let left = |share: f64| self.budget.mul_f64(share).saturating_sub(started.elapsed());
        let number = count(self.changed.passing().count(), "edited or removed test");
        report::say(&format!("sealrun: mutants of the code that is reached by {number}"));
        let ScreeningResults { tried, caught, mut gaps, .. } = self.screen_old(left(OLD_SHARE))?;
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
        let (attempts, old_tests) = (self.attempts, self.old_tests);
        let confirmation = Confirmation { attempts, old_tests, changed: self.changed };
        let Confirmed { escapes, open } =
            confirmation.of(&self.suspicions(&caught, &new), left(1.0))?;
        let shown = escapes.iter().flat_map(|escape| &escape.caught_by).map(TestId::function);
        let shown = BTreeSet::from_iter(shown);
        for (function, own_gap) in &mut gaps {
            let is_shown = shown.contains(function.as_str());
            *own_gap =
                if is_shown { None } else { own_gap.or(open.get(function).copied()).or(gap) };
        }
        found.escapes = escapes;
        Ok(gaps)
    }

    /// The `caught` mutants that would make a finding, the most telling first.
    fn suspicions<'a>(
        &self,
        caught: &'a [CaughtMutant],
        new: &'a ScreeningResults,
    ) -> Vec<Suspicion<'a>> {
        let missed = |mutant: &CaughtMutant| {
            if new.noticed.contains(&mutant.number) { None } else { new.missed.get(&mutant.number) }
        };
        let mut catches: BTreeMap<&str, Catches> = BTreeMap::new();
        for mutant in caught.iter().filter(|mutant| mutant.was_asserted) {
            let own = catches.entry(mutant.caught_by.function()).or_default();
            own.before += 1;
            own.lost += usize::from(missed(mutant).is_some());
        }
        let mut suspicions = Vec::new();
        for mutant in caught {
            let (function, is_reached) =
                (mutant.caught_by.function(), new.reached.contains(&mutant.number));
            match missed(mutant) {
                Some((MissedBy::All, others)) => {
                    suspicions.push(Suspicion { mutant, others: Some(others) })
                }
                Some(_)
                    if mutant.was_asserted
                        && self.changed.answers_for_itself(
                            function,
                            catches[function],
                            is_reached,
                        ) =>
                {
                    suspicions.push(Suspicion { mutant, others: None });
                }
                _ => {}
            }
        }
        suspicions.sort_by_key(|it| (it.others.is_none(), !it.mutant.was_asserted));
        suspicions
    }

    fn screen_old(&self, left: Duration) -> Result<ScreeningResults, Abandoned> {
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
    ) -> Result<ScreeningResults, Abandoned> {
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
