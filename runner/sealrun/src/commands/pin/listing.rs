//! Has the runner list the tests of a recorded run again, without running them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::settle;
use common::{Error, Result};
use files::path;
use model::expect::Expect;
use model::{Mode, Run, TestId};
use project::Context;
use session::{AttemptSpec, Request, Session};
use tools::runners::RunnerOptions;
use verdict::record::Record;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Real,
    /// Over a year ahead, so that an id with the minute or the day in it differs at once.
    Later,
}

/// The sorted ids of each function that has parameters.
pub struct CaseIds(BTreeMap<TestId, Vec<TestId>>);

impl CaseIds {
    pub fn of(run: &Run) -> Self {
        let mut functions: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for id in run.tests.iter().map(|test| &test.id).chain(&run.unfinished) {
            if id.function() != id.as_str() {
                functions.entry(TestId::new(id.function())).or_default().push(without_suffix(id));
            }
        }
        for ids in functions.values_mut() {
            ids.sort();
        }
        Self(functions)
    }

    pub fn functions(&self) -> impl Iterator<Item = &TestId> {
        self.0.keys()
    }

    pub fn ids(&self, function: &TestId) -> &[TestId] {
        self.0.get(function).map_or(&[], Vec::as_slice)
    }
}

/// xdist puts a test's group after its parameters, and a listing is made without xdist.
pub fn without_suffix(id: &TestId) -> TestId {
    TestId::new(id.rfind(']').map_or(id.as_str(), |end| &id[..=end]))
}

/// Each listing has a session of its own, as each later run will. An error of the kind `Host` means
/// that none can be made here.
pub fn list(context: &Context, record: &Record, clock: Clock) -> Result<CaseIds> {
    if record.checkout.root != path::text(&context.checkout.root) {
        return Err(Error::host("that run was made in another checkout"));
    }
    if clock == Clock::Later {
        report::say("sealrun: listing the tests again, to see whether their ids change");
    }
    let list = |session: &Session| {
        let options = RunnerOptions {
            list_only: true,
            later_clock: clock == Clock::Later,
            keep_going: true,
            in_order: true,
            ..RunnerOptions::default()
        };
        let invocation = session.invocation;
        let seconds = record.runs.first().map_or(0.0, |run| run.seconds);
        let timeout = Duration::try_from_secs_f64(60.0 + 10.0 * seconds).ok();
        let spec = AttemptSpec::brief(invocation.folder.evidence(), options);
        let attempt = session.attempt(AttemptSpec { timeout, ..spec });
        if let Some(failure) = attempt.failure {
            return Err(failure.error);
        }
        let mut run = attempt.facts.run.unwrap_or_default();
        invocation.redactor.run(&mut run, &Expect::default());
        Ok(run)
    };
    let request = Request::new(Mode::Explain, settle::options_of(record));
    // The run is good whatever keeps its tests from being listed, so that does not stop the pin.
    let run =
        session::without_evidence(request, list).map_err(|error| Error::host(error.message))?;
    match run.interrupted_by {
        Some(signal) => {
            Err(Error::refused(format!("the listing was interrupted by signal {signal}")))
        }
        None => Ok(CaseIds::of(&run)),
    }
}
