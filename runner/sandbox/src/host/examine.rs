//! Tries all that a run would need of this host, for `sealrun doctor`.

use std::path::Path;

use super::{Probe, observe, try_cuda};
use crate::backend::AvailableIsolation;
use crate::gpu::{GpuRequest, Passthrough};
use crate::{gpu, network};
use common::{Error, Result, status};
use model::config::{GpuRequirement, Settings};
use model::diagnosis::{Diagnosis, Subject};
use model::plan::{Plan, Variables};
use model::{Capture, Engine, GpuMode, Level, Workspace};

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
) -> Result<()> {
    let available = AvailableIsolation::find(scratch, settings.network)?;
    match (available.require(settings.isolation), &available.obstacle) {
        (Err(error), _) => diagnosis.lacks(Subject::Isolation, &error, Some(status::HOST)),
        (Ok(()), Some(obstacle)) => diagnosis.lacks(Subject::Isolation, obstacle, None),
        (Ok(()), None) => {}
    }
    if !settings.openings.is_empty()
        && let Err(error) = available.require_for(network::LIST, Level::SharedProc)
    {
        diagnosis.lacks(Subject::Isolation, &error, Some(status::HOST));
    }
    let gpu = find_gpu(settings, caller, scratch, available.level);
    let gpu = gpu.inspect_err(|error| lacks_gpu(settings, error, diagnosis)).unwrap_or_default();
    diagnosis.gpu = gpu.facts.clone();

    let probe = Probe { scratch, network: settings.network, available: &available, gpu: &gpu };
    let empty = probe.empty_checkout()?;
    let start = |checkout: &Path, workspace| {
        let plan = probe.plan(checkout);
        probe.start(&plan, workspace).map(|(sandbox, prepared)| (plan, sandbox, prepared))
    };
    let (plan, sandbox, prepared) =
        start(checkout.unwrap_or(&empty), Workspace::Overlay).or_else(|error| {
            let cure = (available.level != Level::Guarded).then_some(USE_OVERLAY.to_owned());
            diagnosis.lacks(Subject::Workspace, &error.with_cure(cure), None);
            start(&empty, Workspace::Copy)
        })?;
    diagnosis.isolation = sandbox.isolation(&plan, &available, &prepared);
    if settings.gpu.mode == GpuMode::Real {
        diagnosis.isolation.unprotected.extend_from_slice(&gpu.unprotected);
    }

    if settings.limits.are_set() {
        let plan = Plan { engine: Engine::Youki, limits: settings.limits, ..probe.plan(&empty) };
        let allowed = available.require_for("`[limits]`", Level::Full);
        match allowed.and_then(|()| probe.start(&plan, Workspace::Copy)) {
            Ok(_) => {
                diagnosis.isolation.engine = Some(plan.engine);
                diagnosis.isolation.limits = plan.limits;
            }
            Err(error) => diagnosis.lacks(Subject::Limits, &error, Some(status::HOST)),
        }
    }
    let mut observer = observe(&plan, available.level, &sandbox, &gpu, None)?;
    if gpu.facts.mode == GpuMode::Real {
        match try_cuda(&sandbox, &mut observer, &gpu, true) {
            Ok(trial) => {
                if settings.gpu.mode == GpuMode::Real
                    && let Some(error) = verdict::gpu::foreseen(&trial.probe, &settings.expect)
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
    observer.finish();
    Ok(())
}

/// Under a profile that needs no GPU, a real one is still worth reporting.
fn find_gpu(
    settings: &Settings,
    caller: &Variables,
    scratch: &Path,
    level: Level,
) -> Result<Passthrough> {
    let any = GpuRequirement { mode: GpuMode::Real, model: None };
    gpu::discover(&GpuRequest {
        need: if settings.gpu.mode == GpuMode::None { &any } else { &settings.gpu },
        settings,
        caller,
        env: &settings.env_set.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        scratch,
        can_hide_nodes: level != Level::Guarded,
    })
}

fn lacks_gpu(settings: &Settings, error: &Error, diagnosis: &mut Diagnosis) {
    let cause = Error::host(error.message.trim_start_matches(gpu::NEEDED));
    let stops_with = (settings.gpu.mode != GpuMode::None).then_some(status::HOST);
    diagnosis.lacks(Subject::Gpu, &cause.with_cure(error.cure.clone()), stops_with);
}
