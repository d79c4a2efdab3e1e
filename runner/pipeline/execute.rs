//! Runs the plan, and collects the facts of that run.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use super::Job;
use super::denial::Tree;
use super::planning::{self, Suite};
use crate::checkout::Caches;
use crate::error::{Context, Result};
use crate::evidence;
use crate::files::{self, path};
use crate::libraries::{Observer, Target};
use crate::plan::{MountKind, Plan};
use crate::record::{
    Change, Code, Engine, GpuMode, Isolation, Level, Problem, Record, Run, Workspace, count,
};
use crate::report::hints::{self, Withheld};
use crate::sandbox::{Sandbox, Touched};
use crate::suite::{Report, junit, pytest};

/// How much of the end of the output is searched for hints.
const HINT_WINDOW: u64 = 1 << 20;

pub struct Executed {
    pub run: Run,
    /// Every change, those to caches included.
    pub touched: Vec<Touched>,
    /// The interpreters that ran pytest.
    pub pythons: Vec<PathBuf>,
    missed_the_network: bool,
}

pub fn execute(job: &Job, plan: &Plan, record: &mut Record) -> Result<Executed> {
    let evidence = job.folder.evidence();
    for folder in [planning::journals(job), evidence.join(evidence::SUITE_FILES)] {
        fs::create_dir(&folder).cannot_at("create", &folder)?;
    }
    let log = File::create(evidence.join(evidence::LOG)).cannot_at("write in", &evidence)?;
    let (sandbox, layers) =
        Sandbox::create(plan, &job.folder.scratch(), job.request.workspace, &mut record.notices)?;
    record.variables = plan.env.keys().map(path::text).collect();
    record.injected.push(pytest::DESCRIPTION.into());
    record.isolation = Isolation {
        level: Some(Level::Full),
        engine: Some(Engine::Native),
        workspace: Some(layers.workspace()),
        network: Some(plan.network),
    };

    let layered = plan.mounts.iter().filter(|mount| matches!(mount.kind, MountKind::Layer(_)));
    let target = Target {
        pid: sandbox.init_pid(),
        root: sandbox.root(),
        layers: layered.map(|mount| mount.target.clone()).collect(),
        install_filter: &|program| sandbox.install_filter(program),
    };
    let mut observer = Observer::attach(&target, job.request.capture)?;
    let capture = observer.capture;
    let ending = sandbox.run(plan, log, || observer.suite_started())?;
    let (libraries, disturbance) = observer.finish();
    let missed_the_network = sandbox.missed_the_network();
    let mut failures = Vec::from_iter(
        ending.log_error.map(|cause| format!("the output log is not whole: {cause}")),
    );
    let (report, pythons) = read_report(job, &sandbox, &mut failures);
    drop(sandbox);

    let touched = layers.collect(&job.folder.files()).unwrap_or_else(|error| {
        failures.push(format!(
            "{error}; what the run wrote is still under {}",
            job.folder.scratch().display()
        ));
        Vec::new()
    });
    let files = job.folder.files();
    let mut caches = Caches::new([&job.context.checkout.root, &files]);
    let change = |touched: &Touched| Change {
        path: job.context.name(&job.context.checkout.root.join(&touched.path)),
        kind: touched.kind,
    };
    let changes: Vec<_> =
        touched.iter().filter(|touched| !caches.hold(&touched.path)).map(change).collect();
    if !changes.is_empty() || !failures.is_empty() {
        failures.extend(job.folder.mark_as_writer().err().map(|error| error.message));
    }
    record
        .problems
        .extend(failures.into_iter().map(|failure| Problem::new(Code::CollectionError, failure)));

    let run = Run {
        exit_code: ending.status,
        seconds: ending.elapsed.as_secs_f64(),
        timed_out: ending.timed_out,
        interrupted_by: ending.interrupted_by,
        start_error: ending.start_error,
        survivors: ending.survivors,
        capture,
        capture_lost: disturbance.lost,
        capture_interrupted: disturbance.interrupted,
        report_error: report.error,
        tests: report.tests,
        unfinished: report.unfinished,
        cache_changes: touched.len() - changes.len(),
        changes,
        libraries,
    };
    record.notices.extend(notices(job, &run));
    Ok(Executed { run, touched, pythons, missed_the_network })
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
        notices.push(format!("no SHA-256 for {} that went before it could be read; `--capture seccomp` reads each in time", count(unread, "mapped file")));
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

/// Joins pytest's sessions with the report that `junit` names, and keeps the result as evidence.
fn read_report(job: &Job, sandbox: &Sandbox, failures: &mut Vec<String>) -> (Report, Vec<PathBuf>) {
    let kept = job.folder.evidence().join(evidence::JUNIT);
    let mut keep = |written: io::Result<()>| {
        failures.extend(written.cannot_at("write", &kept).err().map(|error| error.message))
    };
    let sessions = pytest::read(&planning::journals(job));
    let from_pytest = |junit: &PathBuf| {
        sessions.iter().flat_map(|it| &it.junits).any(|own| path::locate(own) == *junit)
    };
    let other = planning::junit_path(job).filter(|junit| !from_pytest(junit)).map(|junit| {
        let name = job.context.name(&junit);
        match files::open_in_root(sandbox.root(), &junit) {
            Ok(mut file) => {
                keep(
                    File::create(&kept)
                        .and_then(|mut copy| io::copy(&mut file, &mut copy))
                        .and_then(|_| file.rewind()),
                );
                junit::read(BufReader::new(file), &name)
            }
            Err(_) => Report::missing(format!("the command wrote no test report at {name}")),
        }
    });
    let Some(pytest::Sessions { mut report, pythons, .. }) = sessions else {
        let none = "there is no test report: pytest did not run, or ran with plugin autoloading off, and `junit` in sealrun.toml names no other runner's";
        return (other.unwrap_or_else(|| Report::missing(none)), Vec::new());
    };
    report.merge(other.unwrap_or_default());
    keep(fs::write(&kept, junit::write(&report)));
    (report, pythons)
}

pub fn hints(
    job: &Job,
    plan: &Plan,
    suite: &Suite,
    tree: &Tree,
    executed: &Executed,
    record: &Record,
) -> Vec<String> {
    let run = &executed.run;
    let mut output = tail(&job.folder.evidence().join(evidence::LOG)).unwrap_or_default();
    // Output may be cut or quiet; the report has each failure's gist and each skip's reason.
    for test in &run.tests {
        let is_allowed =
            test.outcome.is_skip() && crate::pattern::any_wildcard(&job.settings.skips, &test.id);
        output.extend(
            test.message
                .iter()
                .filter(|_| !is_allowed)
                .map(|message| format!("\n{}: {message}", test.outcome)),
        );
    }
    output.extend(run.start_error.iter().map(|cause| format!("\n{cause}")));
    let python_folders =
        if job.is_verify() { suite.outside_code(&job.context.checkout.root) } else { Vec::new() };
    hints::find(
        &output,
        &Withheld {
            plan,
            project: &job.context.project,
            home: &suite.identity.home,
            hidden: &tree.hidden,
            concealed: &suite.concealed,
            variables: job
                .caller
                .keys()
                .filter(|name| !plan.env.contains_key(*name))
                .map(path::text)
                .collect(),
            python_folders: &python_folders,
            has_gpu: record.gpu.mode != GpuMode::None,
            uses_overlay: record.isolation.workspace == Some(Workspace::Overlay),
            missed_the_network: executed.missed_the_network,
        },
    )
}

fn tail(log: &Path) -> io::Result<String> {
    let mut file = File::open(log)?;
    file.seek(io::SeekFrom::Start(file.metadata()?.len().saturating_sub(HINT_WINDOW)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(anstream::adapter::strip_str(&String::from_utf8_lossy(&bytes)).to_string())
}
