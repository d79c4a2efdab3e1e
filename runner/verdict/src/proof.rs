//! Judges a run on changed code against the green baseline.

use std::collections::BTreeSet;

use super::Problem;
use crate::judgement::{self, Fault, Gap, Ruling, Stop};
use model::{Code, Outcome, PatchOutcome, Proof, Run};

/// Fills in the outcome of `proof`.
pub fn judge(baseline: &Run, run: &Run, proof: &mut Proof) {
    let judgement = judgement::judge(run);
    let passed = baseline.tests.iter().filter(|test| test.outcome == Outcome::Passed);
    let passed: BTreeSet<_> = passed.map(|test| &test.id).collect();
    let caught =
        judgement.culprits.iter().filter(|it| it.fault == Fault::Failed && passed.contains(it.id));
    let caught: BTreeSet<_> = caught.map(|culprit| culprit.id.clone()).collect();
    let running = run.unfinished.first().map_or(String::new(), |id| format!(", in {id}"));
    let (outcome, message) = if judgement.was_interrupted() {
        (PatchOutcome::NotRun, "the run was interrupted".into())
    } else if judgement.stop == Some(Stop::Timeout) {
        (PatchOutcome::Hang, format!("the suite was stopped after {:.0} s{running}", run.seconds))
    } else if judgement.ruling() == Ruling::Passed {
        proof.outcome = PatchOutcome::Survived;
        return;
    } else if !caught.is_empty() {
        (proof.outcome, proof.caught_by) = (PatchOutcome::Caught, Vec::from_iter(caught));
        return;
    } else if let Some(test) = run.tests.iter().find(|test| test.outcome.is_failure()) {
        let cause =
            test.message.as_deref().and_then(|text| text.lines().last()).unwrap_or("it failed");
        (PatchOutcome::Broken, format!("it only breaks collection or import: {}: {cause}", test.id))
    } else if judgement.stop.is_none() && judgement.gap == Some(Gap::NoTests) {
        (PatchOutcome::Broken, "no test ran".into())
    } else {
        let status = run.exit_code;
        (
            PatchOutcome::Broken,
            format!("no test failed, and the suite broke off with status {status}{running}"),
        )
    };
    (proof.outcome, proof.message) = (outcome, Some(message));
}

/// A patch that was never tried is no further problem where there are others that explain it.
pub(super) fn problems(proofs: &[Proof], has_others: bool) -> impl Iterator<Item = Problem> {
    let is_judged = move |proof: &&Proof| !(has_others && proof.outcome == PatchOutcome::NotRun);
    proofs.iter().filter(is_judged).filter_map(problem)
}

fn problem(Proof { name, outcome, message, .. }: &Proof) -> Option<Problem> {
    let why = message.as_ref().map_or(String::new(), |message| format!(": {message}"));
    Some(match outcome {
        PatchOutcome::Caught => return None,
        PatchOutcome::Survived => {
            Problem::new(Code::Survived, format!("no test failed with {name}{why}"))
                .cure("add a test that fails with it")
        }
        PatchOutcome::NotApplied => Problem::new(Code::Patch, format!("cannot apply {name}{why}"))
            .cure("a patch is as `git diff` writes it, for the work tree as it is now"),
        PatchOutcome::Hang | PatchOutcome::Broken | PatchOutcome::NotRun => {
            Problem::new(Code::NotProven, format!("{name} proves nothing{why}"))
        }
    })
}
