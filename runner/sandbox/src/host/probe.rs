//! A sandbox with the host's system folders and the GPU, and no suite.

use std::fs;
use std::path::{Path, PathBuf};

use super::{CudaTrial, observe, try_cuda};
use crate::backend::{AvailableIsolation, Prepared, Sandbox};
use crate::gpu::Passthrough;
use crate::image::{self, Identity, View};
use common::Result;
use files::{OrCannot, path, state};
use model::plan::{Layer, Plan, RootFolder, Variables};
use model::{Capture, Engine, Limits, Workspace};

pub struct Probe<'a> {
    pub scratch: &'a Path,
    pub network: bool,
    pub available: &'a AvailableIsolation,
    pub gpu: &'a Passthrough,
}

impl Probe<'_> {
    /// An empty folder that stands in for a checkout.
    pub(super) fn empty_checkout(&self) -> Result<PathBuf> {
        let empty = self.scratch.join("empty");
        fs::create_dir_all(&empty).cannot_at("create", &empty).map(|()| empty)
    }

    pub(super) fn plan(&self, checkout: &Path) -> Plan {
        let identity = Identity::of_caller(image::home(state::home()));
        let mut view = View::new(&identity, self.network, None);
        view.add(self.gpu.mounts.iter().cloned());
        let root = RootFolder { root: self.scratch.join("root"), protected: Vec::new() };
        let abilities = self.available.abilities();
        let mut env = Variables::new();
        self.gpu.add_variables(&mut env);
        let layer = Layer { reported_as: Some("".into()), ..Layer::default() };
        Plan {
            command: Vec::new(),
            cwd: checkout.to_owned(),
            env,
            mounts: view.finish(checkout, layer),
            built: None,
            cached: None,
            copies: None,
            injected_files: Vec::new(),
            network: self.network || !abilities.has_private_network,
            openings: Default::default(),
            timeout: None,
            engine: Engine::Native,
            limits: Limits::default(),
            home: path::resolve(&identity.home).real,
            abilities,
            root_folder: if abilities.keeps_paths { None } else { Some(root) },
        }
    }

    pub(super) fn start(&self, plan: &Plan, workspace: Workspace) -> Result<(Sandbox, Prepared)> {
        let folder = self.scratch.join(format!("{}-{workspace}", plan.engine));
        Sandbox::create(plan, self.available, &folder, Some(workspace), &mut Vec::new())
    }

    /// Tries CUDA in a sandbox of its own, as [`try_cuda`] does.
    pub fn try_cuda(&self, capture: Capture, makes_context: bool) -> Result<CudaTrial> {
        let plan = self.plan(&self.empty_checkout()?);
        let (sandbox, _prepared) = self.start(&plan, Workspace::Copy)?;
        let mut observer = observe(&plan, &sandbox, self.gpu, Some(capture))?;
        try_cuda(&sandbox, &mut observer, self.gpu, makes_context)
    }
}
