//! Runs the plan once, twice on the same files, or K times afresh, and judges each run.

use std::fs;

use super::execute::{self, Executed};
use super::{Facts, Job, explain, planning, startup, trial};
use crate::checkout::Caches;
use crate::gpu::probe;
use crate::model::{Change, Code, GpuMode, Series};
use crate::record::{Problem, Record};
use crate::sandbox::{Prepared, Sandbox, Touched};
use crate::util::error::{Error, OrCannot, Result};
use crate::util::files::tree;
use crate::util::redact::Scope;
use crate::{report, verdict};

/// Each problem once, with the runs that had it.
#[derive(Default)]
struct Findings(Vec<(Problem, Vec<usize>)>);

impl Findings {
    fn add(&mut self, number: usize, problems: Vec<Problem>) {
        for problem in problems {
            match self.0.iter_mut().find(|(known, _)| *known == problem) {
                Some((_, numbers)) => numbers.push(number),
                None => self.0.push((problem, vec![number])),
            }
        }
    }

    fn into_problems(self, runs: usize) -> impl Iterator<Item = Problem> {
        self.0.into_iter().map(move |(problem, numbers)| {
            let list = numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
            let message = match numbers.len() {
                all if all == runs => problem.message,
                1 => format!("in run {list}, {}", problem.message),
                _ => format!("in runs {list}, {}", problem.message),
            };
            Problem { message, ..problem }
        })
    }
}

pub fn run(job: &Job, facts: &Facts, record: &mut Record) -> Result<()> {
    let mut findings = Findings::default();
    let result = run_each(job, facts, &mut findings, record);
    record.problems.extend(findings.into_problems(record.runs.len()));
    record.problems.extend(verdict::series::judge(job.request.series, &record.runs));
    if job.request.series == Series::Repeat {
        record.pass_rates = verdict::series::pass_rates(&record.runs);
    }
    result
}

fn run_each(job: &Job, facts: &Facts, findings: &mut Findings, record: &mut Record) -> Result<()> {
    let (series, times) = (job.request.series, job.request.times);
    let mut left_behind: Option<(Prepared, Vec<Touched>)> = None;
    for number in 1..=times {
        if times > 1 {
            report::say(&format!("sealrun: run {number} of {times}"));
        }
        let (prepared, earlier) = left_behind.take().unzip();
        let (sandbox, prepared) = open(job, facts, prepared, record)?;
        if number == 1 && record.gpu.mode == GpuMode::Real {
            // sealrun may not run on an image's C library, so it is asked beside such a sandbox.
            let beside =
                facts.suite.image.as_ref().map(|_| trial::beside(job, facts)).transpose()?;
            let printed =
                beside.as_ref().unwrap_or(&sandbox).ask(probe::arguments(facts.gpu.nodes()));
            let problem =
                |error: &Error| record.problems.push(Problem::from_error(Code::Gpu, error));
            record.gpu.cuda_devices = Some(probe::judge(printed).inspect_err(problem)?);
        }
        let evidence = crate::evidence::folder_of_run(&job.folder.evidence(), number);
        let executed = execute::execute(job, facts, sandbox, evidence, record);
        findings.add(number, facts.artifacts.repair_originals(job));
        let mut executed = executed?;
        // A second run on what a stopped one left would show nothing about the suite.
        let stops = executed.run.interrupted_by.is_some()
            || series == Series::Twice && executed.run.timed_out;
        let goes_on = series == Series::Twice && number < times && !stops;
        let touched = if goes_on {
            prepared
                .layers
                .changes()
                .inspect(|touched| left_behind = Some((prepared, touched.clone())))
        } else {
            keep_files(job, prepared)
        };
        let touched = touched.unwrap_or_else(|error| {
            let message = format!(
                "{error}; what the run wrote is still under {}",
                job.folder.scratch().display()
            );
            record.problems.push(Problem::new(Code::CollectionError, message));
            Vec::new()
        });
        let is_stuck = record.problems.iter().any(|problem| problem.code == Code::CollectionError);
        list_changes(job, &touched, &mut executed);
        if !executed.run.changes.is_empty() || is_stuck {
            // Without the mark, which a full disk may refuse, the run is only pruned sooner.
            let _ = job.folder.mark_as_writer();
        }

        let mut problems = judge(job, facts, &executed, record);
        let new: Vec<_> = touched
            .into_iter()
            .filter(|it| earlier.as_ref().is_none_or(|old| old.binary_search(it).is_err()))
            .collect();
        problems.extend(facts.artifacts.damage(job, &facts.plan, &new, &executed.artifact_changes));
        findings.add(number, problems);
        record.runs.push(executed.run);
        if stops || is_stuck {
            break;
        }
    }
    Ok(())
}

/// A sandbox on the folders that the last run left, or else a fresh one.
pub fn open(
    job: &Job,
    facts: &Facts,
    prepared: Option<Prepared>,
    record: &mut Record,
) -> Result<(Sandbox, Prepared)> {
    let own = planning::sandboxes(job);
    let stale = [planning::journals(job), planning::suite_files(job)];
    for folder in stale.iter().chain(prepared.is_none().then_some(&own)) {
        tree::remove(folder).and_then(|()| fs::create_dir(folder)).cannot_at("create", folder)?;
    }
    if let Some(prepared) = prepared {
        return Ok((Sandbox::resume(&prepared)?, prepared));
    }
    let Facts { plan, available, .. } = facts;
    let (sandbox, prepared) =
        Sandbox::create(plan, available, &own, job.request.options.workspace, &mut record.notices)?;
    let written = prepared.layers.written().filter(|_| !facts.is_patched);
    job.folder.note_written(written).cannot_at("write in", &job.folder.scratch())?;
    record.variables = sandbox.variables().map(crate::util::files::path::text).collect();
    record.isolation = sandbox.isolation(plan, available, &prepared);
    Ok((sandbox, prepared))
}

/// Keeps what this run wrote for `take`, in place of what an earlier one of the series did.
fn keep_files(job: &Job, prepared: Prepared) -> Result<Vec<Touched>> {
    let files = job.folder.files();
    tree::remove(&files).cannot_at("remove", &files)?;
    prepared.layers.collect(&files)
}

fn list_changes(job: &Job, touched: &[Touched], executed: &mut Executed) {
    let root = &job.context.checkout.root;
    let mut caches = Caches::new(root, touched.iter().map(|it| it.path.as_path()));
    let change = |it: &Touched| {
        let mut path = job.context.name(&root.join(&it.path));
        job.redactor.text(&mut path, Scope::Patterns);
        Change { path, kind: it.kind }
    };
    executed.run.changes = touched.iter().filter(|it| !caches.hold(&it.path)).map(change).collect();
    executed.run.cache_changes = touched.len() - executed.run.changes.len();
}

fn judge(job: &Job, facts: &Facts, executed: &Executed, record: &mut Record) -> Vec<Problem> {
    let mut problems = verdict::judge(record, &executed.run);
    let is_the_suites = |problem: &Problem| {
        !matches!(problem.code, Code::Interrupted | Code::CaptureDisturbed | Code::ModifiedPackage)
    };
    if record.hints.is_empty() && problems.iter().any(is_the_suites) {
        record.hints = explain::hints(job, facts, executed, record);
    }
    problems.extend(executed.problems.iter().cloned());
    // An image's start-up files are a part of what its digest pins.
    if job.is_verify() && facts.suite.image.is_none() {
        problems.extend(startup::audit_unforeseen(
            job,
            &facts.suite,
            &facts.plan,
            &executed.pythons,
        ));
    }
    problems
}
