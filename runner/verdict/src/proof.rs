//! Judges a run on changed code against the green baseline.

use std::collections::BTreeSet;

use super::Problem;
use model::{Code, Outcome, PatchOutcome, Proof, Run, RunnerWording, Test};

/// Fills in the outcome of `proof`.
pub fn judge(runner: &RunnerWording, baseline: &Run, run: &Run, proof: &mut Proof) {
    let passed = baseline.tests.iter().filter(|test| test.outcome == Outcome::Passed);
    let passed: BTreeSet<_> = passed.map(|test| &test.id).collect();
    let is_unloadable = |test: &Test| {
        let message = test.message.as_deref().unwrap_or("").trim_start_matches(['E', ' ']);
        runner.load_errors.iter().any(|error| message.lines().any(|line| line.starts_with(error)))
    };
    let failed = || run.tests.iter().filter(|test| test.outcome.is_failure());
    let caught = failed().filter(|test| passed.contains(&test.id) && !is_unloadable(test));
    let caught: BTreeSet<_> = caught.map(|test| test.id.clone()).collect();
    let running = run.unfinished.first().map_or(String::new(), |id| format!(", in {id}"));
    (proof.outcome, proof.message) = if run.interrupted_by.is_some() {
        (PatchOutcome::NotRun, Some("the run was interrupted".into()))
    } else if run.timed_out {
        (
            PatchOutcome::Hang,
            Some(format!("the suite was stopped after {:.0} s{running}", run.seconds)),
        )
    } else if !caught.is_empty() {
        proof.caught_by = Vec::from_iter(caught);
        (PatchOutcome::Caught, None)
    } else if let Some(test) = failed().next() {
        let gist =
            test.message.as_deref().and_then(|text| text.lines().last()).unwrap_or("it failed");
        (
            PatchOutcome::Broken,
            Some(format!("it only breaks collection or import: {}: {gist}", test.id)),
        )
    } else if run.exit_code != 0 || run.report_error.is_some() || !run.unfinished.is_empty() {
        let message = format!(
            "no test failed, and the suite broke off with status {}{running}",
            run.exit_code
        );
        (PatchOutcome::Broken, Some(message))
    } else {
        (PatchOutcome::Survived, None)
    };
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
