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
use crate::observe::{Observer, Target};
use common::Result;
use model::Capture;
use model::plan::Plan;

/// Starts watching what the processes of `sandbox` will map, by the source that was `asked` for or
/// else by the best that this host allows.
pub fn observe(
    plan: &Plan,
    sandbox: &Sandbox,
    gpu: &Passthrough,
    asked: Option<Capture>,
) -> Result<Observer> {
    let layered = plan.mounts.iter().filter(|mount| mount.is_layer());
    // A sandbox that has a `/dev` of its own shows each node at its usual path.
    let nodes = gpu.real_nodes.iter().map(|(usual, real)| {
        (usual.clone(), if plan.abilities.can_hide { usual } else { real }.clone())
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
