//! Gathers what must be settled before the first sandbox starts, and makes the plan.

use super::artifacts::Artifacts;
use super::work_tree::{self, WorkTree};
use super::{Job, guarded, planning, shared_paths, startup, terms};
use crate::gpu;
use crate::image::{Image, Images};
use crate::model::plan::Plan;
use crate::model::{self, Code, Engine, Level};
use crate::record::{Problem, Record};
use crate::sandbox::AvailableIsolation;
use crate::util::error::{Error, Result};

pub struct Facts {
    pub available: AvailableIsolation,
    pub gpu: gpu::Passthrough,
    pub suite: shared_paths::Suite,
    pub tree: WorkTree,
    pub artifacts: Artifacts,
    pub plan: Plan,
    /// Whether `prove` has changed the plan's checkout.
    pub is_patched: bool,
    /// For a suite that turns out to use Python.
    pub python_notices: Vec<String>,
}

/// The file that says that this host gave `full` isolation.
pub fn memo(job: &Job) -> std::path::PathBuf {
    job.context.locations.runs.join("gave-full")
}

fn available(job: &Job) -> Result<AvailableIsolation> {
    if job.settings.limits.are_set() && job.engine() == Engine::Native {
        return Err(Error::host("the native engine cannot enforce `[limits]`")
            .cure("leave out `--engine native`"));
    }
    let memo = memo(job);
    let find = || {
        AvailableIsolation::find(&job.folder.scratch(), job.settings.network)
            .inspect(|it| it.remember(&memo))
    };
    let available = AvailableIsolation::as_before(&memo)
        .filter(|_| job.request.will_run)
        .map_or_else(find, Ok)?;
    if job.engine() == Engine::Youki {
        let what = if job.settings.limits.are_set() { "`[limits]`" } else { "the youki engine" };
        available.require_for(what, Level::Full)?;
    }
    if job.request.options.image.is_some() || job.settings.image.is_some() {
        available.require_for("an image", Level::SharedProc)?;
    }
    available
        .require(job.request.options.isolation.unwrap_or(job.settings.isolation))
        .map(|()| available)
}

fn image(job: &Job, record: &mut Record) -> Result<Option<Image>> {
    let (name, base) = match (&job.request.options.image, &job.settings.image) {
        (Some(name), _) => (name, &job.context.checkout.cwd),
        (None, Some(name)) => (name, &job.context.project),
        (None, None) => return Ok(None),
    };
    let image = Images(&job.context.locations.images).find(name, base).inspect_err(|error| {
        record.problems.extend(
            (error.kind != crate::util::error::Kind::Host)
                .then(|| Problem::from_error(Code::Image, error)),
        );
    })?;
    record.image = Some(model::ImageReference { name: name.clone(), digest: image.digest() });
    Ok(Some(image))
}

/// None if the run is refused.
pub fn gather(job: &Job, record: &mut Record) -> Result<Option<Facts>> {
    let available = available(job)?;
    if job.request.will_run {
        available.get_ready();
    }
    let guarded_root = (available.level == Level::Guarded).then(|| guarded::guarded_root(job));
    let image = image(job, record)?;
    let (audit, suite) =
        work_tree::audit(job, record, |record| shared_paths::Suite::gather(job, image, record));
    let mut artifacts = Artifacts::gather(job, audit.as_ref(), record)?;
    let mut suite = suite?;
    let mut tree = WorkTree::gather(job, audit, &artifacts, &mut suite, record)?;
    terms::check(job, &suite.env, record);
    artifacts.watch(&mut tree.watch);
    let mut python_notices = Vec::new();
    if job.is_verify() {
        python_notices = startup::audit(job, &mut suite, guarded_root.is_none(), record);
        record.problems.extend(guarded_root.as_ref().and_then(|it| guarded::inherited(job, it)));
    }
    if !record.problems.is_empty() {
        return Ok(None);
    }
    let gpu = gpu::discover(&gpu::GpuRequest {
        need: &job.settings.gpu,
        stub_devices: &job.settings.stub_devices,
        caller: &job.caller,
        env: &suite.env,
        scratch: &job.folder.scratch(),
        can_hide_nodes: guarded_root.is_none(),
    })
    .inspect_err(|error| record.problems.push(Problem::from_error(Code::Gpu, error)))?;
    record.gpu = gpu.facts.clone();
    record.notices.extend(gpu.notices.iter().cloned());
    if job.request.will_run {
        artifacts.prepare(job, record)?;
        if guarded_root.is_some() {
            artifacts.save_originals()?;
        }
    }
    let plan = planning::plan(job, &suite, &tree, &artifacts, &gpu, guarded_root, record);
    Ok(Some(Facts {
        available,
        gpu,
        suite,
        tree,
        artifacts,
        plan,
        is_patched: false,
        python_notices,
    }))
}
