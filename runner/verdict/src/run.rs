//! Judges one run by what the record keeps of it.

use super::{Problem, Rules, expectations, gpu, hollow};
use crate::judgement::{self, Gap, Judgement, Stop};
use common::count;
use model::{Code, Gpu, Limits, Run};

pub const SAMPLED: &str =
    "`sample` capture may have missed a short load; use `--capture perf` or `seccomp`";

pub fn judge(rules: &Rules, gpu: &Gpu, run: &Run) -> Vec<Problem> {
    // Every field is named, so that a new one does not compile until it has a rule.
    let Run {
        // `judgement` reads how the suite ended from these.
        exit_code: _,
        session_status: _,
        timed_out: _,
        interrupted_by: _,
        start_error: _,
        report_error: _,
        unfinished: _,
        tests,
        // `limit_reached` judges these two.
        killed_for_memory,
        forks_denied: _,
        // `capture` judges these.
        capture_lost,
        capture_interrupted,
        capture_denied,
        // `expectations` holds these against `[expect]` and `[python]`.
        warnings: _,
        capture: _,
        libraries: _,
        reads: _,
        reads_error: _,
        properties: _,
        redacted_properties: _,
        coverage: _,
        // `origins` judges these two.
        loaded: _,
        origins: _,
        // `gpu` judges this, and `shards` the next.
        cuda_context: _,
        divided: _,
        // These only describe the run.
        seconds: _,
        survivors: _,
        changes: _,
        cache_changes: _,
        device_mappings: _,
        contacts: _,
    } = run;
    let judgement = judgement::judge(run);
    let limit = limit_reached(rules.limits, run, &judgement);
    let mut problems = Vec::from_iter(limit.or_else(|| ending(rules, run, &judgement)));
    if !rules.policy.requires_passing_tests && !tests.is_empty() {
        problems.retain(|problem| problem.code != Code::TestsFailed);
    }
    if !rules.policy.requires_working_command {
        problems.retain(|problem| ![Code::TestsFailed, Code::Timeout].contains(&problem.code));
    }
    let audit = hollow::problems(rules, run, &judgement);
    let is_gap_explained = *killed_for_memory > 0 || tests.is_empty() && !audit.is_empty();
    let report = match judgement.gap {
        Some(gap) if rules.policy.requires_report && !is_gap_explained => {
            Some(report(rules, run, gap))
        }
        _ => None,
    };
    if !rules.policy.requires_expectations {
        problems.extend(report.into_iter().chain(audit));
        return problems;
    }
    // What the whole suite must show is judged when its shards are merged.
    let is_whole_suite = !rules.is_shard;
    let mut forbidden =
        rules.terms.map_or(Vec::new(), |terms| expectations::forbidden(terms, rules.runner, run));
    // The audit finds a body that never ran too, and knows which tests are excused.
    forbidden.retain(|problem| problem.code != Code::HollowTest || !rules.audits());
    forbidden.extend(audit);
    // Where unexpected skips are why nothing ran, they are the problem to mend.
    let has_skips = forbidden.iter().any(|problem| problem.code == Code::UnexpectedSkip);
    let has_ended_well = problems.is_empty();
    problems.extend(report.filter(|it| it.code != Code::NoTests || is_whole_suite && !has_skips));
    let has_whole_report = problems.is_empty();
    problems.extend(forbidden);
    if is_whole_suite && let Some(terms) = rules.terms {
        for (name, expected) in &terms.expect.properties {
            problems.extend(expectations::wrong_property(name, expected, run));
        }
        if has_whole_report {
            problems.extend(expectations::required(terms, rules.runner, run));
        }
    }
    problems.extend(capture(*capture_lost, *capture_interrupted, *capture_denied));
    if let Some(problem) = gpu::stub(gpu, run) {
        problems.push(problem);
    } else if has_ended_well && is_whole_suite {
        problems.extend(gpu::unused(rules, gpu, run));
    }
    problems
}

/// What is let through, and is still worth a word.
pub fn notice(rules: &Rules, run: &Run) -> Option<String> {
    if !rules.policy.requires_expectations {
        return capture_gaps(run);
    }
    // The new tests of all shards are counted together, when those are merged.
    if rules.is_shard { None } else { expectations::test_set::notice(&rules.terms?.expect, run) }
}

/// A policy that does not judge the list of libraries still mentions its gaps.
fn capture_gaps(run: &Run) -> Option<String> {
    let lost = run.capture_lost.saturating_add(run.capture_denied);
    let interrupted = run.capture_interrupted;
    if lost == 0 && interrupted == 0 {
        return None;
    }
    Some(format!("library capture lost {lost} events and interrupted {interrupted} loads"))
}

fn limit_reached(limits: Limits, run: &Run, judgement: &Judgement) -> Option<Problem> {
    if run.killed_for_memory > 0 {
        let limit = match limits.memory {
            Some(bytes) => format!("its limit of {} MiB", bytes >> 20),
            None => "the memory that the host allows".into(),
        };
        let processes =
            count(usize::try_from(run.killed_for_memory).unwrap_or(usize::MAX), "process");
        let message = format!("the suite reached {limit}, and the kernel killed {processes}");
        // The test that was running has no outcome, or crashed its worker.
        let running = judgement.culprits.iter().map(|culprit| culprit.id.clone()).collect();
        let cure = "have it use less, or raise `limits.memory` in sealrun.toml";
        Some(Problem::new(Code::OutOfMemory, message).tests(running).cure(cure))
    } else if run.forks_denied > 0
        && let Some(most) = limits.processes
    {
        let message = format!("the suite tried to have over {most} processes and threads");
        let cure = "have it start fewer, or raise `limits.processes` in sealrun.toml";
        let failed = judgement.failed_tests().cloned().collect();
        Some(Problem::new(Code::ProcessLimit, message).tests(failed).cure(cure))
    } else {
        None
    }
}

/// At most one problem: a suite that was stopped did not also fail.
fn ending(rules: &Rules, run: &Run, judgement: &Judgement) -> Option<Problem> {
    let failed: Vec<_> = judgement.failed_tests().cloned().collect();
    let problem = match judgement.stop {
        Some(Stop::Timeout) => {
            let seconds = run.seconds;
            let message = format!("the suite was stopped at its timeout, after {seconds:.0} s");
            Problem::new(Code::Timeout, message)
                .cure("raise `timeout` in sealrun.toml, or `--timeout`")
        }
        Some(Stop::Interrupted(signal)) => {
            Problem::new(Code::Interrupted, format!("the run was interrupted by signal {signal}"))
        }
        Some(Stop::NotStarted(cause)) => Problem::new(Code::TestsFailed, cause),
        _ if !failed.is_empty() => {
            Problem::new(Code::TestsFailed, format!("{} failed", count(failed.len(), "test")))
        }
        Some(Stop::Status(status)) => {
            Problem::new(Code::TestsFailed, format!("the command exited with status {status}"))
        }
        None => {
            let (runner, status) = (rules.runner.name, run.session_status?);
            let message = format!("{runner} exited with status {status}, and the command with 0");
            Problem::new(Code::TestsFailed, message)
                .cure(format!("{runner}'s output says why it failed; mend that"))
        }
    };
    Some(problem.tests(failed))
}

fn report(rules: &Rules, run: &Run, gap: Gap) -> Problem {
    match gap {
        Gap::Unfinished => {
            let cause = run.report_error.as_ref().map_or(String::new(), |it| format!(": {it}"));
            let number = count(run.unfinished.len(), "selected test");
            Problem::new(Code::NoReport, format!("no outcome for {number}{cause}"))
                .tests(run.unfinished.clone())
                .cure(rules.runner.unfinished_cure)
        }
        Gap::NoReport(cause) => Problem::new(Code::NoReport, cause),
        // Skips that are all allowed still prove nothing.
        Gap::NoTests => Problem::new(Code::NoTests, "no test ran")
            .cure("check what the command selects, and why it skips"),
    }
}

fn capture(lost: u64, interrupted: u64, denied: u64) -> Option<Problem> {
    let message = if lost > 0 {
        format!("the kernel dropped {lost} mapping events, so the list of libraries is not whole")
    } else if interrupted > 0 {
        format!(
            "signals interrupted {interrupted} of the library loads that `seccomp` capture was holding"
        )
    } else if denied > 0 {
        format!(
            "a process made itself unreadable, so `seccomp` capture could not see {denied} of its loads"
        )
    } else {
        return None;
    };
    let cure = "run it again, or choose another source with `--capture`";
    Some(Problem::new(Code::CaptureDisturbed, message).cure(cure))
}
