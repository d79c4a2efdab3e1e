//! Runs the suite once, and collects the facts that last only as long as its sandbox.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use super::provenance::SandboxFiles;
use super::reports::Reports;
use super::{Facts, Job, bytecode, guarded, planning, startup};
use crate::model::plan::{MountKind, Plan};
use crate::model::{Capture, Code, Level, Run};
use crate::observe::{Observer, Target};
use crate::record::{Problem, Record};
use crate::runners::pytest::{self, ArtifactChange};
use crate::sandbox::Sandbox;
use crate::toolchains::python::Installation;
use crate::util::error::{OrCannot, Result};
use crate::util::files;
use crate::util::redact::{Scope, Stream};
use crate::util::text::count;
use crate::{evidence, gpu};

pub struct Executed {
    /// Without its changes, which can be read only once the sandbox is gone.
    pub run: Run,
    /// The folder of this run's log and report.
    pub evidence: PathBuf,
    /// The interpreters that ran pytest.
    pub pythons: Vec<PathBuf>,
    pub artifact_changes: Vec<ArtifactChange>,
    pub missed_the_network: bool,
    /// The files that pytest's processes imported.
    pub imported: BTreeSet<PathBuf>,
    /// Those that the run's own facts do not show.
    pub problems: Vec<Problem>,
}

/// Starts watching what the processes of `sandbox` will map.
pub fn observe(
    plan: &Plan,
    level: Level,
    sandbox: &Sandbox,
    asked: Option<Capture>,
) -> Result<Observer> {
    let layered = plan.mounts.iter().filter(|mount| matches!(mount.kind, MountKind::Layer(_)));
    let target = Target {
        pid: sandbox.init_pid(),
        has_own_proc: level == Level::Full,
        root: sandbox.root(),
        layers: layered.map(|mount| plan.place(&mount.target)).collect(),
        install_filter: &|program| sandbox.install_filter(program),
    };
    Observer::attach(&target, asked)
}

pub fn execute(
    job: &Job,
    facts: &Facts,
    sandbox: Sandbox,
    evidence: PathBuf,
    record: &mut Record,
) -> Result<Executed> {
    let log = fs::create_dir_all(&evidence)
        .and_then(|()| File::create(evidence.join(evidence::LOG)))
        .cannot_at("write in", &evidence)?;
    let log = Box::new(Stream::new(&job.redactor, Scope::Pieces, log));
    let plan = &facts.plan;
    let mut reports = Reports::expect(job, plan, &sandbox, &evidence);
    let mut observer = observe(plan, facts.available.level, &sandbox, job.request.options.capture)?;
    let capture = observer.capture;
    let ending = sandbox.run(plan.timeout, log, |launcher| observer.suite_started(launcher))?;
    let (mut libraries, disturbance) = observer.finish();

    let root = PathBuf::from(format!("/proc/self/fd/{}", sandbox.root().as_raw_fd()));
    // What broken code trains is no version to keep.
    if !facts.is_patched {
        facts.artifacts.save_rewritten(job, plan, &root, ending.status, record);
    }
    let (files_inside, mut problems) = (SandboxFiles { root: &root, facts }, Vec::new());
    let imports = pytest::imports(&planning::journals(job));
    let loaded = files_inside.loaded(job, &imports, &libraries, &mut problems);
    let mapped = libraries.iter().map(|library| Path::new(&library.path));
    let code = imports.files.iter().map(PathBuf::as_path).chain(mapped);
    problems.extend(
        plan.guarded_root.as_ref().and_then(|_| guarded::original_used(job, &facts.suite, code)),
    );
    for library in &mut libraries {
        let path = Path::new(&library.path);
        library.stub = files::open_in_root(sandbox.root(), path).is_ok_and(gpu::is_stub);
        library.path = files::path::text(plan.unplace(path));
    }
    libraries.sort();
    libraries.dedup();

    let (report, pythons) = reports.tests();
    if pythons.is_some() && report.error.is_none() && imports.interpreters.is_empty() {
        problems.push(Problem::new(Code::CollectionError, "pytest did not say what it loaded"));
    }
    let hits = sandbox.limit_hits();
    let mut run = Run {
        exit_code: ending.status,
        seconds: ending.elapsed.as_secs_f64(),
        timed_out: ending.timed_out,
        interrupted_by: ending.interrupted_by,
        killed_for_memory: hits.memory,
        forks_denied: hits.processes,
        start_error: ending.start_error,
        survivors: ending.survivors,
        capture,
        capture_lost: disturbance.lost,
        capture_interrupted: disturbance.interrupted,
        report_error: report.error,
        tests: report.tests,
        unfinished: report.unfinished,
        changes: Vec::new(),
        cache_changes: 0,
        libraries,
        properties: report.properties,
        coverage: reports.coverage(),
        loaded,
        divided: pytest::divided(&planning::journals(job)),
    };
    job.redactor.run(&mut run);
    if pythons.is_some() {
        reports.write_junit(&run);
    }
    let pythons = pythons.unwrap_or_default();
    if record.environment.is_none() {
        let used = installations(facts, &pythons, &run);
        record.environment = Some(files_inside.environment(job, &used, &mut problems));
    }
    let missed_the_network = sandbox.missed_the_network();
    let mut failures: Vec<_> = reports.not_kept.into_iter().map(|error| error.message).collect();
    drop(sandbox);

    let kept = evidence::keep_suite_files(&planning::suite_files(job), &evidence, &job.redactor);
    failures.extend(kept.cannot("keep the files in SEALRUN_OUT").err().map(|error| error.message));
    failures.extend(ending.log_error.map(|cause| format!("the output log is not whole: {cause}")));
    record.problems.extend(failures.into_iter().map(|it| Problem::new(Code::CollectionError, it)));
    record.notices.extend(notices(job, &run));
    record.notices.extend(bytecode::notices(facts, &imports.files));
    let artifact_changes = pytest::artifact_changes(&planning::journals(job));
    Ok(Executed {
        run,
        evidence,
        pythons,
        artifact_changes,
        missed_the_network,
        imported: imports.files,
        problems,
    })
}

/// Those of the interpreters that ran pytest, or else the one that the command most likely used.
fn installations(facts: &Facts, pythons: &[PathBuf], run: &Run) -> Vec<Installation> {
    let of = |python: &PathBuf| match &facts.suite.image {
        Some(image) => Installation::in_image(&image.root, python),
        None => Installation::of(&facts.plan.unplace(python)),
    };
    let mut used: Vec<_> = pythons.iter().filter_map(of).collect();
    used.sort_by(|a, b| a.prefix.cmp(&b.prefix));
    used.dedup_by(|a, b| a.prefix == b.prefix);
    if used.is_empty() && startup::may_have_run_python(run) {
        used.extend(facts.suite.python().cloned());
    }
    used
}

fn notices(job: &Job, run: &Run) -> Vec<String> {
    let mut notices = Vec::new();
    if !run.survivors.is_empty() {
        let mut names = run.survivors.clone();
        names.sort();
        names.dedup();
        notices.push(format!(
            "ended {} that outlived the command: {}",
            count(run.survivors.len(), "process"),
            names.join(", ")
        ));
    }
    let unread = run.libraries.iter().filter(|library| library.sha256.is_none()).count();
    if unread > 0 {
        notices.push(format!(
            "no SHA-256 for {} that went before it could be read; `--capture seccomp` reads each \
             in time",
            count(unread, "mapped file")
        ));
    }
    // `verify` makes problems of these.
    if !job.is_verify() && run.capture_lost + run.capture_interrupted > 0 {
        notices.push(format!(
            "library capture lost {} events and interrupted {} loads",
            run.capture_lost, run.capture_interrupted
        ));
    }
    notices
}
