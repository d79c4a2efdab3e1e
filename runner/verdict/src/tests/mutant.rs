//! What the runs with and without a mutant show.

use crate::judgement::{self, Ruling};
use crate::mutant::Notice::{Caught, Hung, ProvesNothing, Unnoticed};
use crate::mutant::*;
use crate::tests::runs::{random_ending, random_run, run};
use common::random_input::{choice, for_each_seed};
use model::{Run, TestId};

fn chosen() -> [TestId; 3] {
    ["f::a", "f::b[1]", "g::c"].map(TestId::new)
}

fn notice(run: &Run, has_runner_started: bool, runs_at_load: bool) -> Notice {
    judge(&MutantRun { run, tests: &chosen().each_ref(), has_runner_started, runs_at_load })
}

#[test]
fn a_mutant_is_caught_by_the_test_that_failed_crashed_or_hung() {
    // The last column is for a mutant whose code runs at load.
    for (words, usual, at_load) in [
        ("passed=f::a passed=f::b[1] passed=g::c", Unnoticed, Unnoticed),
        ("passed=f::a passed=f::b[1] passed=g::c status=1", Unnoticed, Unnoticed),
        ("passed=f::a failed=f::b[1] unfinished=g::c status=1", Caught(1), Caught(1)),
        ("passed=f::a failed=f::b[0x7f] status=1", Caught(1), Caught(1)),
        ("passed=f::a unfinished=f::b[1] unfinished=g::c status=139", Caught(1), Caught(1)),
        ("passed=f::a unfinished=f::b[1] timeout", Hung(1), Hung(1)),
        ("passed=f::a passed=f::b[1] passed=g::c timeout", Hung(0), Hung(0)),
        ("failed=f::a signal=2", ProvesNothing, ProvesNothing),
        ("unloadable=g status=2", ProvesNothing, Caught(2)),
        ("no-report status=4", ProvesNothing, Caught(0)),
        ("no-report timeout", ProvesNothing, Hung(0)),
        ("no-report", ProvesNothing, ProvesNothing),
    ] {
        let found = [false, true].map(|runs_at_load| notice(&run(words), true, runs_at_load));
        assert_eq!(found, [usual, at_load], "{words}");
    }
}

#[test]
fn without_a_test_it_is_caught_only_if_the_runner_started_and_its_code_runs_at_load() {
    for_each_seed(|random| {
        let file = choice(random, &["", "unloadable=f", "error=g", "error=other"]);
        let run = run(&format!("{file} {}", random_ending(random)));
        for (has_started, runs_at_load) in [(false, false), (false, true), (true, false)] {
            assert_eq!(notice(&run, has_started, runs_at_load), ProvesNothing, "{run:?}");
        }
    });
}

#[test]
fn a_run_that_passed_catches_nothing_and_a_catch_names_a_chosen_test() {
    for_each_seed(|random| {
        let run = random_run(random);
        let has_passed = judgement::judge(&run).ruling() == Ruling::Passed;
        match notice(&run, random.bool(), random.bool()) {
            Caught(position) | Hung(position) => assert!(!has_passed && position < 3),
            ProvesNothing => assert!(!has_passed),
            Unnoticed => assert!(run.tests.iter().all(|test| !test.outcome.is_failure())),
        }
    });
}

#[test]
fn a_test_is_unreliable_if_it_did_not_pass_unless_it_only_waited() {
    for (words, expected) in [
        ("passed=f::a passed=f::b[2] passed=g::c", &[][..]),
        ("passed=f::a failed=f::b[1] skipped=g::c", &[1, 2]),
        ("passed=f::a passed=f::b[2] failed=f::b[1] passed=g::c", &[1]),
        ("passed=f::a unfinished=f::b[1] unfinished=g::c timeout", &[1]),
        ("failed=f::a unfinished=f::b[1] unfinished=g::c", &[0, 1]),
        ("no-report status=1", &[0, 1, 2]),
    ] {
        assert_eq!(unreliable(&run(words), &chosen().each_ref()), expected, "{words}");
    }
}
