//! What a run with a patch shows.

use PatchOutcome::{Broken, Caught, Hang, NotRun, Survived};

use crate::judgement::Ruling;
use crate::proof::*;
use crate::tests::runs::{random_run, run};
use crate::{Problem, judgement};
use common::random_input::for_each_seed;
use model::{Code, PatchOutcome, Proof, Run};

fn untried() -> Proof {
    let (name, folder) = ("p.diff".into(), "patch-1".into());
    Proof { name, files: vec![], outcome: NotRun, caught_by: vec![], message: None, folder }
}

fn proof(patched: &Run) -> Proof {
    let mut proof = untried();
    judge(&run("passed=f::a passed=f::b skipped=f::c"), patched, &mut proof);
    proof
}

#[test]
fn only_a_test_that_passed_without_the_patch_and_fails_with_it_catches_it() {
    // The last column has the tests that caught the patch, or else the end of the message.
    for (words, outcome, detail) in [
        ("passed=f::a passed=f::b", Survived, ""),
        ("failed=f::b error=f::a status=1", Caught, "f::a f::b"),
        ("failed=f::a unloadable=f::b failed=f::c", Caught, "f::a"),
        ("unloadable=f status=2", Broken, "collection or import: f: no such module"),
        ("error=f status=2", Broken, "f: it failed"),
        ("passed=f::a unloadable=f::b status=1", Broken, "f::b: no such module"),
        ("passed=f::a failed=f::c status=1", Broken, "f::c: it failed"),
        ("unfinished=f::a unfinished=f::b status=1", Broken, "with status 1, in f::a"),
        ("passed=f::a passed=f::b status=3", Broken, "broke off with status 3"),
        ("skipped=f::a skipped=f::b", Broken, "no test ran"),
        ("failed=f::a unfinished=f::b timeout", Hang, "stopped after 0 s, in f::b"),
        ("failed=f::a timeout signal=2", NotRun, "the run was interrupted"),
    ] {
        let proof = proof(&run(words));
        assert_eq!(proof.outcome, outcome, "{words}");
        if let Some(message) = proof.message {
            assert!(message.ends_with(detail) && proof.caught_by.is_empty(), "{message}");
        } else {
            assert_eq!(proof.caught_by.join(" "), detail);
        }
    }
}

#[test]
fn a_patch_is_caught_by_a_failed_test_or_else_has_a_problem() {
    for_each_seed(|random| {
        let patched = random_run(random);
        let (proof, ruling) = (proof(&patched), judgement::judge(&patched).ruling());
        assert_eq!(proof.outcome == Survived, ruling == Ruling::Passed);
        assert_eq!(proof.outcome == Caught, !proof.caught_by.is_empty());
        assert!(proof.outcome != Caught || ruling == Ruling::Failed, "{patched:?}");
        let mut problems = Vec::new();
        add_problems(std::slice::from_ref(&proof), &mut problems);
        assert_eq!(problems.is_empty(), proof.outcome == Caught);
    });
}

#[test]
fn a_patch_that_was_not_tried_adds_no_problem_to_one_that_explains_it() {
    let mut problems = vec![Problem::new(Code::TestsFailed, "1 test failed")];
    add_problems(&[untried()], &mut problems);
    assert_eq!(problems.len(), 1);
}
