//! Makes a run's plan, and shows it in place of running it.

use super::{Context, Job, Request, blank_record, facts, with_job};
use crate::model::Level;
use crate::model::plan::Plan;
use crate::report;
use crate::sandbox::Sandbox;
use crate::util::error::{Error, Result, status};
use crate::util::files::tree;

/// Returns the exit status.
pub fn preview(request: &Request, as_oci: bool) -> Result<u8> {
    with_job(request, &Context::here()?, None, |job| {
        let shown = show(job, as_oci);
        let _ = tree::remove(job.folder.path());
        shown
    })
}

fn show(job: &Job, as_oci: bool) -> Result<u8> {
    let mut record = blank_record(job);
    let facts = facts::gather(job, &mut record)?;
    job.redactor.record(&mut record);
    let Some(facts) = facts else {
        report::conclusion(&record);
        return Ok(status::REFUSED);
    };
    let variables = super::provenance::variables(job, &facts.plan.env);
    let env = variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let command = record.command.iter().map(Into::into).collect();
    let plan = Plan { env, command, ..facts.plan };
    if !as_oci {
        let withheld = job.caller.keys().filter(|name| !plan.env.contains_key(*name));
        report::plan(&plan, facts.available.level, &record, withheld);
    } else if facts.available.level == Level::Guarded {
        return Err(Error::host("at `guarded` there is no container, and so no OCI spec")
            .cure("leave out `--oci`"));
    } else {
        let scratch = job.folder.scratch().join("sandbox");
        report::json(&Sandbox::spec(
            &plan,
            &facts.available,
            &scratch,
            job.request.options.workspace,
        )?);
    }
    Ok(status::DONE)
}
