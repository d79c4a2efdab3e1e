//! A pure function from expectations and facts to problems, and from those to the exit status.

pub mod series;

use crate::error::status;
use crate::pattern::any_wildcard;
use crate::record::{
    Capture, Code, Gpu, GpuMode, Library, Mode, Outcome, Problem, Record, Run, count,
};

pub struct Expectations<'a> {
    pub mode: Mode,
    pub skips: &'a [String],
    pub gpu: &'a Gpu,
}

pub fn judge(expected: &Expectations, run: &Run) -> Vec<Problem> {
    let mut problems = Vec::from_iter(ending(run));
    let went_well = problems.is_empty();
    if expected.mode == Mode::Verify {
        let skipped = skips(expected.skips, run);
        // Where unexpected skips are why nothing ran, they are the problem to mend.
        problems.extend(report(run).filter(|it| it.code != Code::NoTests || skipped.is_none()));
        problems.extend(skipped);
        problems.extend(capture(run));
        problems.extend(
            stub(expected.gpu, run).or_else(|| gpu(expected.gpu, run).filter(|_| went_well)),
        );
    }
    problems
}

fn ids(run: &Run, wanted: fn(Outcome) -> bool) -> impl Iterator<Item = String> {
    run.tests.iter().filter(move |test| wanted(test.outcome)).map(|test| test.id.clone())
}

/// At most one problem: a suite that was stopped did not also fail.
fn ending(run: &Run) -> Option<Problem> {
    let failed: Vec<_> = ids(run, Outcome::is_failure).collect();
    let problem = if run.timed_out {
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
    let is_explained = run.timed_out || run.interrupted_by.is_some() || run.start_error.is_some();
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

fn skips(allowed: &[String], run: &Run) -> Option<Problem> {
    // A module that skips as a whole has its path for an id, and `path::*` is meant to cover it.
    let is_allowed = |id: &String| {
        any_wildcard(allowed, id) || !id.contains("::") && any_wildcard(allowed, &format!("{id}::"))
    };
    let unexpected: Vec<_> = ids(run, Outcome::is_skip).filter(|id| !is_allowed(id)).collect();
    (!unexpected.is_empty()).then(|| {
        Problem::new(
            Code::UnexpectedSkip,
            format!("{} skipped or xfailed", count(unexpected.len(), "test")),
        )
        .tests(unexpected)
        .cure("make them run, or allow them with `expect.skips` in sealrun.toml")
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

fn gpu(gpu: &Gpu, run: &Run) -> Option<Problem> {
    // CUDA toolkits ship copies of libcuda that belong to no running driver.
    let is_drivers = |library: &Library| match &gpu.libcuda {
        Some(libcuda) => library.sha256.is_some() && library.sha256 == libcuda.sha256,
        None => false,
    };
    if gpu.mode != GpuMode::Real || run.libraries.iter().any(is_drivers) {
        return None;
    }
    let cure = match run.capture {
        Capture::Sample => {
            "`sample` capture may have missed a short load; use `--capture perf` or `seccomp`"
        }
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
        _ if record.complete => status::DONE,
        _ if has(Code::TestsFailed) || has(Code::Timeout) => status::SUITE_FAILED,
        _ => status::REFUSED,
    }
}
