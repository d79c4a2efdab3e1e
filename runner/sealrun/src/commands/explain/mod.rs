//! `sealrun explain`: finds by experiment what a suite needs of all that the sandbox withholds.

mod needs;
mod outcomes;
mod sandboxes;
mod search;
#[cfg(test)]
mod tests;

use self::needs::Findings;
use self::outcomes::{Outcomes, Selection};
use self::sandboxes::Sandboxes;
use self::search::{Causes, Laboratory, Observation};
use super::run::{Repetition, run_series};
use common::Result;
use model::explanation::{Explanation, Grants};
use model::facts::Attempts;
use model::{Mode, Run};
use project::grants;
use session::{Invocation, Options, Request, Session};
use tools::runners::RunnerOptions;

pub fn run(options: Options) -> Result<u8> {
    let invocation = Invocation::new(Request::new(Mode::Explain, options))?;
    session::carry_out(&invocation, |session| {
        if let Err(error) = session.require_open_sandbox() {
            return Attempts { failure: Some(error.into()), ..Attempts::default() };
        }
        report::say("sealrun: attempt 1: the whole suite, sealed");
        let options = RunnerOptions { keep_going: true, ..RunnerOptions::default() };
        let mut attempts = run_series(session, Repetition::Once, options).0;
        let first = attempts.series.first();
        let first = first.and_then(|it| it.unredacted.as_ref().or(it.run.as_ref()));
        if let Some(first) = first.filter(|run| run.interrupted_by.is_none()) {
            let result = examine(session, first, Subjects::EveryTest);
            attempts.interrupted_by = sandbox::interruption();
            match result {
                Ok(examined) => attempts.explanation = Some(examined.explanation),
                Err(_) if attempts.interrupted_by.is_some() => {}
                Err(error) => attempts.failure = Some(error.into()),
            }
        }
        attempts
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subjects {
    /// The first run was made in this session.
    EveryTest,
    /// The first run was made earlier, perhaps with other files in sight.
    SkipsAndFailures,
}

pub struct Examined {
    pub explanation: Explanation,
    /// Whether a test that skipped in the first run now runs without any grant.
    pub has_stale_skip: bool,
}

pub fn has_skip_or_failure(run: &Run) -> bool {
    !Outcomes::of(run, &outcomes::Units::new()).with_trouble().is_empty()
}

/// Finds what makes the tests of the sealed run `first` end otherwise in an open sandbox.
pub fn examine(session: &Session, first: &Run, subjects: Subjects) -> Result<Examined> {
    sandbox::hold_interruptions();
    let (mut lab, first) = Sandboxes::after(session, first);
    let selection = match subjects {
        Subjects::EveryTest => Selection::WholeSuite,
        Subjects::SkipsAndFailures => Selection::of(first.with_trouble()),
    };
    let first = first.within(&selection);
    let open = lab.open(&first, &selection, false)?;

    // Only attempts that differ in nothing but their grants can be compared.
    let is_comparable = subjects == Subjects::EveryTest && !session.has_connections();
    let outcomes = if is_comparable || open.outcomes == first {
        first.clone()
    } else {
        lab.run(&Grants::new(), &selection)?
    };
    let has_stale_skip = first.0.iter().any(|(unit, before)| {
        let now = outcomes.get(unit);
        now.skipped < before.skipped && now.passed > before.passed
    });
    let sealed = Observation { grants: Grants::new(), selection, outcomes };

    let of_stand_ins = try_stand_ins(&mut lab, &sealed, &open)?;
    let mut failing = open.outcomes.with_trouble();
    failing.retain(|unit| first.get(unit).failed > 0 && open.outcomes.get(unit).failed > 0);
    let open_outcomes = open.outcomes.clone();
    let of_grants = search::find(&mut lab, sealed, open)?;

    let invocation = session.invocation;
    let findings = Findings {
        outside: &lab.outside,
        open: &open_outcomes,
        of_grants: &of_grants,
        of_stand_ins: &of_stand_ins,
        is_online: invocation.settings.is_online(),
    };
    let needs = findings.needs();
    for unit in needs.iter().flat_map(|need| &need.tests).chain(&of_grants.flaky) {
        failing.remove(unit);
    }
    let (config, profile) = (invocation.context.config.as_deref(), &invocation.request.options.profile);
    let mut explanation = Explanation {
        attempts: lab.attempts_made(),
        settings: grants::as_lines(config, profile, &needs)?,
        gap: lab.gap,
        needs,
        flaky: Vec::from_iter(of_grants.flaky),
        failing_outside: Vec::from_iter(failing),
    };
    invocation.redactor.explanation(&mut explanation);
    Ok(Examined { explanation, has_stale_skip })
}

/// Finds the credentials that the tests want which do not pass in the `open` sandbox either. A made-up
/// one is enough to end a skip.
fn try_stand_ins(lab: &mut Sandboxes, sealed: &Observation, open: &Observation) -> Result<Causes> {
    let remaining = open.outcomes.with_trouble();
    if remaining.is_empty() || lab.outside.candidates(true) == open.grants {
        return Ok(Causes::default());
    }
    let selection = Selection::of(remaining);
    let before = open.outcomes.clone().within(&selection);
    let with_stand_ins = lab.open(&before, &selection, true)?;
    // The search is left only the units that the stand-ins have changed.
    let changed = before.differing(&with_stand_ins.outcomes);
    let of_changed = |observation: &Observation| Observation {
        grants: observation.grants.clone(),
        selection: selection.clone(),
        outcomes: observation.outcomes.clone().within(&Selection::Only(changed.clone())),
    };
    search::find(lab, of_changed(sealed), of_changed(&with_stand_ins))
}
