//! The GPU that a run was given, and what shows that the suite used it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CudaContext, GpuMode, GpuUse, Library};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Gpu {
    pub mode: GpuMode,
    pub driver: Option<String>,
    pub cuda: Option<String>,
    pub devices: Vec<GpuDevice>,
    /// The real driver's libcuda, on the host.
    pub libcuda: Option<Library>,
    /// How many devices CUDA had in the sandbox, just before the suite.
    pub cuda_devices: Option<u32>,
    /// What the observer saw of sealrun's own CUDA probe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<GpuProbe>,
    /// How it is known that the suite used a real GPU. Releases that did not look leave it out.
    #[serde(default, rename = "use", skip_serializing_if = "Option::is_none")]
    pub usage: Option<GpuUse>,
}

/// For each device node, how many shared mappings of it were seen.
pub type DeviceMappings = BTreeMap<String, u64>;

/// In public system-call traces, `cuInit` only opens this node, and making a context maps it.
const CONTEXT_NODE: &str = "/dev/nvidia-uvm";

/// No specification says what a context maps, so sealrun's probe tries it on each host.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct GpuProbe {
    /// What the probe had mapped once `cuInit` had returned.
    pub after_init: DeviceMappings,
    /// What it had mapped once it had a context. Only `verify` and `doctor` make one.
    pub after_context: Option<DeviceMappings>,
}

impl GpuProbe {
    /// Whether the probe has shown that this host's mappings say nothing about contexts.
    pub fn rules_out_observing(&self) -> bool {
        self.after_init.contains_key(CONTEXT_NODE)
            || self.after_context.as_ref().is_some_and(|seen| !seen.contains_key(CONTEXT_NODE))
    }

    /// What a suite's `mappings` mean on this host. `are_all` is false if some may have been lost.
    pub fn interpret(&self, mappings: &DeviceMappings, are_all: bool) -> CudaContext {
        if self.rules_out_observing() {
            CudaContext::Unobservable
        } else if mappings.contains_key(CONTEXT_NODE) {
            CudaContext::Seen
        } else if are_all && self.after_context.is_some() {
            CudaContext::NotSeen
        } else {
            CudaContext::Unknown
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GpuDevice {
    pub name: String,
    pub uuid: String,
    /// Null on WSL2, which has no node for each GPU.
    pub minor: Option<u32>,
    pub memory: Option<u64>,
    pub compute_capability: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mig: Option<Mig>,
}

/// Which part of a GPU a MIG instance is.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Mig {
    /// The whole GPU's UUID.
    pub parent: String,
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_counts_only_where_the_probe_made_it_with_its_context() {
        use CudaContext::{NotSeen, Seen, Unknown, Unobservable};
        let (uvm, other) = ("/dev/nvidia-uvm", "/dev/nvidia0");
        let mapped = |node: &str| DeviceMappings::from([(node.to_owned(), 1)]);
        for (init, context, suite, are_all, expected) in [
            (other, Some(uvm), uvm, true, Seen),
            (other, Some(uvm), uvm, false, Seen),
            (other, Some(uvm), other, true, NotSeen),
            (other, Some(uvm), other, false, Unknown),
            (other, Some(other), uvm, true, Unobservable),
            (uvm, Some(uvm), uvm, true, Unobservable),
            (uvm, None, uvm, true, Unobservable),
            (other, None, uvm, true, Seen),
            (other, None, other, true, Unknown),
        ] {
            let probe = GpuProbe { after_init: mapped(init), after_context: context.map(mapped) };
            assert_eq!(probe.interpret(&mapped(suite), are_all), expected, "{probe:?}, {suite}");
        }
    }
}
