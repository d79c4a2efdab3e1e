//! The one judge of an attempt. It says whether the suite passed, failed for its tests, or proves
//! nothing.
//!
//! A run, a patch, a mutant, a run of the base's tests and a step of `bisect` are all judged here, so
//! none of them can take a suite that never ran for one that passed or failed.

use model::{Outcome, Run, TestId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Passed,
    /// A test failed, crashed or hung.
    Failed,
    ProvesNothing,
}

pub struct Judgement<'a> {
    run: &'a Run,
    pub stop: Option<Stop<'a>>,
    /// The tests that failed, or else the one that was running when the suite died or was stopped.
    pub culprits: Vec<Culprit<'a>>,
    /// What the report lacks, unless a stop or a failed test explains that.
    pub gap: Option<Gap<'a>>,
}

/// How the command ended, if not with status 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop<'a> {
    Timeout,
    Interrupted(i32),
    NotStarted(&'a str),
    Status(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Culprit<'a> {
    pub id: &'a TestId,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Failed,
    /// It failed because some code could not be loaded, as with a syntax error.
    DidNotLoad,
    /// It was running when the suite died or was stopped.
    Unfinished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap<'a> {
    /// Some of the selected tests have no outcome.
    Unfinished,
    /// The report is missing or is not whole, for this reason.
    NoReport(&'a str),
    /// Every test was skipped, or there was none.
    NoTests,
}

pub fn judge(run: &Run) -> Judgement<'_> {
    let stop = if run.timed_out {
        Some(Stop::Timeout)
    } else if let Some(signal) = run.interrupted_by {
        Some(Stop::Interrupted(signal))
    } else if let Some(cause) = &run.start_error {
        Some(Stop::NotStarted(cause))
    } else if run.exit_code != 0 {
        Some(Stop::Status(run.exit_code))
    } else {
        None
    };
    let mut culprits = Vec::new();
    for test in run.tests.iter().filter(|test| test.outcome.is_failure()) {
        let is_load_error = test.failure.as_ref().is_some_and(|failure| failure.is_load_error);
        let fault = if is_load_error { Fault::DidNotLoad } else { Fault::Failed };
        culprits.push(Culprit { id: &test.id, fault });
    }
    let mut judgement = Judgement { run, stop, culprits, gap: None };
    // A stop explains why the rest of the report is missing, and so does a failure, at which a runner
    // may have been told to end.
    if judgement.culprits.is_empty() {
        if judgement.has_ended_by_itself() {
            judgement.gap = gap(run);
        }
        if let Some(id) = run.unfinished.first() {
            judgement.culprits.push(Culprit { id, fault: Fault::Unfinished });
        }
    }
    judgement
}

fn gap(run: &Run) -> Option<Gap<'_>> {
    if !run.unfinished.is_empty() {
        Some(Gap::Unfinished)
    } else if let Some(cause) = &run.report_error {
        Some(Gap::NoReport(cause))
    } else if run.tests.iter().all(|test| test.outcome == Outcome::Skipped) {
        Some(Gap::NoTests)
    } else {
        None
    }
}

impl<'a> Judgement<'a> {
    /// For the suite as a whole.
    pub fn ruling(&self) -> Ruling {
        match self.stop {
            Some(Stop::Interrupted(_) | Stop::NotStarted(_)) => Ruling::ProvesNothing,
            _ if !self.culprits.is_empty() => Ruling::Failed,
            None if self.gap.is_none() && self.run.session_status.is_none() => Ruling::Passed,
            _ => Ruling::ProvesNothing,
        }
    }

    /// For one test, whatever the others did. A test fails with its file, and a skip proves nothing.
    pub fn ruling_on(&self, test: &TestId) -> Ruling {
        match self.run.tests.iter().rfind(|other| other.id.contains_test(test)) {
            Some(found) if found.outcome.is_failure() => Ruling::Failed,
            Some(found) if found.outcome == Outcome::Passed => Ruling::Passed,
            None if self.run.unfinished.first() == Some(test) && !self.was_interrupted() => {
                Ruling::Failed
            }
            _ => Ruling::ProvesNothing,
        }
    }

    pub fn has_timed_out(&self) -> bool {
        self.stop == Some(Stop::Timeout)
    }

    pub fn was_interrupted(&self) -> bool {
        self.run.interrupted_by.is_some()
    }

    /// Whether the command started, and nothing from outside stopped it.
    pub fn has_ended_by_itself(&self) -> bool {
        matches!(self.stop, None | Some(Stop::Status(_)))
    }

    /// Whether there were tests, and every one of them has an outcome.
    pub fn has_run_every_test(&self) -> bool {
        self.has_ended_by_itself() && !self.run.tests.is_empty() && self.run.unfinished.is_empty()
    }

    /// The tests that the report lists as failed.
    pub fn failed_tests(&self) -> impl Iterator<Item = &'a TestId> {
        self.culprits.iter().filter(|it| it.fault != Fault::Unfinished).map(|it| it.id)
    }
}
