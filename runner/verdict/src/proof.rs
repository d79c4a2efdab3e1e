//! Judges a run on changed code against the green baseline.

use std::collections::BTreeSet;

use super::Problem;
use crate::judgement::{self, Fault, Gap, Ruling, Stop};
use model::{Code, PatchOutcome, Proof, Run};

/// Fills in the outcome of `proof`.
pub fn judge(baseline: &Run, run: &Run, proof: &mut Proof) {
    let judgement = judgement::judge(run);
    let passed: BTreeSet<_> = baseline.passed_tests().map(|test| &test.id).collect();
    let failed = judgement.culprits.iter().filter(|it| it.fault == Fault::Failed);
    let caught: BTreeSet<_> = failed.map(|it| it.id).filter(|id| passed.contains(id)).collect();
    let running = run.unfinished.first().map_or(String::new(), |id| format!(", in {id}"));
    let (outcome, message) = if judgement.was_interrupted() {
        (PatchOutcome::NotRun, "the run was interrupted".into())
    } else if judgement.has_timed_out() {
        (PatchOutcome::Hang, format!("the suite was stopped after {:.0} s{running}", run.seconds))
    } else if let Some(Stop::NotStarted(cause)) = judgement.stop {
        (PatchOutcome::Broken, cause.to_owned())
    } else if judgement.ruling() == Ruling::Passed {
        proof.outcome = PatchOutcome::Survived;
        return;
    } else if !caught.is_empty() {
        proof.outcome = PatchOutcome::Caught;
        proof.caught_by = caught.into_iter().cloned().collect();
        return;
    } else if let Some(test) = run.tests.iter().find(|test| test.outcome.is_failure()) {
        let cause =
            test.message.as_deref().and_then(|text| text.lines().last()).unwrap_or("it failed");
        (PatchOutcome::Broken, format!("it only breaks collection or import: {}: {cause}", test.id))
    } else if judgement.stop.is_none() && judgement.gap == Some(Gap::NoTests) {
        (PatchOutcome::Broken, "no test ran".into())
    } else {
        let ending = format!("the suite broke off with status {}{running}", run.exit_code);
        (PatchOutcome::Broken, format!("no test failed, and {ending}"))
    };
    proof.outcome = outcome;
    proof.message = Some(message);
}

pub(super) fn add_problems(proofs: &[Proof], problems: &mut Vec<Problem>) {
    // A patch that was never tried is no further problem where there are others that explain it.
    let is_explained = !problems.is_empty();
    for Proof { name, outcome, message, .. } in proofs {
        let why = message.as_ref().map_or(String::new(), |message| format!(": {message}"));
        problems.push(match outcome {
            PatchOutcome::Caught => continue,
            PatchOutcome::NotRun if is_explained => continue,
            PatchOutcome::Survived => {
                Problem::new(Code::Survived, format!("no test failed with {name}{why}"))
                    .cure("add a test that fails with it")
            }
            PatchOutcome::NotApplied => {
                Problem::new(Code::Patch, format!("cannot apply {name}{why}"))
                    .cure("a patch is as `git diff` writes it, for the work tree as it is now")
            }
            PatchOutcome::Hang | PatchOutcome::Broken | PatchOutcome::NotRun => {
                Problem::new(Code::NotProven, format!("{name} proves nothing{why}"))
            }
        });
    }
}
