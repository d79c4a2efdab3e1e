//! A pure function from expectations and facts to problems, and from those to the exit status.

mod expectations;
pub mod gate;
pub mod proof;
pub mod series;
pub mod shards;

use crate::model::{Capture, Code, Gpu, GpuMode, Limits, Mode, Outcome, Run};
use crate::record::{Problem, Record};
use crate::util::error::status;
use crate::util::text::count;

const SAMPLED: &str =
    "`sample` capture may have missed a short load; use `--capture perf` or `seccomp`";

/// The problems of `run`, which is or will be one of `record`'s.
pub fn judge(record: &Record, run: &Run) -> Vec<Problem> {
    let mut problems = Vec::from_iter(ending(record.isolation.limits, run));
    if record.mode == Mode::Run {
        return problems;
    }
    if record.mode == Mode::Prove {
        problems.extend(report(run));
        return problems;
    }
    // What the whole suite must show is judged when its shards are merged.
    let is_all = record.shard.is_none();
    let terms = record.terms.as_ref();
    let forbidden = terms.map_or(Vec::new(), |terms| expectations::forbidden(terms, run));
    // Where unexpected skips are why nothing ran, they are the problem to mend.
    let skipped = forbidden.iter().any(|problem| problem.code == Code::UnexpectedSkip);
    let went_well = problems.is_empty();
    problems.extend(report(run).filter(|it| it.code != Code::NoTests || is_all && !skipped));
    let is_whole = problems.is_empty();
    problems.extend(forbidden);
    if let Some(terms) = terms.filter(|_| is_all) {
        problems.extend(expectations::wrong_properties(terms, run));
        problems.extend(if is_whole { expectations::required(terms, run) } else { Vec::new() });
    }
    problems.extend(capture(run));
    problems.extend(
        stub(&record.gpu, run).or_else(|| gpu(&record.gpu, run).filter(|_| went_well && is_all)),
    );
    problems
}

/// Every problem that a finished record's facts show, whatever it says of itself.
pub fn derive(record: &Record) -> Vec<Problem> {
    let mut problems: Vec<_> = record.runs.iter().flat_map(|run| judge(record, run)).collect();
    problems.extend(series::judge(record.series, &record.runs));
    problems.extend(shards::coverage(&record.merged));
    if record.mode != Mode::Verify {
        return problems;
    }
    let needed = record.terms.as_ref().map_or(record.gpu.mode, |terms| terms.gpu);
    let has_gpu =
        record.gpu.mode == needed && (needed == GpuMode::None || !record.gpu.devices.is_empty());
    let faults = [
        (record.commit.is_none(), Code::Untracked, "there is no commit"),
        (!record.checkout.untracked.is_empty(), Code::Untracked, "there were untracked files"),
        (!record.checkout.edited.is_empty(), Code::Dirty, "the work tree was not the commit"),
        (
            record.golden.iter().any(|it| it.rewritten.is_some()),
            Code::GoldenDamaged,
            "a golden artifact was rewritten",
        ),
        (!has_gpu, Code::Gpu, "the GPU is not the one that the profile needs"),
        (record.runs.is_empty(), Code::NoTests, "nothing ran"),
    ];
    let found = faults.into_iter().filter(|(is_so, ..)| *is_so);
    problems.extend(found.map(|(_, code, message)| Problem::new(code, message)));
    problems
}

/// Why the facts do not bear out the verdict that `record` gives, if they do not.
pub fn contradiction(record: &Record) -> Option<String> {
    if !record.complete {
        return None;
    }
    let derived = derive(record);
    match derived.first().or(record.problems.first()) {
        Some(Problem { code, message, .. }) => Some(format!("{message} ({code})")),
        None => (record.mode != Mode::Verify).then(|| "it was not made by `verify`".into()),
    }
}

fn ids(run: &Run, wanted: fn(Outcome) -> bool) -> impl Iterator<Item = String> {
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

fn report(run: &Run) -> Option<Problem> {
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
        return Some(
            problem
                .tests(run.unfinished.clone())
                .cure("look for `os._exit`, `pytest.exit` or a crash in the first of them"),
        );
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

fn stub(gpu: &Gpu, run: &Run) -> Option<Problem> {
    let stubs: Vec<_> = run.libraries.iter().filter(|it| it.stub).map(|it| &it.path).collect();
    (gpu.mode == GpuMode::Real && !stubs.is_empty()).then(|| {
        Problem::new(
            Code::Gpu,
            "this profile needs a real GPU, and the suite loaded sealrun's stub",
        )
        .paths(stubs)
        .cure("remove that copy of the stub, or use `--profile stub-gpu`")
    })
}

/// CUDA toolkits ship copies of libcuda that belong to no running driver.
fn loaded_cuda(gpu: &Gpu, run: &Run) -> bool {
    let drivers = gpu.libcuda.as_ref().and_then(|libcuda| libcuda.sha256.as_ref());
    drivers.is_some() && run.libraries.iter().any(|library| library.sha256.as_ref() == drivers)
}

fn gpu(gpu: &Gpu, run: &Run) -> Option<Problem> {
    if gpu.mode != GpuMode::Real || loaded_cuda(gpu, run) {
        return None;
    }
    let cure = match run.capture {
        Capture::Sample => SAMPLED,
        _ => "check that the tests choose the GPU under this profile",
    };
    Some(
        Problem::new(Code::Gpu, "the suite never loaded the driver's libcuda, so it used no GPU")
            .cure(cure),
    )
}

pub fn exit_status(record: &Record) -> u8 {
    let has = |code| record.problems.iter().any(|problem| problem.code == code);
    // Of several runs, the one that was cut short speaks, or else the first that failed.
    let stopped = record.runs.last().filter(|run| run.interrupted_by.is_some());
    let failed = record.runs.iter().find(|run| run.exit_code != 0 || run.timed_out);
    match (record.mode, stopped.or(failed).or(record.runs.last())) {
        (Mode::Run, Some(run)) if run.timed_out => status::TIMEOUT,
        (Mode::Run, Some(run)) => match run.interrupted_by {
            // A run that was cut short is no success, and our own SIGKILL is not the command's
            // status.
            Some(signal)
                if run.exit_code == 0 || run.exit_code == status::of_signal(libc::SIGKILL) =>
            {
                status::of_signal(signal)
            }
            _ => run.exit_code,
        },
        (Mode::Prove, _) if record.problems.is_empty() => status::DONE,
        _ if record.complete => status::DONE,
        _ if has(Code::Patch) => status::USAGE,
        _ if [Code::TestsFailed, Code::Timeout, Code::OutOfMemory, Code::ProcessLimit]
            .into_iter()
            .any(has) =>
        {
            status::SUITE_FAILED
        }
        _ => status::REFUSED,
    }
}
