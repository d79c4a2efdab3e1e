//! A sandbox with the host's system folders and the GPU, and no suite.

use std::fs;
use std::path::Path;

use super::{Facts, Job};
use crate::gpu::Passthrough;
use crate::image::{self, Identity, View};
use crate::model::plan::{GuardedRoot, Layer, Plan, Variables};
use crate::model::{Engine, Level, Limits, Workspace};
use crate::sandbox::{AvailableIsolation, Sandbox};
use crate::util::error::{OrCannot, Result};
use crate::util::files::path;
use crate::util::state;

pub fn plan(
    scratch: &Path,
    network: bool,
    available: &AvailableIsolation,
    checkout: &Path,
    gpu: &Passthrough,
) -> Plan {
    let identity = Identity::of_caller(image::home(state::home()));
    let mut view = View::new(&identity, network, None);
    view.add(gpu.mounts.iter().cloned());
    let guarded_root = GuardedRoot { root: scratch.join("root"), protected: Vec::new() };
    let guarded_root = (available.level == Level::Guarded).then_some(guarded_root);
    let mut env = Variables::new();
    gpu.add_variables(&mut env);
    Plan {
        command: Vec::new(),
        cwd: checkout.to_owned(),
        env,
        mounts: view.finish(checkout, Layer { reported_as: Some("".into()), ..Layer::default() }),
        injected_files: Vec::new(),
        network: network || guarded_root.is_some(),
        timeout: None,
        engine: Engine::Native,
        limits: Limits::default(),
        home: path::resolve(&identity.home).real,
        guarded_root,
    }
}

/// One with the same GPU as the run's.
pub fn beside(job: &Job, Facts { available, gpu, .. }: &Facts) -> Result<Sandbox> {
    let folder = job.folder.scratch().join("beside");
    let empty = folder.join("empty");
    fs::create_dir_all(&empty).cannot_at("create", &empty)?;
    let plan = plan(&folder, job.settings.network, available, &empty, gpu);
    Ok(Sandbox::create(&plan, available, &folder, Some(Workspace::Copy), &mut Vec::new())?.0)
}
