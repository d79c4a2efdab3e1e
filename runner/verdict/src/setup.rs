//! Judges `setup.command`.

use super::{Problem, Rules, Verdict, golden};
use common::{count, status};
use model::Code;
use model::policy::Success;
use model::setup::{SetupFacts, SetupRun};

/// Whether no suite may start on what it built.
pub fn has_failed(rules: &Rules, facts: &SetupFacts) -> bool {
    let mut verdict = Verdict::default();
    judge(rules, facts, &mut verdict);
    !verdict.problems.is_empty()
}

/// Why a build of patched code is of no use, if it is not. Such a build may well change the
/// committed files that are generated from the patched ones.
pub fn failure_with_patch(run: &SetupRun) -> Option<String> {
    Some(ending(run).or_else(|| changed_golden(run))?.message)
}

/// After Ctrl-C in the set-up, `run` ends as it does after Ctrl-C in the suite.
pub fn status_of_interruption(success: Success, run: &SetupRun) -> Option<u8> {
    match success {
        Success::CommandSucceeded => run.interrupted_by.map(status::of_signal),
        Success::NoProblems | Success::Complete => None,
    }
}

pub(super) fn judge(rules: &Rules, facts: &SetupFacts, verdict: &mut Verdict) {
    let SetupFacts { run, golden_repairs } = facts;
    verdict.problems.extend(problems(rules, run));
    verdict.problems.extend(golden_repairs.iter().map(golden::repair));
    if !rules.policy.refuses_uncommitted_changes
        && let [first, others @ ..] = &run.changed[..]
    {
        let more = if others.is_empty() { "" } else { " and more" };
        verdict.notices.push(format!(
            "`setup.command` changes {first}{more}, which git tracks; `verify` refuses that"
        ));
    }
}

pub(super) fn problems(rules: &Rules, run: &SetupRun) -> Vec<Problem> {
    let SetupRun {
        changed,
        // `changed_golden` judges this, and `ending` the next five.
        changed_golden: _,
        exit_code: _,
        timed_out: _,
        interrupted_by: _,
        start_error: _,
        killed_for_memory: _,
        // These matter only to `gate`, for another commit.
        ties: _,
        // These only describe the build.
        reused_from: _,
        seconds: _,
        contacts: _,
        products: _,
    } = run;
    let mut problems = Vec::from_iter(ending(run).into_iter().chain(changed_golden(run)));
    if rules.policy.refuses_uncommitted_changes && !changed.is_empty() {
        let message = format!(
            "`setup.command` changed {}, so the suite would not test the commit",
            count(changed.len(), "committed file")
        );
        let cure = "run the command yourself and commit the result, or stop tracking what it makes";
        problems.push(Problem::new(Code::SetupFailed, message).paths(changed).cure(cure));
    }
    problems
}

fn ending(run: &SetupRun) -> Option<Problem> {
    let failed = |message: String, cure| Some(Problem::new(Code::SetupFailed, message).cure(cure));
    if let Some(signal) = run.interrupted_by {
        let message = format!("`setup.command` was interrupted by signal {signal}");
        Some(Problem::new(Code::Interrupted, message))
    } else if run.timed_out {
        failed(
            format!("`setup.command` was stopped at its timeout, after {:.0} s", run.seconds),
            "raise `timeout` in sealrun.toml, or `--timeout`",
        )
    } else if let Some(cause) = &run.start_error {
        failed(
            format!("`setup.command` did not start: {cause}"),
            "install that program, or correct the command in sealrun.toml",
        )
    } else if run.killed_for_memory > 0 {
        failed(
            "`setup.command` ran out of memory".into(),
            "have it start fewer jobs, or raise `limits.memory` in sealrun.toml",
        )
    } else if run.exit_code != 0 {
        failed(
            format!("`setup.command` exited with status {}, so no test ran", run.exit_code),
            "mend the build; its output is above, and in setup.log with the evidence",
        )
    } else {
        None
    }
}

fn changed_golden(run: &SetupRun) -> Option<Problem> {
    let files = &run.changed_golden;
    if files.is_empty() {
        return None;
    }
    let message =
        format!("`setup.command` changed {} in a golden artifact", count(files.len(), "file"));
    let cure = "have it write elsewhere; `sealrun run --retrain` is for making an artifact anew";
    Some(Problem::new(Code::SetupFailed, message).paths(files).cure(cure))
}
