//! Tries what a run would need of this host and project, without running the suite.

use std::fs;
use std::path::Path;

use super::{Context, artifacts, execute, terms};
use crate::checkout::{Audit, Thoroughness};
use crate::golden::HOW_TO_GET;
use crate::gpu::{self, probe};
use crate::image::Images;
use crate::model::config::{self, GpuNeed, Settings};
use crate::model::diagnosis::{Golden, GoldenState, Secret, Subject, Survey};
use crate::model::plan::{Environment, Plan};
use crate::model::{Capture, Engine, GpuMode, Level, Workspace};
use crate::sandbox::{Footing, Sandbox};
use crate::toolchains::variables;
use crate::util::error::{Context as _, Error, Result, status};
use crate::util::files;
use crate::util::state::Locations;
use crate::util::text::shell_word;

pub fn take(profile: &str) -> Result<Survey> {
    // The host can be surveyed from anywhere, even the home folder, where no run may start.
    let (context, locations) = (Context::here(), Locations::find()?);
    let config = context.as_ref().ok().and_then(|context| context.config.as_deref());
    let settings = config::load(config, profile)?;
    let caller: Environment = std::env::vars_os().collect();
    let mut survey = Survey::new(profile);

    let runs = &locations.runs;
    let scratch = files::Staging::new(runs).cannot_at("write in", runs);
    let scratch =
        scratch.map_err(|it| it.cure("point SEALRUN_HOME at a folder that you can write to"))?;
    let checkout = context.as_ref().ok().map(|context| context.checkout.root.as_path());
    host(
        &Trial { settings: &settings, caller: &caller, scratch: scratch.path() },
        checkout,
        &mut survey,
    )?;
    if let (Some(name), Ok(context)) = (&settings.image, &context)
        && let Err(error) = Images(&locations.images).find(name, &context.project)
    {
        survey.lacks(Subject::Image, &error, Some(status::REFUSED));
    }

    match &context {
        Ok(context) => golden(context, &mut survey)?,
        Err(error) => survey.lacks(Subject::Checkout, error, Some(status::REFUSED)),
    }
    secrets(&settings, &caller, &mut survey);
    Ok(survey)
}

struct Trial<'a> {
    settings: &'a Settings,
    caller: &'a Environment,
    scratch: &'a Path,
}

fn host(trial: &Trial, checkout: Option<&Path>, survey: &mut Survey) -> Result<()> {
    let footing = Footing::find(trial.scratch, trial.settings.network)?;
    match (footing.require(trial.settings.isolation), &footing.obstacle) {
        (Err(error), _) => survey.lacks(Subject::Isolation, &error, Some(status::HOST)),
        (Ok(()), Some(obstacle)) => survey.lacks(Subject::Isolation, obstacle, None),
        (Ok(()), None) => {}
    }

    // Under a profile that needs no GPU, a real one is still worth telling of.
    let is_needed = trial.settings.gpu.mode != GpuMode::None;
    let any = GpuNeed { mode: GpuMode::Real, model: None };
    let without_gpu = |survey: &mut Survey, error: &Error| {
        let message = error.message.trim_start_matches(gpu::NEEDED).to_owned();
        let error = Error { message, cure: error.cure.clone(), ..*error };
        survey.lacks(Subject::Gpu, &error, is_needed.then_some(status::HOST));
    };
    let gpu = gpu::discover(&gpu::Request {
        need: if is_needed { &trial.settings.gpu } else { &any },
        stub_devices: &trial.settings.stub_devices,
        caller: trial.caller,
        env: &trial.settings.env_set.iter().map(|(a, b)| (a.into(), b.into())).collect(),
        scratch: trial.scratch,
        can_hide_nodes: footing.level != Level::Guarded,
    });
    let gpu = gpu.inspect_err(|error| without_gpu(survey, error)).unwrap_or_default();
    survey.gpu = gpu.facts.clone();

    // The checkout is tried as an overlay, and never copied: an empty folder stands in for that.
    let empty = trial.scratch.join("empty");
    fs::create_dir(&empty).cannot_at("create", &empty)?;
    let open = |checkout: &Path, workspace: Workspace| {
        let plan =
            super::trial::plan(trial.scratch, trial.settings.network, &footing, checkout, &gpu);
        let folder = trial.scratch.join(workspace.to_string());
        let made = Sandbox::create(&plan, &footing, &folder, Some(workspace), &mut Vec::new());
        made.map(|(sandbox, prepared)| (plan, sandbox, prepared))
    };
    let (plan, sandbox, prepared) =
        open(checkout.unwrap_or(&empty), Workspace::Overlay).or_else(|error| {
            let cure = (footing.level != Level::Guarded).then_some(USE_OVERLAY.to_owned());
            survey.lacks(Subject::Workspace, &Error { cure, ..error }, None);
            open(&empty, Workspace::Copy)
        })?;
    survey.isolation = sandbox.isolation(&plan, &footing, &prepared);

    if trial.settings.limits.are_set() {
        let plan =
            super::trial::plan(trial.scratch, trial.settings.network, &footing, &empty, &gpu);
        let plan = Plan { engine: Engine::Youki, limits: trial.settings.limits, ..plan };
        let folder = trial.scratch.join("limited");
        let limited =
            || Sandbox::create(&plan, &footing, &folder, Some(Workspace::Copy), &mut Vec::new());
        match footing.require_for("`[limits]`", Level::Full).and_then(|()| limited()) {
            Ok(_) => {
                (survey.isolation.engine, survey.isolation.limits) =
                    (Some(plan.engine), plan.limits)
            }
            Err(error) => survey.lacks(Subject::Limits, &error, Some(status::HOST)),
        }
    }
    if gpu.facts.mode == GpuMode::Real {
        let devices = probe::judge(sandbox.ask(probe::arguments(gpu.nodes())));
        survey.gpu.cuda_devices = devices.inspect_err(|error| without_gpu(survey, error)).ok();
    }
    let observer = execute::observe(&plan, footing.level, &sandbox, None)?;
    survey.capture = Some(observer.capture);
    if let Some(obstacle) = &observer.obstacle {
        let loss = match observer.capture {
            Capture::Sample => "`sample` misses short-lived loads",
            _ => "under `seccomp` a signal can interrupt a load",
        };
        let message = format!("{obstacle}; {loss}");
        survey.lacks(
            Subject::Capture,
            &Error { message, cure: obstacle.cure.clone(), ..*obstacle },
            None,
        );
    }
    observer.finish();
    Ok(())
}

const USE_OVERLAY: &str = "a copy only costs time; an overlay needs SEALRUN_HOME on a local disk \
                           or volume and, without root, a checkout that is all yours with no \
                           mount in it";

fn golden(context: &Context, survey: &mut Survey) -> Result<()> {
    let store = context.store()?;
    let repository = context.checkout.repository.as_ref();
    let audit = repository.map(|it| Audit::of(it, Thoroughness::TrustIndex)).transpose();
    let audit = audit.inspect_err(|it| survey.lacks(Subject::Checkout, it, Some(status::REFUSED)));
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
        refusal.inspect(|error| survey.lacks(Subject::Golden, error, Some(status::REFUSED)));
        survey.golden.push(Golden { name, path, state });
    }
    if let Some(why) = store.will_vanish().filter(|_| !survey.golden.is_empty()) {
        let error = Error::host(format!("the store {} {why}", store.root.display()))
            .cure("point SEALRUN_STORE at a disk that lasts, such as a mounted Drive");
        survey.lacks(Subject::Golden, &error, None);
    }
    Ok(())
}

fn secrets(settings: &Settings, caller: &Environment, survey: &mut Survey) {
    if let Some(problem) = terms::forbidding_ci(settings, caller) {
        let error = Error { cure: problem.cure, ..Error::refused(problem.message) };
        survey.lacks(Subject::Secrets, &error, Some(status::REFUSED));
    }
    let missing = variables::missing_secrets(settings, caller);
    for name in &settings.secrets {
        let is_set = !missing.contains(&name.as_str());
        if !is_set {
            let error = Error::refused(format!("{name} is not set")).cure(format!("export {name}"));
            survey.lacks(Subject::Secrets, &error, settings.is_live.then_some(status::REFUSED));
        }
        survey.secrets.push(Secret { name: name.clone(), is_set });
    }
}
