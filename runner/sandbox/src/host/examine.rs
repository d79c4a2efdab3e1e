//! Tries all that a run would need of this host, for `sealrun doctor`.

use std::path::Path;

use super::{Probe, observe, try_cuda};
use crate::Needs;
use crate::backend::AvailableIsolation;
use crate::gpu::{self, GpuRequest, Passthrough};
use common::{Error, Result, status};
use model::config::{GpuRequirement, Settings};
use model::diagnosis::{Diagnosis, Subject};
use model::plan::{Abilities, Plan, Variables};
use model::{Capture, Engine, GpuMode, Workspace};

const USE_OVERLAY: &str = "a copy only costs time; an overlay needs SEALRUN_HOME on a local disk \
                           or volume and, without root, a checkout that is all yours with no \
                           mount in it";

/// `scratch` is an empty folder. `checkout` is tried as an overlay, and is never copied.
pub fn examine(
    settings: &Settings,
    caller: &Variables,
    scratch: &Path,
    checkout: Option<&Path>,
    diagnosis: &mut Diagnosis,
) -> Result<Abilities> {
    let available = AvailableIsolation::find(scratch, settings.network)?;
    let abilities = available.abilities();
    let (least, engine) = (settings.isolation, settings.usual_engine());
    let needs = Needs { settings, least, engine, has_image: settings.image.is_some() };
    let shortfalls = available.shortfalls(&needs);
    for (subject, error) in &shortfalls {
        diagnosis.lacks(*subject, error, Some(status::HOST));
    }
    if let Some(obstacle) = &available.obstacle
        && available.level <= least
    {
        diagnosis.lacks(Subject::Isolation, obstacle, None);
    }

    let gpu = find_gpu(settings, caller, scratch, abilities).unwrap_or_else(|error| {
        lacks_gpu(settings, &error, diagnosis);
        Passthrough::default()
    });
    diagnosis.gpu = gpu.facts.clone();

    let probe = Probe { scratch, network: settings.network, available: &available, gpu: &gpu };
    let empty = probe.empty_checkout()?;
    let start = |checkout: &Path, workspace| {
        let plan = probe.plan(checkout);
        probe.start(&plan, workspace).map(|(sandbox, prepared)| (plan, sandbox, prepared))
    };
    let (plan, sandbox, prepared) =
        start(checkout.unwrap_or(&empty), Workspace::Overlay).or_else(|error| {
            let cure = if abilities.can_hide { Some(USE_OVERLAY.to_owned()) } else { None };
            diagnosis.lacks(Subject::Workspace, &error.with_cure(cure), None);
            start(&empty, Workspace::Copy)
        })?;
    diagnosis.isolation = sandbox.isolation(&plan, &available, &prepared);
    if settings.gpu.mode == GpuMode::Real {
        diagnosis.isolation.unprotected.extend_from_slice(&gpu.unprotected);
    }

    if settings.limits.are_set()
        && shortfalls.iter().all(|(subject, _)| *subject != Subject::Limits)
    {
        let plan = Plan { engine: Engine::Youki, limits: settings.limits, ..probe.plan(&empty) };
        match probe.start(&plan, Workspace::Copy) {
            Ok(_) => {
                diagnosis.isolation.engine = Some(plan.engine);
                diagnosis.isolation.limits = plan.limits;
            }
            Err(error) => diagnosis.lacks(Subject::Limits, &error, Some(status::HOST)),
        }
    }
    let mut observer = observe(&plan, &sandbox, &gpu, None)?;
    if gpu.facts.mode == GpuMode::Real {
        match try_cuda(&sandbox, &mut observer, &gpu, true) {
            Ok(trial) => {
                if settings.gpu.mode == GpuMode::Real
                    && let Some(error) =
                        verdict::gpu::obstacle(&gpu.facts, &trial.probe, &settings.expect)
                {
                    diagnosis.lacks(Subject::Gpu, &error, Some(status::REFUSED));
                }
                diagnosis.gpu.cuda_devices = Some(trial.devices);
                diagnosis.gpu.probe = Some(trial.probe);
            }
            Err(error) => lacks_gpu(settings, &error, diagnosis),
        }
    }
    diagnosis.capture = Some(observer.capture);
    if let Some(obstacle) = observer.obstacle.take() {
        let loss = match observer.capture {
            Capture::Sample => "`sample` misses short-lived loads",
            _ => "under `seccomp` a signal can interrupt a load",
        };
        let message = format!("{obstacle}; {loss}");
        diagnosis.lacks(Subject::Capture, &obstacle.reworded(message), None);
    }
    Ok(abilities)
}

/// Under a profile that needs no GPU, a real one is still worth reporting.
fn find_gpu(
    settings: &Settings,
    caller: &Variables,
    scratch: &Path,
    abilities: Abilities,
) -> Result<Passthrough> {
    let any = GpuRequirement { mode: GpuMode::Real, model: None };
    gpu::discover(&GpuRequest {
        need: if settings.gpu.mode == GpuMode::None { &any } else { &settings.gpu },
        settings,
        caller,
        env: &settings.env_set.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        scratch,
        can_hide_nodes: abilities.can_hide,
    })
}

fn lacks_gpu(settings: &Settings, error: &Error, diagnosis: &mut Diagnosis) {
    let cause = Error::host(error.message.trim_start_matches(gpu::NEEDED));
    let stops_with = if settings.gpu.mode == GpuMode::None { None } else { Some(status::HOST) };
    diagnosis.lacks(Subject::Gpu, &cause.with_cure(error.cure.clone()), stops_with);
}
