//! Makes a run's plan, and shows it in place of running it.

use super::{Invocation, Session, provenance};
use common::{Error, Result, status};
use files::tree;
use model::facts::Facts;
use model::plan::Plan;
use sandbox::Sandbox;
use verdict::record::Record;

/// Returns the exit status.
pub fn preview(invocation: &Invocation, as_oci: bool) -> Result<u8> {
    let shown = show(invocation, as_oci);
    // Nothing ran, so there is no run to keep. What cannot be removed now is pruned later.
    let _ = tree::remove(invocation.folder.path());
    shown
}

fn show(invocation: &Invocation, as_oci: bool) -> Result<u8> {
    let (preflight, session) = Session::prepare(invocation, None);
    let session = session.map_err(|failure| failure.error)?;
    let facts = Facts { preflight, ..Facts::default() };
    let verdict = verdict::judge(&invocation.rules(), &facts);
    let record =
        Record::assemble(invocation.heading(), facts, verdict, Vec::new(), &invocation.redactor);
    let Some(session) = session else {
        report::conclusion(&record);
        return Ok(status::REFUSED);
    };

    let slot = session.take_slot();
    let variables = provenance::variables(invocation, &slot.plan.env);
    let env = variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let plan = Plan { env, command: record.command.iter().map(Into::into).collect(), ..slot.plan };
    if !as_oci {
        let withheld = invocation.caller.keys().filter(|name| !plan.env.contains_key(*name));
        report::plan(&plan, session.available.level, &record, withheld);
    } else if plan.guarded_root.is_some() {
        return Err(Error::host("at `guarded` there is no container, and so no OCI spec")
            .cure("leave out `--oci`"));
    } else {
        let (scratch, workspace) =
            (slot.folder.join("sandbox"), invocation.request.options.workspace);
        report::json(&Sandbox::spec(&plan, &session.available, &scratch, workspace)?);
    }
    Ok(status::DONE)
}
