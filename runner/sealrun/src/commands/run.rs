//! `sealrun run`, `sealrun verify` and `sealrun audit`.

use super::base::{BaseFlags, ChangeFromBase};
use common::Result;
use model::facts::Attempts;
use model::{Mode, Series};
use session::{AttemptSpec, Invocation, Options, Request, Session, Writes};
use tools::runners::shard::ShardChoice;
use tools::runners::{ExtraResults, RunnerOptions};

/// How often the suite runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repetition {
    Once,
    /// The second run starts on the files that the first one left.
    Twice,
    /// This many runs, each in a fresh sandbox.
    Fresh(usize),
}

pub fn request(mode: Mode, options: Options, shard: Option<ShardChoice>) -> Result<Request> {
    let shard = shard.map(|choice| choice.resolve(&std::env::vars_os().collect())).transpose()?;
    Ok(Request { shard, ..Request::new(mode, options) })
}

pub fn run(request: Request, repetition: Repetition, base: Option<BaseFlags>) -> Result<u8> {
    let series = match repetition {
        Repetition::Once => Series::Once,
        Repetition::Twice => Series::Twice,
        Repetition::Fresh(_) => Series::Repeat,
    };
    let invocation = Invocation::new(Request { series, ..request })?;
    let (context, profile) = (&invocation.context, &invocation.request.options.profile);
    let change = base.map(|flags| ChangeFromBase::new(context, profile, flags)).transpose()?;
    let outlines = change.as_ref().map_or(Ok(None), ChangeFromBase::outlines)?;
    let audit = invocation.rules().audits();
    let options = RunnerOptions { outlines, audit, ..RunnerOptions::default() };
    session::carry_out(&invocation, |session| {
        let (mut attempts, extra_results) = run_series(session, repetition, options.clone());
        if let Some(change) = &change {
            change.compare(session, extra_results.as_ref(), &mut attempts);
        }
        attempts
    })
}

/// Runs the suite as it is. The series ends early if a run is interrupted, or cannot be kept.
/// Also returns what the runner answered in the last run.
pub fn run_series(
    session: &Session,
    repetition: Repetition,
    runner_options: RunnerOptions,
) -> (Attempts, Option<ExtraResults>) {
    let times = match repetition {
        Repetition::Once => 1,
        Repetition::Twice => 2,
        Repetition::Fresh(times) => times,
    };
    let (mut attempts, mut leftovers, mut extra_results) = (Attempts::default(), None, None);
    for number in 1..=times {
        if times > 1 {
            report::say(&format!("sealrun: run {number} of {times}"));
        }
        let hands_on = repetition == Repetition::Twice && number < times;
        let attempt = session.attempt(AttemptSpec {
            evidence: evidence::folder_of_run(&session.invocation.folder.evidence(), number),
            after: leftovers.take(),
            patch: None,
            timeout: None,
            writes: if hands_on { Writes::HandOn } else { Writes::Keep },
            runner_options: runner_options.clone(),
            is_brief: false,
        });
        let goes_on = attempt.allows_another() && (!hands_on || attempt.leftovers.is_some());
        (attempts.failure, leftovers, extra_results) =
            (attempt.failure, attempt.leftovers, attempt.extra_results);
        attempts.series.push(attempt.facts);
        if !goes_on {
            break;
        }
    }
    (attempts, extra_results)
}
