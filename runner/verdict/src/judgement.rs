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
    // A stop explains why the rest of the report is missing, and so does a failure, at which a runner
    // may have been told to end.
    let gap = if !matches!(stop, None | Some(Stop::Status(_))) || !culprits.is_empty() {
        None
    } else if !run.unfinished.is_empty() {
        Some(Gap::Unfinished)
    } else if let Some(cause) = &run.report_error {
        Some(Gap::NoReport(cause))
    } else if run.tests.iter().all(|test| test.outcome == Outcome::Skipped) {
        Some(Gap::NoTests)
    } else {
        None
    };
    if culprits.is_empty()
        && let Some(id) = run.unfinished.first()
    {
        culprits.push(Culprit { id, fault: Fault::Unfinished });
    }
    Judgement { run, stop, culprits, gap }
}

impl<'a> Judgement<'a> {
    /// For the suite as a whole.
    pub fn ruling(&self) -> Ruling {
        match self.stop {
            Some(Stop::Interrupted(_) | Stop::NotStarted(_)) => Ruling::ProvesNothing,
            _ if !self.culprits.is_empty() => Ruling::Failed,
            None if self.gap.is_none() => Ruling::Passed,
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

#[cfg(test)]
mod tests {
    use super::Ruling::{Failed, Passed, ProvesNothing};
    use super::*;
    use crate::tests::runs::{random_run, run};
    use common::random_input::for_each_seed;

    #[test]
    fn a_suite_passes_fails_or_proves_nothing() {
        for (words, ruling, culprits, gap) in [
            ("passed=a", Passed, "", None),
            ("passed=a skipped=b", Passed, "", None),
            ("xfailed=a", Passed, "", None),
            ("passed=a failed=b error=c status=1", Failed, "b c", None),
            ("failed=a", Failed, "a", None),
            ("unloadable=f status=2", Failed, "f", None),
            ("failed=a unfinished=b status=1", Failed, "a", None),
            ("passed=a unfinished=b unfinished=c status=139", Failed, "b", Some(Gap::Unfinished)),
            ("unfinished=a no-report", Failed, "a", Some(Gap::Unfinished)),
            ("unfinished=a timeout", Failed, "a", None),
            ("passed=a timeout", ProvesNothing, "", None),
            ("passed=a status=1", ProvesNothing, "", None),
            ("passed=a no-report", ProvesNothing, "", Some(Gap::NoReport("it is empty"))),
            ("", ProvesNothing, "", Some(Gap::NoTests)),
            ("skipped=a", ProvesNothing, "", Some(Gap::NoTests)),
            ("passed=a signal=2", ProvesNothing, "", None),
            ("failed=a signal=2", ProvesNothing, "a", None),
            ("not-started no-report status=127", ProvesNothing, "", None),
        ] {
            let run = run(words);
            let judgement = judge(&run);
            let ids: Vec<_> = judgement.culprits.iter().map(|it| it.id.as_str()).collect();
            let found = (judgement.ruling(), ids.join(" "), judgement.gap);
            assert_eq!(found, (ruling, culprits.to_owned(), gap), "{words}");
        }
    }

    #[test]
    fn of_several_causes_the_stop_is_the_one_that_led_to_the_others() {
        for (words, stop) in [
            ("timeout signal=2 not-started status=137", Stop::Timeout),
            ("signal=2 not-started status=137", Stop::Interrupted(2)),
            ("not-started status=127", Stop::NotStarted("not found")),
            ("status=127", Stop::Status(127)),
        ] {
            assert_eq!(judge(&run(words)).stop, Some(stop));
        }
    }

    #[test]
    fn one_test_is_ruled_on_whatever_the_others_did() {
        for (words, ruling) in [
            ("passed=f::a failed=f::b status=1", Passed),
            ("passed=f::a unfinished=f::b timeout", Passed),
            ("failed=f::a passed=f::a", Passed),
            ("passed=f::a failed=f::a", Failed),
            ("unloadable=f", Failed),
            ("unfinished=f::a status=139", Failed),
            ("unfinished=f::a timeout", Failed),
            ("unfinished=f::a signal=2", ProvesNothing),
            ("unfinished=f::b unfinished=f::a", ProvesNothing),
            ("skipped=f::a", ProvesNothing),
            ("xfailed=f::a", ProvesNothing),
            ("failed=f::ab unloadable=g", ProvesNothing),
        ] {
            assert_eq!(judge(&run(words)).ruling_on(&TestId::new("f::a")), ruling, "{words}");
        }
    }

    #[test]
    fn every_test_has_run_only_if_there_were_some_and_nothing_cut_them_short() {
        for (words, expected) in [
            ("passed=a failed=b status=1", true),
            ("", false),
            ("failed=a unfinished=b status=1", false),
            ("passed=a timeout", false),
            ("passed=a signal=2", false),
        ] {
            assert_eq!(judge(&run(words)).has_run_every_test(), expected, "{words}");
        }
    }

    #[test]
    fn a_run_passes_exactly_if_nothing_is_wrong_with_it_and_fails_only_for_a_test() {
        for_each_seed(|random| {
            let run = random_run(random);
            let is_flawless = !run.timed_out
                && run.exit_code == 0
                && run.interrupted_by.is_none()
                && run.start_error.is_none()
                && run.report_error.is_none()
                && run.unfinished.is_empty()
                && run.tests.iter().all(|test| !test.outcome.is_failure())
                && run.tests.iter().any(|test| test.outcome != Outcome::Skipped);
            let judgement = judge(&run);
            assert_eq!(judgement.ruling() == Passed, is_flawless, "{run:?}");
            assert!(judgement.ruling() != Failed || !judgement.culprits.is_empty(), "{run:?}");
        });
    }
}
