//! A suite that is ready to be run any number of times.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;

use crate::caches::RunCaches;
use crate::planning::Slots;
use crate::preflight::Inputs;
use crate::request::Invocation;
use crate::setup::{self, SetupOutcome};
use model::facts::{Facts, Failure};
use model::setup::{BuiltFiles, SetupRun};
use model::{Gpu, GpuMode, GpuProbe};
use sandbox::AvailableIsolation;

pub struct Session<'a> {
    pub invocation: &'a Invocation,
    pub(crate) inputs: Inputs<'a>,
    /// None where there is no `setup.command`, or the plan is only shown.
    pub(crate) setup: Option<SetupOutcome>,
    pub(crate) slots: Slots,
    pub(super) caches: RunCaches,
    /// What the first attempt's probe showed of a real GPU.
    pub(super) gpu_probe: OnceLock<GpuProbe>,
    pub(super) attempts_made: AtomicU32,
}

impl<'a> Session<'a> {
    /// Adds what the preflight and the set-up find to `facts`, however far they get. There is no
    /// session if the verdict refuses the run. `assumed` is an isolation level that need not be tried
    /// first.
    pub(crate) fn prepare(
        invocation: &'a Invocation,
        assumed: Option<AvailableIsolation>,
        facts: &mut Facts,
    ) -> Result<Option<Self>, Failure> {
        let _span = tracing::debug_span!("preflight").entered();
        let Facts { preflight: facts, setup: setup_facts, .. } = facts;
        let Some(mut inputs) = Inputs::prepare(invocation, assumed, facts)? else {
            return Ok(None);
        };
        let mut setup = None;
        if let Some(request) = &invocation.setup
            && invocation.will_run
        {
            let (found, outcome) = setup::provide(&inputs, request, facts)?;
            if let SetupOutcome::Built(build) = &outcome {
                inputs.suite.add_built(invocation, build.files.clone());
                inputs.built = Some(build.files.clone());
            }
            (*setup_facts, setup) = (Some(found), Some(outcome));
        }
        let slots = Slots::default();
        let slot = slots.take(&inputs);
        facts.injected.clone_from(&slot.additions);
        facts.notices.extend(slot.notices.iter().cloned());
        // Without the build's files, the bytecode that was compiled from them would be dropped.
        let caches = match setup {
            Some(SetupOutcome::Failed(_)) => RunCaches::default(),
            _ => RunCaches::open(&inputs, &slot.plan),
        };
        slots.put_back(slot);
        tracing::debug!("the session is prepared");
        Ok(Some(Self {
            invocation,
            inputs,
            setup,
            slots,
            caches,
            gpu_probe: OnceLock::new(),
            attempts_made: AtomicU32::new(0),
        }))
    }

    /// What `setup.command` did and made, if there is one.
    pub fn build(&self) -> Option<(&SetupRun, &BuiltFiles)> {
        let Some(SetupOutcome::Built(build)) = &self.setup else { return None };
        Some((&build.run, &build.files))
    }

    pub fn gpu(&self) -> &Gpu {
        &self.inputs.gpu.facts
    }

    /// What attempts that run at the same time would have to share, if anything.
    pub fn shared_by_attempts(&self) -> Option<&'static str> {
        let settings = &self.invocation.settings;
        if self.gpu().mode != GpuMode::None {
            Some("the GPU")
        } else if !self.inputs.available.abilities().has_private_network {
            Some("the host's /tmp and ports")
        } else if settings.network || !settings.openings.ports.is_empty() {
            Some("the host's ports")
        } else {
            None
        }
    }
}
