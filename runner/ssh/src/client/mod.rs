//! The client's side: starts a job or returns to one, and brings its results home.

mod connection;
mod driver;
mod expected;
mod fetching;
mod following;
mod installing;
mod pending;
mod sending;

use std::ffi::OsString;
use std::path::Path;
use std::time::SystemTime;

use self::driver::{JobDriver, JobToStart};
pub use self::expected::ExpectedRun;
pub use self::pending::ArrivedResults;
use self::pending::{JobStage, PendingJob, PendingJobs};
use self::sending::TreeToSend;
use crate::messages::JobDescription;
pub use crate::messages::JobEnding;
pub use crate::wire::RawText;
use common::{Error, Result, digest};
use project::Context;
use session::ProjectToSend;

pub struct JobRequest<'a> {
    pub host: &'a str,
    pub via: Option<String>,
    /// The arguments of each sealrun that is to be launched. They hold no variable's value.
    pub commands: Vec<Vec<OsString>>,
    /// The commit that `--base` names.
    pub base: Option<String>,
    pub project: ProjectToSend,
    /// When the work tree was read, by the clock of the disk that holds the runs.
    pub began: SystemTime,
    pub expected: ExpectedRun,
}

/// A job whose results are on this machine.
pub struct FinishedJob {
    pub host: String,
    pub results: ArrivedResults,
    pub expected: ExpectedRun,
}

/// Starts the job, unless the very same one is waiting to be returned to.
pub fn run(context: &Context, request: JobRequest) -> Result<FinishedJob> {
    let JobRequest { host, via, commands, base, project, began, expected } = request;
    let raw = |words: Vec<OsString>| words.into_iter().map(RawText).collect();
    let cwd = context.checkout.relative(&context.checkout.cwd).unwrap_or(Path::new(""));
    let description = JobDescription {
        commands: commands.into_iter().map(raw).collect(),
        leaves_evidence: expected.mode.is_some(),
        artifacts: expected.golden.keys().cloned().collect(),
        client_root: RawText::new(&context.checkout.root),
        cwd: RawText::new(cwd),
        via,
        streams: following::streams(expected.is_sharded),
    };
    let tree = TreeToSend::new(context, &project, base.as_deref())?;
    let variables =
        project.variables.into_iter().map(|(name, value)| (RawText(name), RawText(value)));
    let mut variables = Vec::from_iter(variables);
    let JobDescription { commands, cwd, via, .. } = &description;
    let whole = serde_json::json!((host, commands, cwd, via, &tree.description, &variables));
    let fingerprint = digest::sha256_bytes(whole.to_string().as_bytes());
    // As with `ssh -t`, a terminal comes with its name.
    if description.streams.terminal.is_some() {
        variables
            .extend(std::env::var_os("TERM").map(|name| (RawText::new("TERM"), RawText(name))));
    }

    let mut pending = PendingJobs::of(context)?;
    let is_same = |job: &PendingJob| {
        !job.has_a_client()
            && job.note.fingerprint.as_ref() == Some(&fingerprint)
            && !matches!(job.note.stage, JobStage::Home(_))
    };
    let job = match pending.jobs.iter().position(is_same) {
        Some(index) => {
            let mut job = pending.jobs.remove(index);
            report::say(&format!(
                "sealrun: returning to job {}, which this command started on {host}",
                job.id()
            ));
            job.note.expected = expected;
            job
        }
        None => pending.add(context, host, fingerprint, began, expected)?,
    };
    remind_of(&pending);
    drop(pending);
    drive(context, job, Some(JobToStart { tree, description, variables }), false)
}

fn drive(
    context: &Context,
    mut job: PendingJob,
    to_start: Option<JobToStart>,
    leaves_files: bool,
) -> Result<FinishedJob> {
    let (mut results, is_released) =
        JobDriver { context, job: &mut job, to_start, leaves_files }.run()?;
    let (host, expected) = (job.note.host.clone(), job.note.expected.clone());
    if is_released {
        job.forget()?;
    } else {
        let id = job.id();
        results.notices.push(format!(
            "all the results are here, and {host} still has its copy; `sealrun attach {id}` removes that"
        ));
    }
    Ok(FinishedJob { host, results, expected })
}

/// The job with this id, or else the only one that no client is attached to.
fn choose(context: &Context, id: Option<&str>) -> Result<PendingJob> {
    let mut jobs = PendingJobs::of(context)?.jobs;
    let rows = String::from_iter(jobs.iter().map(|job| format!("\n  {}", describe(job))));
    jobs.retain(|job| {
        id.map_or(!job.has_a_client(), |id| job.id().eq_ignore_ascii_case(id.trim()))
    });
    match (jobs.pop(), jobs.is_empty()) {
        (Some(job), _) if job.has_a_client() => {
            Err(Error::refused(format!("another sealrun is attached to job {}", job.id()))
                .cure("use that one, or end it with SIGHUP, which lets the job go on"))
        }
        (Some(job), true) => Ok(job),
        _ if rows.is_empty() => Err(Error::refused("this checkout has no job on another machine")
            .cure("`sealrun run --on HOST` starts one, and `sealrun show` shows the last run")),
        _ => Err(Error::refused(format!("this checkout has these jobs on other machines{rows}"))
            .cure("choose one with `sealrun attach JOB`")),
    }
}

pub fn attach(context: &Context, id: Option<&str>, leaves_files: bool) -> Result<FinishedJob> {
    let job = choose(context, id)?;
    report::say(&format!("sealrun: returning to job {}", describe(&job)));
    drive(context, job, None, leaves_files)
}

/// Removes this machine's note of a job. The host is not told, and keeps whatever it has.
pub fn forget(context: &Context, id: Option<&str>) -> Result<()> {
    let job = choose(context, id)?;
    let (described, address) = (describe(&job), job.note.address.clone());
    job.forget()?;
    report::say(&format!(
        "forgot job {described}; what it left there is in sealrun's folder checkouts/{}-{}",
        address.checkout_id, address.copy
    ));
    Ok(())
}

/// Says which jobs have results that are not here, for a command that would miss them.
pub fn remind(context: &Context) {
    // Notes that cannot be read are reported by the commands that need them.
    if PendingJobs::exist(context)
        && let Ok(pending) = PendingJobs::of(context)
    {
        remind_of(&pending);
    }
}

fn remind_of(pending: &PendingJobs) {
    for job in pending.jobs.iter().filter(|job| !job.has_a_client()) {
        if !matches!(job.note.stage, JobStage::Home(_)) {
            let (described, id) = (describe(job), job.id());
            report::say(&format!(
                "note: the results of job {described} are not here; `sealrun attach {id}` brings them"
            ));
        }
    }
}

fn describe(job: &PendingJob) -> String {
    let (note, expected) = (&job.note, &job.note.expected);
    let command = expected.mode.map_or("doctor".into(), |mode| mode.to_string());
    let attached = if job.has_a_client() { ", attached" } else { "" };
    format!(
        "{} ({command} on {}, commit {}, {}{attached})",
        job.id(),
        note.host,
        digest::short(&expected.commit),
        humantime::format_rfc3339_seconds(note.began)
    )
}
