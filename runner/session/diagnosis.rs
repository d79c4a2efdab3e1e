//! Tries what a run would need of this host and project, without running the suite.

use std::fs;
use std::path::Path;

use super::{Context, artifacts, execute, terms};
use crate::checkout::{Audit, Thoroughness};
use crate::golden::HOW_TO_GET;
use crate::gpu::{self, probe};
use crate::image::Images;
use crate::model::config::{self, GpuRequirement, Settings};
use crate::model::diagnosis::{Diagnosis, GoldenState, GoldenStatus, Secret, Subject};
use crate::model::plan::{Plan, Variables};
use crate::model::{Capture, Engine, GpuMode, Level, Workspace};
use crate::sandbox::{AvailableIsolation, Sandbox};
use crate::toolchains::variables;
use crate::util::error::{Error, OrCannot, Result, status};
use crate::util::files;
use crate::util::state::Locations;
use crate::util::text::shell_word;

pub fn take(profile: &str) -> Result<Diagnosis> {
    // The host can be surveyed from anywhere, even the home folder, where no run may start.
    let (context, locations) = (Context::here(), Locations::find()?);
    let config = context.as_ref().ok().and_then(|context| context.config.as_deref());
    let settings = config::load(config, profile)?;
    let caller: Variables = std::env::vars_os().collect();
    let mut diagnosis = Diagnosis::new(profile);

    let runs = &locations.runs;
    let scratch = files::Staging::new(runs).cannot_at("write in", runs);
    let scratch =
        scratch.map_err(|it| it.cure("point SEALRUN_HOME at a folder that you can write to"))?;
    let checkout = context.as_ref().ok().map(|context| context.checkout.root.as_path());
    host(
        &Trial { settings: &settings, caller: &caller, scratch: scratch.path() },
        checkout,
        &mut diagnosis,
    )?;
    if let (Some(name), Ok(context)) = (&settings.image, &context)
        && let Err(error) = Images(&locations.images).find(name, &context.project)
    {
        diagnosis.lacks(Subject::Image, &error, Some(status::REFUSED));
    }

    match &context {
        Ok(context) => golden(context, &mut diagnosis)?,
        Err(error) => diagnosis.lacks(Subject::Checkout, error, Some(status::REFUSED)),
    }
    secrets(&settings, &caller, &mut diagnosis);
    Ok(diagnosis)
}

struct Trial<'a> {
    settings: &'a Settings,
    caller: &'a Variables,
    scratch: &'a Path,
}

fn host(trial: &Trial, checkout: Option<&Path>, diagnosis: &mut Diagnosis) -> Result<()> {
    let available = AvailableIsolation::find(trial.scratch, trial.settings.network)?;
    match (available.require(trial.settings.isolation), &available.obstacle) {
        (Err(error), _) => diagnosis.lacks(Subject::Isolation, &error, Some(status::HOST)),
        (Ok(()), Some(obstacle)) => diagnosis.lacks(Subject::Isolation, obstacle, None),
        (Ok(()), None) => {}
    }

    // Under a profile that needs no GPU, a real one is still worth telling of.
    let is_needed = trial.settings.gpu.mode != GpuMode::None;
    let any = GpuRequirement { mode: GpuMode::Real, model: None };
    let without_gpu = |diagnosis: &mut Diagnosis, error: &Error| {
        let message = error.message.trim_start_matches(gpu::NEEDED).to_owned();
        let error = Error::host(message).with_cure(error.cure.clone());
        diagnosis.lacks(Subject::Gpu, &error, is_needed.then_some(status::HOST));
    };
    let gpu = gpu::discover(&gpu::GpuRequest {
        need: if is_needed { &trial.settings.gpu } else { &any },
        stub_devices: &trial.settings.stub_devices,
        caller: trial.caller,
        env: &trial.settings.env_set.iter().map(|(a, b)| (a.into(), b.into())).collect(),
        scratch: trial.scratch,
        can_hide_nodes: available.level != Level::Guarded,
    });
    let gpu = gpu.inspect_err(|error| without_gpu(diagnosis, error)).unwrap_or_default();
    diagnosis.gpu = gpu.facts.clone();

    // The checkout is tried as an overlay, and never copied: an empty folder stands in for that.
    let empty = trial.scratch.join("empty");
    fs::create_dir(&empty).cannot_at("create", &empty)?;
    let open = |checkout: &Path, workspace: Workspace| {
        let plan =
            super::trial::plan(trial.scratch, trial.settings.network, &available, checkout, &gpu);
        let folder = trial.scratch.join(workspace.to_string());
        let made = Sandbox::create(&plan, &available, &folder, Some(workspace), &mut Vec::new());
        made.map(|(sandbox, prepared)| (plan, sandbox, prepared))
    };
    let (plan, sandbox, prepared) =
        open(checkout.unwrap_or(&empty), Workspace::Overlay).or_else(|error| {
            let cure = (available.level != Level::Guarded).then_some(USE_OVERLAY.to_owned());
            diagnosis.lacks(Subject::Workspace, &error.with_cure(cure), None);
            open(&empty, Workspace::Copy)
        })?;
    diagnosis.isolation = sandbox.isolation(&plan, &available, &prepared);

    if trial.settings.limits.are_set() {
        let plan =
            super::trial::plan(trial.scratch, trial.settings.network, &available, &empty, &gpu);
        let plan = Plan { engine: Engine::Youki, limits: trial.settings.limits, ..plan };
        let folder = trial.scratch.join("limited");
        let limited =
            || Sandbox::create(&plan, &available, &folder, Some(Workspace::Copy), &mut Vec::new());
        match available.require_for("`[limits]`", Level::Full).and_then(|()| limited()) {
            Ok(_) => {
                (diagnosis.isolation.engine, diagnosis.isolation.limits) =
                    (Some(plan.engine), plan.limits)
            }
            Err(error) => diagnosis.lacks(Subject::Limits, &error, Some(status::HOST)),
        }
    }
    if gpu.facts.mode == GpuMode::Real {
        let devices = probe::judge(sandbox.ask(probe::arguments(gpu.nodes())));
        diagnosis.gpu.cuda_devices =
            devices.inspect_err(|error| without_gpu(diagnosis, error)).ok();
    }
    let observer = execute::observe(&plan, available.level, &sandbox, None)?;
    diagnosis.capture = Some(observer.capture);
    if let Some(obstacle) = &observer.obstacle {
        let loss = match observer.capture {
            Capture::Sample => "`sample` misses short-lived loads",
            _ => "under `seccomp` a signal can interrupt a load",
        };
        let message = format!("{obstacle}; {loss}");
        diagnosis.lacks(
            Subject::Capture,
            &Error::host(message).with_cure(obstacle.cure.clone()),
            None,
        );
    }
    observer.finish();
    Ok(())
}

const USE_OVERLAY: &str = "a copy only costs time; an overlay needs SEALRUN_HOME on a local disk \
                           or volume and, without root, a checkout that is all yours with no \
                           mount in it";

fn golden(context: &Context, diagnosis: &mut Diagnosis) -> Result<()> {
    let store = context.store()?;
    let repository = context.checkout.repository.as_ref();
    let audit = repository.map(|it| Audit::of(it, Thoroughness::TrustIndex)).transpose();
    let audit =
        audit.inspect_err(|it| diagnosis.lacks(Subject::Checkout, it, Some(status::REFUSED)));
    let audit = audit.unwrap_or_default();
    for artifact in context.project().artifacts(&store)? {
        let condition = artifact.condition()?;
        let is_stored = store.lacks(&artifact.manifest.entries).is_empty();
        let (name, path) = (artifact.name.clone(), context.name(&artifact.location));
        let is_absent = artifacts::is_absent(&artifact, &condition, audit.as_ref());
        let state = match (condition.differences.is_empty(), is_absent) {
            (true, _) => GoldenState::Present,
            (false, true) if is_stored => GoldenState::InStore,
            (false, true) => GoldenState::Missing,
            (false, false) => GoldenState::Differs,
        };
        let refusal = match state {
            GoldenState::Missing => Some(
                Error::refused(format!("`{name}` is neither at {path} nor in the store"))
                    .cure(HOW_TO_GET),
            ),
            GoldenState::Differs => {
                Some(Error::refused(format!("`{name}` differs from its manifest")).cure(format!(
                    "`sealrun golden add {}` accepts this version; `sealrun golden restore {}` \
                     brings the saved one back",
                    shell_word(&context.as_typed_from_here(&path)),
                    shell_word(&name)
                )))
            }
            GoldenState::Present | GoldenState::InStore => None,
        };
        refusal.inspect(|error| diagnosis.lacks(Subject::Golden, error, Some(status::REFUSED)));
        diagnosis.golden.push(GoldenStatus { name, path, state });
    }
    if let Some(why) = store.will_vanish().filter(|_| !diagnosis.golden.is_empty()) {
        let error = Error::host(format!("the store {} {why}", store.root.display()))
            .cure("point SEALRUN_STORE at a disk that lasts, such as a mounted Drive");
        diagnosis.lacks(Subject::Golden, &error, None);
    }
    Ok(())
}

fn secrets(settings: &Settings, caller: &Variables, diagnosis: &mut Diagnosis) {
    if let Some(problem) = terms::forbidding_ci(settings, caller) {
        let error = Error::refused(problem.message).with_cure(problem.cure);
        diagnosis.lacks(Subject::Secrets, &error, Some(status::REFUSED));
    }
    let missing = variables::missing_secrets(settings, caller);
    for name in &settings.secrets {
        let is_set = !missing.contains(&name.as_str());
        if !is_set {
            let error = Error::refused(format!("{name} is not set")).cure(format!("export {name}"));
            diagnosis.lacks(Subject::Secrets, &error, settings.is_live.then_some(status::REFUSED));
        }
        diagnosis.secrets.push(Secret { name: name.clone(), is_set });
    }
}
