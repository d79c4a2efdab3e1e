//! The one judge of an attempt.

use super::Ruling::{Failed, Passed, ProvesNothing};
use crate::judgement::*;
use crate::tests::runs::{random_run, run};
use common::random_input::for_each_seed;
use model::{Outcome, TestId};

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
        ("passed=a session=1", ProvesNothing, "", None),
        ("failed=a session=1", Failed, "a", None),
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
