//! The straight line of a run: gather facts, make a plan, run it, judge the facts.

mod artifacts;
mod bytecode;
mod context;
pub mod diagnosis;
mod execute;
mod explain;
mod facts;
mod guarded;
mod planning;
mod preview;
mod provenance;
mod proving;
mod reports;
mod request;
mod series;
mod shared_paths;
mod startup;
mod terms;
mod trial;
mod work_tree;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use self::facts::Facts;
use crate::evidence::{self, OutFolder, RunFolder};
use crate::model::config::{self, Settings};
use crate::model::plan::Variables;
use crate::model::{self, Code, Engine, Mode};
use crate::record::{Problem, Record};
use crate::util::error::{Error, Result};
use crate::util::files::{path, tree};
use crate::util::redact::Redactor;
use crate::{report, verdict};

pub use context::Context;
pub use preview::preview;
pub use proving::Trials;
pub use request::{Options, Request};

/// What every stage of one run may read.
struct Job<'a> {
    request: &'a Request,
    context: &'a Context,
    settings: &'a Settings,
    /// The list that `expect.tests` names.
    tests_file: Option<PathBuf>,
    redactor: Arc<Redactor>,
    caller: Variables,
    command: Vec<OsString>,
    cwd: PathBuf,
    folder: &'a RunFolder,
    out: Option<&'a OutFolder>,
}

impl Job<'_> {
    fn is_verify(&self) -> bool {
        self.request.mode == Mode::Verify
    }

    fn engine(&self) -> Engine {
        let usual = if self.settings.limits.are_set() { Engine::Youki } else { Engine::Native };
        self.request.options.engine.unwrap_or(usual)
    }

    /// Paths as the record has them: relative to the checkout's root where they lie inside it.
    fn names<'p>(&self, paths: impl IntoIterator<Item = &'p PathBuf>) -> Vec<String> {
        paths.into_iter().map(|path| self.context.name(path)).collect()
    }
}

/// Returns the exit status.
pub fn run(request: &Request) -> Result<u8> {
    let context = Context::here()?;
    let out =
        request.options.out.as_deref().map(|folder| claim_out(folder, &context)).transpose()?;
    with_job(request, &context, out.as_ref(), |job| {
        let (memo, mut record) = (facts::memo(job), blank_record(job));
        let was_assumed = memo.exists();
        let mut stopped = carry_out(job, &mut record).err();
        // The host may have changed since it gave `full`, so this time the levels are tried.
        let never_started = record.isolation.level.is_none() && record.problems.is_empty();
        if was_assumed
            && never_started
            && stopped.as_ref().is_some_and(|it| it.kind == crate::util::error::Kind::Host)
        {
            let _ = (tree::remove(&memo), tree::remove(&job.folder.scratch()));
            record = blank_record(job);
            stopped = carry_out(job, &mut record).err();
        }
        conclude(job, record, stopped)
    })
}

/// Reads the configuration, and makes the run's folder.
fn with_job<T>(
    request: &Request,
    context: &Context,
    out: Option<&OutFolder>,
    work: impl FnOnce(&Job) -> Result<T>,
) -> Result<T> {
    let mut settings = config::load(context.config.as_deref(), &request.options.profile)?;
    // `run` is how the list comes to be.
    let tests_file =
        if request.mode == Mode::Verify { settings.read_tests(&context.project)? } else { None };
    let caller = std::env::vars_os().collect();
    let redactor = Arc::new(terms::redactor(request, &settings, &caller)?);
    let (command, cwd) = match &settings.command {
        _ if !request.options.command.is_empty() => {
            (request.options.command.clone(), context.checkout.cwd.clone())
        }
        Some(command) => (command.iter().map(OsString::from).collect(), context.project.clone()),
        None if !request.will_run => (vec!["COMMAND".into()], context.checkout.cwd.clone()),
        None => {
            return Err(Error::usage("there is no command to run").cure(format!(
                "name one, as in `sealrun {} -- pytest`, or set `command` in sealrun.toml",
                request.mode
            )));
        }
    };
    let folder = &context.runs().begin(&context.checkout.root)?;
    let settings = &settings;
    work(&Job {
        request,
        context,
        settings,
        tests_file,
        redactor,
        caller,
        command,
        cwd,
        folder,
        out,
    })
}

/// Keeps the evidence, prints the summary, and returns the exit status.
fn conclude(job: &Job, mut record: Record, stopped: Option<Error>) -> Result<u8> {
    let Job { context, folder, out, .. } = job;
    let mut seen = std::collections::BTreeSet::new();
    record.notices.retain(|notice| seen.insert(notice.clone()));
    if let Some(error) = stopped
        .as_ref()
        .filter(|error| record.problems.iter().all(|it| it.message != error.message))
    {
        record.problems.push(Problem::from_error(Code::CollectionError, error));
    }
    record.complete = job.is_verify() && record.problems.is_empty() && !record.runs.is_empty();
    job.redactor.record(&mut record);
    let kept = keep_evidence(job, &record);
    let runs = context.runs();
    record.notices.extend([runs.prune(), runs.sweep_others()].concat());
    // What stopped the run matters more than a record of it that could not be written either.
    stopped.map_or(kept, Err)?;
    let evidence = out.as_ref().map_or_else(|| folder.evidence(), |out| out.path.clone());
    report::summary(&record, &evidence, Some(&|changed| context.as_typed_from_here(changed)));
    Ok(verdict::exit_status(&record))
}

fn carry_out(job: &Job, record: &mut Record) -> Result<()> {
    let Some(mut facts) = facts::gather(job, record)? else { return Ok(()) };
    if job.request.mode == Mode::Prove {
        proving::run(job, &mut facts, record)?;
    } else {
        series::run(job, &facts, record)?;
    }
    if record.runs.iter().any(startup::may_have_run_python) {
        record.notices.extend(facts.python_notices);
    }
    if job.is_verify() {
        record.problems.extend(facts.tree.changed_meanwhile(job));
    } else if facts.plan.guarded_root.is_some() {
        record.notices.extend(facts.tree.changed_meanwhile(job).map(guarded::describe_changes));
    }
    Ok(())
}

fn claim_out(folder: &std::path::Path, context: &Context) -> Result<OutFolder> {
    let real = path::resolve(folder).real;
    // A manifest that cannot be read is reported a moment later.
    let artifacts =
        context.store().and_then(|store| context.project().artifacts(&store)).unwrap_or_default();
    let reserved = artifacts
        .iter()
        .map(|artifact| artifact.location.clone())
        .chain(context.locations.all().map(PathBuf::from));
    match reserved
        .chain([context.checkout.root.join(".git")])
        .find(|reserved| real.starts_with(reserved))
    {
        Some(reserved) => {
            Err(Error::usage(format!("`--out` must not lie in {}", reserved.display()))
                .cure("name another folder"))
        }
        None => OutFolder::claim(folder),
    }
}

fn blank_record(job: &Job) -> Record {
    Record {
        schema: crate::record::SCHEMA,
        sealrun: env!("CARGO_PKG_VERSION").into(),
        id: job.folder.id().to_owned(),
        mode: job.request.mode,
        complete: false,
        started: humantime::format_rfc3339_seconds(job.folder.started()).to_string(),
        commit: None,
        profile: job.request.options.profile.clone(),
        command: job.command.iter().map(path::text).collect(),
        cwd: job.context.name(&job.cwd),
        terms: Some(terms::of(job)),
        environment: None,
        problems: Vec::new(),
        notices: Vec::new(),
        hints: Vec::new(),
        isolation: model::Isolation::default(),
        image: None,
        gpu: model::Gpu::default(),
        checkout: model::CheckoutState {
            root: path::text(&job.context.checkout.root),
            ..Default::default()
        },
        golden: Vec::new(),
        variables: Vec::new(),
        injected: Vec::new(),
        series: job.request.series,
        runs: Vec::new(),
        pass_rates: Vec::new(),
        shard: job.request.shard,
        merged: Vec::new(),
        proofs: Vec::new(),
    }
}

fn keep_evidence(job: &Job, record: &Record) -> Result<()> {
    // Clearing up first makes room on a disk that the suite filled. What is left goes with the
    // run, when that is pruned. If the run's files could not be collected, they are still in there.
    if record.problems.iter().all(|problem| problem.code != Code::CollectionError)
        || record.isolation.level.is_none()
    {
        // That far down lie the layers and the private folders.
        let _ = tree::remove_in_parallel(&job.folder.scratch(), 3);
    }
    if !record.proofs.is_empty() {
        proving::keep_table(job, record)?;
    }
    evidence::seal(&job.folder.evidence(), record)?;
    if record.complete {
        // Without the mark, which a full disk may refuse, the run is only pruned sooner.
        let _ = job.folder.mark_as_complete(record);
    }
    job.out.map_or(Ok(()), |out| out.fill(&job.folder.evidence()))
}
