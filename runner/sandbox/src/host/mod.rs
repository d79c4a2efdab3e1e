//! What this machine gives, found by trying. It knows nothing about a project or its suite.

mod cuda;
mod examine;
pub mod isolation;
mod probe;

pub use self::cuda::{CudaTrial, try_cuda};
pub use self::examine::examine;
pub use self::probe::Probe;
use crate::backend::Sandbox;
use crate::gpu::Passthrough;
use crate::observe::{Node, Observer, Target};
use common::Result;
use model::Capture;
use model::plan::{MountKind, Plan};

/// Starts watching what the processes of `sandbox` will map, by the source that was `asked` for or
/// else by the best that this host allows.
pub fn observe(
    plan: &Plan,

    sandbox: &Sandbox,
    gpu: &Passthrough,
    asked: Option<Capture>,
) -> Result<Observer> {
    let layered = plan.mounts.iter().filter(|mount| matches!(mount.kind, MountKind::Layer(_)));
    let nodes = gpu.real_nodes().map(|(name, on_host)| Node {
        name: name.clone(),
        path: if plan.abilities.can_hide { name } else { on_host }.clone(),
    });
    let target = Target {
        pid: sandbox.init_pid(),
        has_own_proc: plan.abilities.has_private_processes,
        root: sandbox.root(),
        layers: layered.map(|mount| plan.copy_of(&mount.target)).collect(),
        nodes: nodes.collect(),
        install_filter: &|program| sandbox.install_filter(program),
    };
    Observer::attach(&target, asked)
}
