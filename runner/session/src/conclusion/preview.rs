//! The uses of a request that leave no run behind: its plan, its diagnosis, and experiments on it.

use crate::attempt::{Session, provenance};
use crate::preflight;
use crate::request::{Invocation, Request};
use crate::setup::SetupOutcome;
use common::{Error, Result, status};
use files::tree;
use model::diagnosis::{Diagnosis, Secret, Subject};
use model::facts::{Facts, Failure, Preflight, Stage};
use model::plan::{Abilities, Plan};
use sandbox::Sandbox;
use verdict::record::Record;

/// Returns the exit status.
pub fn preview(request: Request, as_oci: bool) -> Result<u8> {
    let invocation = &Invocation::dry(request)?;
    let shown = show(invocation, as_oci);
    // Nothing ran, so there is no run to keep. What cannot be removed now is pruned later.
    let _ = tree::remove(invocation.folder.path());
    shown
}

fn show(invocation: &Invocation, as_oci: bool) -> Result<u8> {
    let mut facts = Facts::default();
    let session =
        Session::prepare(invocation, None, &mut facts).map_err(|failure| failure.error)?;
    let verdict = verdict::judge(&invocation.rules(), &facts);
    let record =
        Record::assemble(invocation.heading(), facts, verdict, Vec::new(), &invocation.redactor);
    let Some(session) = session else {
        report::conclusion(&record);
        return Ok(status::REFUSED);
    };

    let slot = session.slots.take(&session.inputs);
    let variables = provenance::variables(invocation, &slot.plan.env);
    let env = variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let plan = Plan { env, command: record.command.iter().map(Into::into).collect(), ..slot.plan };
    if !as_oci {
        let withheld = invocation.caller.keys().filter(|name| !plan.env.contains_key(*name));
        report::plan(&plan, session.inputs.available.level, &record, withheld);
    } else if !plan.abilities.can_hide {
        return Err(Error::host("this host allows no container, and so no OCI spec")
            .cure("leave out `--oci`"));
    } else {
        let (scratch, workspace) =
            (slot.folder.join("sandbox"), invocation.request.options.workspace);
        report::json(&Sandbox::spec(&plan, &session.inputs.available, &scratch, workspace)?);
    }
    Ok(status::DONE)
}

/// Prepares a session for `work`, and keeps nothing of it.
pub fn without_evidence<T>(
    request: Request,
    work: impl FnOnce(&Session) -> Result<T>,
) -> Result<T> {
    let invocation = &Invocation::new(request)?;
    let mut facts = Facts::default();
    let result = match Session::prepare(invocation, None, &mut facts) {
        Ok(Some(session)) if !matches!(session.setup, Some(SetupOutcome::Failed(_))) => {
            work(&session)
        }
        Ok(_) => {
            let problems = verdict::judge(&invocation.rules(), &facts).problems;
            let (message, cure) =
                problems.into_iter().map(|it| (it.message, it.cure)).next().unzip();
            Err(Error::refused(message.unwrap_or_default()).with_cure(cure.flatten()))
        }
        Err(failure) => Err(failure.error),
    };
    // What cannot be removed now is pruned later.
    let _ = tree::remove(invocation.folder.path());
    result
}

/// Adds the verdict of the preflight of `request` to `diagnosis`.
pub fn diagnose(request: Request, abilities: Abilities, diagnosis: &mut Diagnosis) {
    let invocation = &match Invocation::dry(request) {
        Ok(invocation) => invocation,
        Err(error) => return diagnosis.lacks(Subject::Checkout, &error, Some(error.kind.status())),
    };
    let mut facts = Preflight::default();
    let inspected =
        preflight::inspect(invocation, abilities, &mut facts).and_then(|(_, tree, artifacts)| {
            artifacts.diagnose(invocation, &mut facts, diagnosis);
            Ok(tree.require_visible_cwd(invocation)?)
        });
    let _ = tree::remove(invocation.folder.path());
    match inspected {
        Ok(()) => {}
        Err(Failure { stage: Stage::FindingImage, error }) => {
            diagnosis.lacks(Subject::Image, &error, Some(status::REFUSED))
        }
        Err(Failure { error, .. }) => {
            diagnosis.lacks(Subject::Checkout, &error, Some(error.kind.status()))
        }
    }
    verdict::diagnose(&invocation.rules(), &facts, diagnosis);
    for name in &invocation.settings.secrets {
        diagnosis
            .secrets
            .push(Secret { name: name.clone(), is_set: !facts.missing_secrets.contains(name) });
    }
}
