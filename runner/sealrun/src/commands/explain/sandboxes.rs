//! Makes the attempts of a search in real sandboxes, and shows how far it has come.

use std::collections::HashMap;
use std::time::Duration;

use super::outcomes::{ChosenTests, Outcomes, Units};
use super::search::{Laboratory, Observation};
use common::{Error, Result, count};
use model::explanation::{Grant, Grants};
use model::lookups::Lookup;
use model::{Run, TestId};
use session::{Experiment, ExperimentResult, Outside, Session};
use tools::runners::RunnerOptions;

/// How often one file may lead to the next before the search goes on with what it has.
const MOST_ROUNDS: usize = 20;

/// What an attempt is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To see which tests there are in the open sandbox, without running them.
    Listing,
    /// To see how they end there.
    Opening,
    /// The same, with made-up credentials too.
    StandIns,
    Narrowing,
}

pub struct Sandboxes<'a> {
    session: &'a Session<'a>,
    pub outside: Outside<'a>,
    /// The units of the first run.
    pub known: Units,
    /// Where each unit comes in the suite's own order.
    positions: HashMap<TestId, usize>,
    longest_seconds: f64,
    attempts_made: usize,
    /// Why some paths may have gone unseen.
    pub gap: Option<String>,
}

impl<'a> Sandboxes<'a> {
    /// `first` is the run that is to be explained, and counts as the first attempt.
    pub fn after(session: &'a Session<'a>, first: &Run) -> (Self, Outcomes) {
        let mut sandboxes = Self {
            session,
            outside: Outside::of(session),
            known: first.tests.iter().map(|test| TestId::new(test.id.function())).collect(),
            positions: HashMap::new(),
            longest_seconds: 0.0,
            attempts_made: 1,
            gap: None,
        };
        let outcomes = sandboxes.take_in(first);
        (sandboxes, outcomes)
    }

    fn take_in(&mut self, run: &Run) -> Outcomes {
        if !run.timed_out {
            self.longest_seconds = self.longest_seconds.max(run.seconds);
        }
        for test in &run.tests {
            let position = self.positions.len();
            self.positions.entry(TestId::new(test.id.function())).or_insert(position);
        }
        Outcomes::of(run, &self.known)
    }

    /// Opens the sandbox until the suite looks for nothing more. One grant can reveal the next, so each
    /// round adds what the last one sought, and runs the tests that may depend on that.
    pub fn open(
        &mut self,
        before: &Outcomes,
        first: &ChosenTests,
        purpose: Purpose,
    ) -> Result<Observation> {
        let with_stand_ins = purpose == Purpose::StandIns;
        let (mut outcomes, mut selection) = (Outcomes::default(), first.clone());
        let mut grants = self.outside.candidates(with_stand_ins);
        for round in 1.. {
            let (found, lookups) = self.attempt(&grants, &selection, purpose)?;
            outcomes.update(&selection, found);
            let Some(lookups) = lookups else {
                self.gap = Some("the suite could not be traced to its end, so the files that it looks for are not known".into());
                break;
            };
            let seekers = self.outside.note(&lookups, with_stand_ins);
            let wider = self.outside.candidates(with_stand_ins);
            if wider == grants {
                break;
            } else if round == MOST_ROUNDS {
                self.gap =
                    Some(format!("the suite still looked for more files after {round} rounds"));
                break;
            }
            grants = wider;
            // What was sought outside of any test may matter to all of them.
            selection = match seekers.into_iter().collect::<Option<Units>>() {
                Some(mut units) if *first == ChosenTests::WholeSuite => {
                    units.extend(
                        before.differing(&outcomes).into_iter().chain(outcomes.with_trouble()),
                    );
                    ChosenTests::of(units)
                }
                _ => first.clone(),
            };
        }
        Ok(Observation { grants, selection: first.clone(), outcomes })
    }

    fn attempt(
        &mut self,
        grants: &Grants,
        selection: &ChosenTests,
        purpose: Purpose,
    ) -> Result<(Outcomes, Option<Vec<Lookup>>)> {
        if *selection == ChosenTests::Only(Units::new()) {
            return Ok((Outcomes::default(), Some(Vec::new())));
        }
        self.attempts_made += 1;
        let (only, tests) = match selection {
            ChosenTests::WholeSuite => (None, "the whole suite".into()),
            ChosenTests::Only(units) => (Some(self.in_order(units)), count(units.len(), "test")),
        };
        let with = match grants.len() {
            0 => "sealed".to_owned(),
            number => format!("with {number} of your files and variables"),
        };
        let list_only = purpose == Purpose::Listing;
        let verb = if list_only { "listing " } else { "" };
        report::say(&format!("sealrun: attempt {}: {verb}{tests}, {with}", self.attempts_made));

        let runner_options = RunnerOptions {
            only,
            keep_going: true,
            list_only,
            in_order: list_only,
            ..RunnerOptions::default()
        };
        let (is_traced, timeout) = (purpose != Purpose::Narrowing, self.timeout(purpose));
        let result =
            self.session.experiment(Experiment { grants, runner_options, is_traced, timeout });
        if let Some(signal) = sandbox::interruption() {
            return Err(Error::refused(format!("the search was interrupted by signal {signal}")));
        }
        let ExperimentResult { run, lookups } = result?;
        let outcomes =
            if list_only { Outcomes::of_listing(&run, &self.known) } else { self.take_in(&run) };
        Ok((outcomes.within(selection), lookups))
    }

    /// A test that used to skip may take long, but one that lacks what it needs may wait for ever.
    fn timeout(&self, purpose: Purpose) -> Duration {
        let invocation = self.session.invocation;
        let configured = invocation.request.options.timeout.or(invocation.settings.timeout);
        let beyond_the_longest =
            |seconds| Duration::from_secs_f64(seconds + 10.0 * self.longest_seconds);
        match purpose {
            Purpose::Listing | Purpose::Opening => configured.unwrap_or(beyond_the_longest(600.0)),
            Purpose::StandIns | Purpose::Narrowing => {
                configured.unwrap_or(Duration::MAX).min(beyond_the_longest(20.0))
            }
        }
    }

    fn in_order(&self, units: &Units) -> Vec<TestId> {
        let mut units = Vec::from_iter(units.iter().cloned());
        units.sort_by_key(|unit| self.positions.get(unit).copied().unwrap_or(usize::MAX));
        units
    }
}

impl Laboratory for Sandboxes<'_> {
    fn run(&mut self, grants: &Grants, selection: &ChosenTests) -> Result<Outcomes> {
        Ok(self.attempt(grants, selection, Purpose::Narrowing)?.0)
    }

    fn attempts_made(&self) -> usize {
        self.attempts_made
    }

    fn has_sought(&self, unit: &TestId, grant: &Grant) -> bool {
        let file = unit.file().map(TestId::new);
        file.iter().chain([unit]).any(|seeker| self.outside.has_sought(seeker, grant))
    }
}
