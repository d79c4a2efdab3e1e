//! Judges one run by what the record keeps of it.

use super::{Problem, Rules, expectations, gpu, hollow};
use common::count;
use model::{Code, Gpu, Limits, Outcome, Run, TestId};

pub const SAMPLED: &str =
    "`sample` capture may have missed a short load; use `--capture perf` or `seccomp`";

pub fn judge(rules: &Rules, gpu: &Gpu, run: &Run) -> Vec<Problem> {
    let mut problems = Vec::from_iter(ending(rules.limits, run));
    problems.retain(|problem| {
        let is_a_tests = problem.code == Code::TestsFailed && !run.tests.is_empty();
        rules.policy.requires_passing_tests || !is_a_tests
    });
    let mut report = report(rules, run).filter(|_| rules.policy.requires_report);
    // The cases of one test may lie in several shards, so those are judged when they are merged.
    let audit =
        if rules.audits() && !rules.is_shard { hollow::problems(rules, run) } else { Vec::new() };
    report.take_if(|_| run.tests.is_empty() && !audit.is_empty());
    if !rules.policy.requires_expectations {
        problems.extend(report.into_iter().chain(audit));
        return problems;
    }
    // What the whole suite must show is judged when its shards are merged.
    let is_all = !rules.is_shard;
    let mut forbidden =
        rules.terms.map_or(Vec::new(), |terms| expectations::forbidden(terms, rules.runner, run));
    // The audit finds a body that never ran too, and knows which tests are excused.
    forbidden.retain(|problem| problem.code != Code::HollowTest || !rules.audits());
    forbidden.extend(audit);
    // Where unexpected skips are why nothing ran, they are the problem to mend.
    let skipped = forbidden.iter().any(|problem| problem.code == Code::UnexpectedSkip);
    let went_well = problems.is_empty();
    problems.extend(report.filter(|problem| problem.code != Code::NoTests || is_all && !skipped));
    let is_whole = problems.is_empty();
    problems.extend(forbidden);
    if let Some(terms) = rules.terms.filter(|_| is_all) {
        problems.extend(expectations::wrong_properties(terms, run));
        if is_whole {
            problems.extend(expectations::required(terms, rules.runner, run));
        }
    }
    problems.extend(capture(run));
    if let Some(problem) = gpu::stub(gpu, run) {
        problems.push(problem);
    } else if went_well && is_all {
        problems.extend(gpu::unused(rules, gpu, run));
    }
    problems
}

/// A policy that does not judge the list of libraries still mentions its gaps.
pub fn notice(rules: &Rules, run: &Run) -> Option<String> {
    let (lost, interrupted) =
        (run.capture_lost.saturating_add(run.capture_denied), run.capture_interrupted);
    (!rules.policy.requires_expectations && (lost, interrupted) != (0, 0))
        .then(|| format!("library capture lost {lost} events and interrupted {interrupted} loads"))
}

fn ids(run: &Run, wanted: fn(Outcome) -> bool) -> impl Iterator<Item = TestId> {
    run.tests.iter().filter(move |test| wanted(test.outcome)).map(|test| test.id.clone())
}

/// At most one problem: a suite that was stopped did not also fail.
fn ending(limits: Limits, run: &Run) -> Option<Problem> {
    let failed: Vec<_> = ids(run, Outcome::is_failure).collect();
    let problem = if run.killed_for_memory > 0 {
        let limit = limits.memory.map_or("the memory that the host allows".into(), |bytes| {
            format!("its limit of {} MiB", bytes >> 20)
        });
        let message = format!(
            "the suite reached {limit}, and the kernel killed {}",
            count(usize::try_from(run.killed_for_memory).unwrap_or(usize::MAX), "process")
        );
        // The test that was running has no outcome, or crashed its worker.
        let running = if failed.is_empty() {
            run.unfinished.iter().take(1).cloned().collect()
        } else {
            failed
        };
        let cure = "have it use less, or raise `limits.memory` in sealrun.toml";
        return Some(Problem::new(Code::OutOfMemory, message).tests(running).cure(cure));
    } else if let Some(most) = limits.processes.filter(|_| run.forks_denied > 0) {
        Problem::new(
            Code::ProcessLimit,
            format!("the suite tried to have over {most} processes and threads"),
        )
        .cure("have it start fewer, or raise `limits.processes` in sealrun.toml")
    } else if run.timed_out {
        Problem::new(
            Code::Timeout,
            format!("the suite was stopped at its timeout, after {:.0} s", run.seconds),
        )
        .cure("raise `timeout` in sealrun.toml, or `--timeout`")
    } else if let Some(signal) = run.interrupted_by {
        Problem::new(Code::Interrupted, format!("the run was interrupted by signal {signal}"))
    } else if let Some(cause) = &run.start_error {
        Problem::new(Code::TestsFailed, cause)
    } else if !failed.is_empty() {
        Problem::new(Code::TestsFailed, format!("{} failed", count(failed.len(), "test")))
    } else if run.exit_code != 0 {
        Problem::new(Code::TestsFailed, format!("the command exited with status {}", run.exit_code))
    } else {
        return None;
    };
    Some(problem.tests(failed))
}

fn report(rules: &Rules, run: &Run) -> Option<Problem> {
    // After a stop, or a failure under `-x`, the rest of the report is missing for a known reason.
    let is_explained = run.timed_out
        || run.interrupted_by.is_some()
        || run.start_error.is_some()
        || run.killed_for_memory > 0;
    if is_explained || run.tests.iter().any(|test| test.outcome.is_failure()) {
        return None;
    }
    if !run.unfinished.is_empty() {
        let cause = run.report_error.as_ref().map_or(String::new(), |cause| format!(": {cause}"));
        let problem = Problem::new(
            Code::NoReport,
            format!("no outcome for {}{cause}", count(run.unfinished.len(), "selected test")),
        );
        return Some(problem.tests(run.unfinished.clone()).cure(rules.runner.unfinished_cure));
    }
    if let Some(cause) = &run.report_error {
        return Some(Problem::new(Code::NoReport, cause));
    }
    // Skips that are all allowed still prove nothing.
    let ran = run.tests.iter().any(|test| test.outcome != Outcome::Skipped);
    (!ran).then(|| {
        Problem::new(Code::NoTests, "no test ran")
            .cure("check what the command selects, and why it skips")
    })
}

fn capture(run: &Run) -> Option<Problem> {
    let message = match (run.capture_lost, run.capture_interrupted) {
        (0, 0) if run.capture_denied > 0 => format!(
            "a process made itself unreadable, so `seccomp` capture could not see {} of its loads",
            run.capture_denied
        ),
        (0, 0) => return None,
        (0, loads) => format!(
            "signals interrupted {loads} of the library loads that `seccomp` capture was holding"
        ),
        (events, _) => format!(
            "the kernel dropped {events} mapping events, so the list of libraries is not whole"
        ),
    };
    Some(
        Problem::new(Code::CaptureDisturbed, message)
            .cure("run it again, or choose another source with `--capture`"),
    )
}
