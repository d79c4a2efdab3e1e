//! Tries a real GPU before the first run of the suite.

use crate::attempt::Session;
use common::Result;
use model::GpuMode;
use model::facts::AttemptFacts;
use sandbox::observe::Observer;
use sandbox::{Sandbox, host};

impl Session<'_> {
    /// Runs the probe under the suite's `observer`, unless an earlier attempt has.
    pub(crate) fn try_cuda_once(
        &self,
        sandbox: &Sandbox,
        observer: &mut Observer,
        facts: &mut AttemptFacts,
    ) -> Result<()> {
        if self.inputs.gpu.facts.mode != GpuMode::Real || self.gpu_probe.get().is_some() {
            return Ok(());
        }
        // A context takes time and memory, so the probe makes one only where the verdict needs it.
        let makes_context = self.invocation.policy.requires_expectations;
        let trial = if self.inputs.suite.image.is_some() {
            // sealrun may not run on an image's C library, so CUDA is tried beside such a sandbox.
            let beside = host::Probe {
                scratch: &self.invocation.folder.scratch().join("beside"),
                network: self.invocation.settings.network,
                available: &self.inputs.available,
                gpu: &self.inputs.gpu,
            };
            beside.try_cuda(observer.capture, makes_context)?
        } else {
            host::try_cuda(sandbox, observer, &self.inputs.gpu, makes_context)?
        };
        facts.cuda_devices = Some(trial.devices);
        facts.gpu_probe = Some(self.gpu_probe.get_or_init(|| trial.probe).clone());
        Ok(())
    }
}
