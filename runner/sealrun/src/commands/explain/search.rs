//! Narrows the grants of an open sandbox down to those that change an outcome.
//!
//! More grants never take away what fewer have shown. A test that breaks this rule in any two attempts
//! is flaky, and nothing is concluded from it. The same attempts are repeated to give it the chance.

use std::collections::BTreeMap;

use super::outcomes::{ChosenTests, Outcomes, Tally, Units};
use crate::commands::narrow::narrow;
use common::Result;
use model::TestId;
use model::explanation::{Grant, Grants};

/// With one cause and no flaky test, repeats stop at this number of attempts.
const USUAL_ATTEMPTS: usize = 15;

pub trait Laboratory {
    fn run(&mut self, grants: &Grants, selection: &ChosenTests) -> Result<Outcomes>;
    fn attempts_made(&self) -> usize;
    /// Whether the unit has been seen to look for what `grant` gives.
    fn has_sought(&self, unit: &TestId, grant: &Grant) -> bool;
}

/// What an attempt showed.
#[derive(Clone)]
pub struct Observation {
    pub grants: Grants,
    pub selection: ChosenTests,
    pub outcomes: Outcomes,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Causes {
    /// The grants that are needed, each with the units that need it.
    pub needed: BTreeMap<Grant, Units>,
    pub flaky: Units,
}

/// One way in which the open sandbox changes a unit.
#[derive(Clone)]
struct Effect {
    unit: TestId,
    open: Tally,
    /// Whether only the end of a skip counts. That holds even of a test that then passes by chance.
    is_end_of_skip: bool,
}

impl Effect {
    fn shows_in(&self, outcomes: &Outcomes) -> bool {
        let tally = outcomes.get(&self.unit);
        if self.is_end_of_skip {
            tally.skipped <= self.open.skipped && tally.passed + tally.failed > 0
        } else {
            tally == self.open
        }
    }
}

fn effects(sealed: &Outcomes, open: &Outcomes) -> Vec<Effect> {
    let mut all = Vec::new();
    for unit in sealed.differing(open) {
        let (before, open) = (sealed.get(&unit), open.get(&unit));
        let ends_skip = open.skipped < before.skipped && open.passed + open.failed > 0;
        if ends_skip {
            all.push(Effect { unit: unit.clone(), open, is_end_of_skip: true });
        }
        // Where a test runs and fails, it is enough to know what makes it run.
        if !ends_skip || open.failed <= before.failed {
            all.push(Effect { unit, open, is_end_of_skip: false });
        }
    }
    all
}

fn units(effects: &[Effect]) -> Units {
    effects.iter().map(|effect| effect.unit.clone()).collect()
}

/// `sealed` and `open` must be of the same tests.
pub fn find(lab: &mut dyn Laboratory, sealed: Observation, open: Observation) -> Result<Causes> {
    let effects = effects(&sealed.outcomes, &open.outcomes);
    let mut causes = Causes::default();
    if effects.is_empty() {
        return Ok(causes);
    }
    let (candidates, first) = (open.grants.clone(), [sealed, open]);
    let mut narrowing = Narrowing::new(lab, &candidates, &first, None);
    let (steady, unsteady) = narrowing.repeat_both_ends(effects, 1)?;
    narrowing.solve(steady, !unsteady.is_empty(), &mut causes)?;
    if unsteady.is_empty() {
        return Ok(causes);
    }

    // A test that ends otherwise by itself than in the suite may be flaky, or may depend on other tests.
    let (dependent, flaky) =
        Narrowing::new(lab, &candidates, &[], None).repeat_both_ends(unsteady, 2)?;
    causes.flaky.extend(units(&flaky));
    if !dependent.is_empty() {
        let mut narrowing =
            Narrowing::new(lab, &candidates, &first, Some(first[0].selection.clone()));
        let (steady, flaky) = narrowing.repeat_both_ends(dependent, 1)?;
        causes.flaky.extend(units(&flaky));
        narrowing.solve(steady, true, &mut causes)?;
    }
    Ok(causes)
}

struct Narrowing<'a> {
    lab: &'a mut dyn Laboratory,
    candidates: &'a Grants,
    /// The tests that every attempt must run, if the units cannot be run by themselves.
    fixed: Option<ChosenTests>,
    seen: Vec<Observation>,
    /// Each pair of indices into `seen` of which the second attempt had all the grants of the first.
    ordered: Vec<(usize, usize)>,
}

impl<'a> Narrowing<'a> {
    fn new(
        lab: &'a mut dyn Laboratory,
        candidates: &'a Grants,
        earlier: &[Observation],
        fixed: Option<ChosenTests>,
    ) -> Self {
        let mut narrowing = Self { lab, candidates, fixed, seen: Vec::new(), ordered: Vec::new() };
        for observation in earlier {
            narrowing.note(observation.clone());
        }
        narrowing
    }

    fn note(&mut self, new: Observation) {
        let at = self.seen.len();
        for (index, old) in self.seen.iter().enumerate() {
            if old.grants.is_subset(&new.grants) {
                self.ordered.push((index, at));
            }
            if new.grants.is_subset(&old.grants) {
                self.ordered.push((at, index));
            }
        }
        self.seen.push(new);
    }

    fn run(&mut self, grants: &Grants, effects: &[Effect]) -> Result<()> {
        let selection = self.fixed.clone().unwrap_or_else(|| ChosenTests::of(units(effects)));
        let outcomes = self.lab.run(grants, &selection)?;
        self.note(Observation { grants: grants.clone(), selection, outcomes });
        Ok(())
    }

    /// None if that attempt did not run the unit.
    fn shown_at(&self, index: usize, effect: &Effect) -> Option<bool> {
        let Observation { selection, outcomes, .. } = &self.seen[index];
        if selection.covers(&effect.unit) { Some(effect.shows_in(outcomes)) } else { None }
    }

    fn is_steady(&self, effect: &Effect) -> bool {
        let shown = Vec::from_iter((0..self.seen.len()).map(|index| self.shown_at(index, effect)));
        let is_lost = |&(less, more): &(usize, usize)| {
            (shown[less], shown[more]) == (Some(true), Some(false))
        };
        !self.ordered.iter().any(is_lost)
    }

    /// Whether `effect` shows with `grants`. If no attempt has told, one is made on the units of `batch`.
    fn shows(&mut self, effect: &Effect, grants: &Grants, batch: &[Effect]) -> Result<bool> {
        let mut same =
            (0..self.seen.len()).rev().filter(|index| self.seen[*index].grants == *grants);
        if let Some(known) = same.find_map(|index| self.shown_at(index, effect)) {
            return Ok(known);
        }
        self.run(grants, batch)?;
        Ok(self.shown_at(self.seen.len() - 1, effect) == Some(true))
    }

    /// Tries no grant and all of them, and returns the effects that were steady and those that were not.
    fn repeat_both_ends(
        &mut self,
        effects: Vec<Effect>,
        times: usize,
    ) -> Result<(Vec<Effect>, Vec<Effect>)> {
        for _ in 0..times {
            self.run(&Grants::new(), &effects)?;
            self.run(self.candidates, &effects)?;
        }
        Ok(effects.into_iter().partition(|effect| self.is_steady(effect)))
    }

    fn solve(
        &mut self,
        mut effects: Vec<Effect>,
        has_seen_chance: bool,
        causes: &mut Causes,
    ) -> Result<()> {
        let mut needed = self.enough_for(&effects)?;
        let before = effects.len();
        self.drop_flaky(&mut effects, causes);
        self.drop_needless(&mut needed, &effects)?;
        let is_plain = needed.len() == 1 && !has_seen_chance && effects.len() == before;
        self.repeat_answer(&needed, &effects, is_plain)?;
        self.drop_flaky(&mut effects, causes);
        for grant in &needed {
            let others = without(&needed, grant);
            for effect in &effects {
                if !self.shows(effect, &others, &effects)? {
                    causes.needed.entry(grant.clone()).or_default().insert(effect.unit.clone());
                }
            }
        }
        Ok(())
    }

    /// Grants with which each steady effect shows. Most effects show with what an earlier one needs.
    fn enough_for(&mut self, effects: &[Effect]) -> Result<Grants> {
        let mut needed = Grants::new();
        for (index, effect) in effects.iter().enumerate() {
            if self.shows(effect, &needed, effects)? || !self.is_steady(effect) {
                continue;
            }
            let mut more = Vec::from_iter(self.candidates.difference(&needed).cloned());
            let mut sought = more.clone();
            sought.retain(|grant| self.lab.has_sought(&effect.unit, grant));
            let mut shows_with = |some: &[Grant]| {
                // A single grant may be the answer, so it is tried on all the units at once.
                let batch = if some.len() == 1 { effects } else { &effects[index..=index] };
                self.shows(effect, &needed.iter().chain(some).cloned().collect(), batch)
            };
            // What the test was seen to seek is mostly enough, and then saves most of the halving.
            if (1..=more.len() / 2).contains(&sought.len()) && shows_with(&sought)? {
                more = sought;
            }
            narrow(&mut more, shows_with)?;
            needed.extend(more);
        }
        Ok(needed)
    }

    fn drop_flaky(&self, effects: &mut Vec<Effect>, causes: &mut Causes) {
        let flaky = effects.extract_if(.., |effect| !self.is_steady(effect));
        causes.flaky.extend(flaky.map(|effect| effect.unit));
    }

    /// A later grant may do the work of an earlier one too, and a flaky test has asked for some in vain.
    fn drop_needless(&mut self, needed: &mut Grants, effects: &[Effect]) -> Result<()> {
        for grant in needed.clone() {
            let others = without(needed, &grant);
            let mut is_needed = false;
            for effect in effects {
                is_needed = is_needed || !self.shows(effect, &others, effects)?;
            }
            if !is_needed {
                *needed = others;
            }
        }
        Ok(())
    }

    /// Tries the answer again, whole and with each grant left out in turn.
    fn repeat_answer(&mut self, needed: &Grants, effects: &[Effect], is_plain: bool) -> Result<()> {
        if effects.is_empty() {
            return Ok(());
        }
        let mut round = Vec::from_iter(needed.iter().map(|grant| without(needed, grant)));
        round.push(needed.clone());
        // A cause that its test was not seen to seek rests on these attempts alone.
        let was_sought =
            |it: &Effect| needed.iter().any(|grant| self.lab.has_sought(&it.unit, grant));
        let mut repeats = round.len().max(if effects.iter().all(was_sought) { 4 } else { 10 });
        if is_plain && let Some(spare) = USUAL_ATTEMPTS.checked_sub(self.lab.attempts_made()) {
            repeats = repeats.min(spare);
        }
        round.iter().cycle().take(repeats).try_for_each(|grants| self.run(grants, effects))
    }
}

fn without(grants: &Grants, left_out: &Grant) -> Grants {
    grants.iter().filter(|grant| *grant != left_out).cloned().collect()
}
