//! Gathers what must be settled before the first sandbox starts, and makes the plan.

use super::artifacts::Artifacts;
use super::denial::{self, Tree};
use super::{Job, guarded, needs, planning, startup, terms};
use crate::gpu;
use crate::image::{Image, Images};
use crate::model::plan::Plan;
use crate::model::{self, Code, Engine, Level};
use crate::record::{Problem, Record};
use crate::sandbox::Footing;
use crate::util::error::{Error, Result, status};

pub struct Facts {
    pub footing: Footing,
    pub gpu: gpu::Passthrough,
    pub suite: needs::Suite,
    pub tree: Tree,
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

fn footing(job: &Job) -> Result<Footing> {
    if job.settings.limits.are_set() && job.engine() == Engine::Native {
        return Err(Error::host("the native engine cannot enforce `[limits]`")
            .cure("leave out `--engine native`"));
    }
    let memo = memo(job);
    let find = || {
        Footing::find(&job.folder.scratch(), job.settings.network).inspect(|it| it.remember(&memo))
    };
    let footing =
        Footing::as_before(&memo).filter(|_| job.request.will_run).map_or_else(find, Ok)?;
    if job.engine() == Engine::Youki {
        let what = if job.settings.limits.are_set() { "`[limits]`" } else { "the youki engine" };
        footing.require_for(what, Level::Full)?;
    }
    if job.request.options.image.is_some() || job.settings.image.is_some() {
        footing.require_for("an image", Level::SharedProc)?;
    }
    footing
        .require(job.request.options.isolation.unwrap_or(job.settings.isolation))
        .map(|()| footing)
}

fn image(job: &Job, record: &mut Record) -> Result<Option<Image>> {
    let (name, base) = match (&job.request.options.image, &job.settings.image) {
        (Some(name), _) => (name, &job.context.checkout.cwd),
        (None, Some(name)) => (name, &job.context.project),
        (None, None) => return Ok(None),
    };
    let image = Images(&job.context.locations.images).find(name, base).inspect_err(|error| {
        record.problems.extend(
            (error.status != status::HOST).then(|| Problem::from_error(Code::Image, error)),
        );
    })?;
    record.image = Some(model::Image { name: name.clone(), digest: image.digest() });
    Ok(Some(image))
}

/// None if the run is refused.
pub fn gather(job: &Job, record: &mut Record) -> Result<Option<Facts>> {
    let footing = footing(job)?;
    if job.request.will_run {
        footing.get_ready();
    }
    let mirror = (footing.level == Level::Guarded).then(|| guarded::mirror(job));
    let image = image(job, record)?;
    let (audit, suite) =
        denial::audit(job, record, |record| needs::Suite::gather(job, image, record));
    let mut artifacts = Artifacts::gather(job, audit.as_ref(), record)?;
    let mut suite = suite?;
    let mut tree = Tree::gather(job, audit, &artifacts, &mut suite, record)?;
    terms::check(job, &suite.env, record);
    artifacts.watch(&mut tree.watch);
    let mut python_notices = Vec::new();
    if job.is_verify() {
        python_notices = startup::audit(job, &mut suite, mirror.is_none(), record);
        record.problems.extend(mirror.as_ref().and_then(|it| guarded::inherited(job, it)));
    }
    if !record.problems.is_empty() {
        return Ok(None);
    }
    let gpu = gpu::discover(&gpu::Request {
        need: &job.settings.gpu,
        stub_devices: &job.settings.stub_devices,
        caller: &job.caller,
        env: &suite.env,
        scratch: &job.folder.scratch(),
        can_hide_nodes: mirror.is_none(),
    })
    .inspect_err(|error| record.problems.push(Problem::from_error(Code::Gpu, error)))?;
    record.gpu = gpu.facts.clone();
    record.notices.extend(gpu.notices.iter().cloned());
    if job.request.will_run {
        artifacts.prepare(job, record)?;
        if mirror.is_some() {
            artifacts.save_originals()?;
        }
    }
    let plan = planning::plan(job, &suite, &tree, &artifacts, &gpu, mirror, record);
    Ok(Some(Facts {
        footing,
        gpu,
        suite,
        tree,
        artifacts,
        plan,
        is_patched: false,
        python_notices,
    }))
}
