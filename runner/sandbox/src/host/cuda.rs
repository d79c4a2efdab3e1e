//! Tries CUDA in a sandbox, under the observer that is to watch the suite.

use crate::backend::Sandbox;
use crate::gpu::{Passthrough, probe};
use crate::observe::Observer;
use common::{Error, Result};
use files::own_process::Dialogue;
use model::{DeviceMappings, GpuProbe};

pub struct CudaTrial {
    /// How many devices CUDA had.
    pub devices: u32,
    pub probe: GpuProbe,
}

/// Fails unless CUDA starts with the chosen GPUs. With `makes_context` it must also make a context,
/// which shows whether `observer` can see one on this host.
pub fn try_cuda(
    sandbox: &Sandbox,
    observer: &mut Observer,
    gpu: &Passthrough,
    makes_context: bool,
) -> Result<CudaTrial> {
    let arguments = probe::arguments(&gpu.needed_nodes);
    sandbox.ask(arguments, |dialogue: &mut Dialogue| {
        let answer = dialogue.line();
        tracing::debug!(?answer, "called cuInit in the sandbox");
        let devices = probe::judge_init(answer)?;
        gpu.confirm(&devices)?;
        let mut probe = GpuProbe { after_init: mapped_so_far(observer)?, after_context: None };
        if makes_context {
            dialogue.go_on();
            probe::judge_context(dialogue.line())?;
            probe.after_context = Some(mapped_so_far(observer)?);
        }
        tracing::debug!(?probe, "the probe mapped these nodes");
        Ok(CudaTrial { devices: devices.len().try_into().unwrap_or(u32::MAX), probe })
    })
}

fn mapped_so_far(observer: &mut Observer) -> Result<DeviceMappings> {
    let seen = observer.devices_so_far()?;
    if seen.has_gaps {
        let capture = observer.capture;
        let error =
            Error::host(format!("`{capture}` capture missed some of what CUDA's probe did"));
        return Err(error.cure("run it again, or choose another source with `--capture`"));
    }
    Ok(seen.mappings)
}
