//! Compares a sealed run with the open sandbox, and has the differences narrowed down.

use super::needs::NeedSources;
use super::outcomes::{ChosenTests, Outcomes, Units, command};
use super::sandboxes::{Purpose, Sandboxes};
use super::search::{self, Causes, Laboratory, Observation};
use common::Result;
use model::expect::Expect;
use model::explanation::{Explanation, Grants};
use model::{Run, TestId};
use project::grants;
use session::Session;

pub enum Subjects {
    /// The first run was made in this session.
    EveryTest,
    /// These units, and those that the first run lacks. That run may have seen other files.
    Only(Units),
}

impl Subjects {
    /// The failures of `run`, and the skips that the user has not allowed by hand.
    pub fn skips_and_failures(run: &Run, expect: &Expect) -> Self {
        let mut units = Outcomes::of(run, &Units::new()).0;
        units.retain(|_, tally| tally.failed > 0);
        let skips =
            run.tests.iter().filter(|test| test.outcome.is_skip() && !expect.allows_skip(&test.id));
        Self::Only(
            units.into_keys().chain(skips.map(|test| TestId::new(test.id.function()))).collect(),
        )
    }

    pub fn are_none(&self) -> bool {
        matches!(self, Self::Only(units) if units.is_empty())
    }
}

pub struct Examined {
    pub explanation: Explanation,
    /// Whether a test that skipped in the first run now runs without any grant.
    pub has_stale_skip: bool,
    /// How the suite should end once it has the explanation's settings.
    forecast: Outcomes,
    known: Units,
}

impl Examined {
    /// Whether `run` has nothing new to be explained.
    pub fn has_foreseen(&self, run: &Run) -> bool {
        Outcomes::of(run, &self.known) == self.forecast
    }
}

/// Finds what makes the tests of the sealed run `run` end otherwise in an open sandbox.
pub fn examine(session: &Session, run: &Run, subjects: Subjects) -> Result<Examined> {
    sandbox::hold_interruptions();
    let (mut lab, whole) = Sandboxes::after(session, run);
    // Only attempts that differ in nothing but their grants can be compared.
    let is_comparable = matches!(subjects, Subjects::EveryTest) && !session.has_connections();
    let selection = match subjects {
        Subjects::EveryTest => ChosenTests::WholeSuite,
        Subjects::Only(units) => ChosenTests::of(&units | &missing_tests(session, &mut lab, run)?),
    };
    let first = whole.clone().within(&selection);
    let open = lab.open(&first, &selection, Purpose::Opening)?;
    let outcomes = if is_comparable || open.outcomes == first {
        first.clone()
    } else {
        lab.run(&Grants::new(), &selection)?
    };
    let has_stale_skip = first.0.iter().any(|(unit, before)| {
        let now = outcomes.get(unit);
        now.skipped < before.skipped && now.passed > before.passed
    });
    let has_run =
        |unit: &TestId| outcomes.0.contains_key(unit) || open.outcomes.0.contains_key(unit);
    if let Some(unit) =
        first.with_trouble().iter().find(|unit| **unit != command() && !has_run(unit))
    {
        lab.gap = Some(format!("{unit} did not run again"));
    }
    let sealed = Observation { grants: Grants::new(), selection, outcomes };

    let of_stand_ins = try_stand_ins(&mut lab, &sealed, &open)?;
    let of_grants = search::find(&mut lab, sealed, open.clone())?;
    let invocation = session.invocation;
    let sources = NeedSources {
        outside: &lab.outside,
        open: &open.outcomes,
        of_grants: &of_grants,
        of_stand_ins: &of_stand_ins,
        is_online: invocation.settings.is_online(),
    };
    let needs = sources.needs();

    let mut forecast = whole;
    for unit in needs.iter().filter(|need| need.withheld.is_none()).flat_map(|need| &need.tests) {
        forecast.0.remove(&command());
        forecast.0.insert(unit.clone(), open.outcomes.get(unit));
    }
    let mut failing = open.outcomes.with_trouble();
    failing.retain(|unit| first.get(unit).has_trouble() && open.outcomes.get(unit).failed > 0);
    let withheld = needs.iter().filter(|need| need.withheld.is_some());
    for unit in withheld.flat_map(|need| &need.tests).chain(&of_grants.flaky) {
        failing.remove(unit);
    }
    let (config, profile) =
        (invocation.context.config.as_deref(), &invocation.request.options.profile);
    let mut explanation = Explanation {
        attempts: lab.attempts_made(),
        settings: grants::as_lines(config, profile, &needs)?,
        gap: lab.gap,
        needs,
        flaky: Vec::from_iter(of_grants.flaky),
        failing_outside: Vec::from_iter(failing),
    };
    invocation.redactor.explanation(&mut explanation);
    Ok(Examined { explanation, has_stale_skip, forecast, known: lab.known })
}

/// The units that have more cases in the open sandbox, as when a test is made for each file in a folder.
fn missing_tests(session: &Session, lab: &mut Sandboxes, run: &Run) -> Result<Units> {
    // A runner that only writes reports cannot list its tests without running them.
    if !session.invocation.settings.junit.is_empty() {
        return Ok(Units::new());
    }
    let sealed = Outcomes::of_listing(run, &lab.known);
    let open = lab.open(&sealed, &ChosenTests::WholeSuite, Purpose::Listing)?.outcomes;
    let mut units = sealed.differing(&open);
    units.retain(|unit| open.get(unit).passed > sealed.get(unit).passed);
    Ok(units)
}

/// Finds the credentials that the tests want which do not pass in the `open` sandbox either. A made-up
/// one is enough to end a skip.
fn try_stand_ins(lab: &mut Sandboxes, sealed: &Observation, open: &Observation) -> Result<Causes> {
    let remaining = open.outcomes.with_trouble();
    if remaining.is_empty() || lab.outside.candidates(true) == open.grants {
        return Ok(Causes::default());
    }
    let selection = ChosenTests::of(remaining);
    let before = open.outcomes.clone().within(&selection);
    let with_stand_ins = lab.open(&before, &selection, Purpose::StandIns)?;
    // The search is left only the units that the stand-ins have changed.
    let changed = ChosenTests::Only(before.differing(&with_stand_ins.outcomes));
    let of_changed = |observation: &Observation| Observation {
        grants: observation.grants.clone(),
        selection: selection.clone(),
        outcomes: observation.outcomes.clone().within(&changed),
    };
    search::find(lab, of_changed(sealed), of_changed(&with_stand_ins))
}
