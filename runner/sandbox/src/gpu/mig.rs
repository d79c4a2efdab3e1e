//! MIG: the instances that a GPU is split into, and the capability nodes that open them.

use std::fs;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};

use super::nvml::NvmlResult;
use super::{Site, nodes};
use common::{Error, Result};
use model::{GpuDevice, Mig};

/// None unless the GPU is in MIG mode. `whole` describes it.
pub fn instances(gpu: &Device, whole: &GpuDevice) -> NvmlResult<Option<Vec<GpuDevice>>> {
    if !gpu.mig_mode().is_ok_and(|mode| mode.current == 1) {
        return Ok(None);
    }
    let mut instances = Vec::new();
    for index in 0..gpu.mig_device_count()? {
        let instance = match gpu.mig_device_by_index(index) {
            // The slots need not be filled in order, and some may be another job's.
            Err(NvmlError::NotFound | NvmlError::NoPermission) => continue,
            other => other?,
        };
        let mig = place_in(whole, &instance)?;
        instances.push(GpuDevice {
            name: instance.name().unwrap_or_else(|_| format!("{} MIG", whole.name)),
            uuid: instance.uuid()?,
            memory: instance.memory_info().ok().map(|memory| memory.total),
            mig: Some(mig),
            ..whole.clone()
        });
    }
    Ok(Some(instances))
}

/// nvml-wrapper has no methods for these two calls.
#[allow(unsafe_code)]
fn place_in(whole: &GpuDevice, instance: &Device) -> NvmlResult<Mig> {
    let library = instance.nvml().lib();
    let of_gpu = nvml_sym(library.nvmlDeviceGetGpuInstanceId.as_ref())?;
    let of_compute = nvml_sym(library.nvmlDeviceGetComputeInstanceId.as_ref())?;
    let (mut gpu, mut compute) = (0, 0);
    // SAFETY: the handle is valid for as long as `instance` borrows its NVML, and each call writes
    // one `unsigned` to a place that outlives it.
    unsafe {
        nvml_try(of_gpu(instance.handle(), &raw mut gpu))?;
        nvml_try(of_compute(instance.handle(), &raw mut compute))?;
    }
    Ok(Mig { parent: whole.uuid.clone(), gpu_instance: gpu, compute_instance: compute })
}

/// The name, under `/dev`, of the node that the driver's table gives for `capability`.
fn node_of(table: &str, capability: &str) -> Option<String> {
    let key = format!("{capability} ");
    let number = table.lines().find_map(|line| line.strip_prefix(&key))?;
    Some(format!("nvidia-caps/nvidia-cap{}", number.trim()))
}

/// The node without which NVML refuses to describe a whole GPU in MIG mode, if the caller may use it.
pub fn monitor_node(site: &Site) -> Option<String> {
    let name = node_of(&fs::read_to_string(&site.mig_table).ok()?, "monitor")?;
    let node = site.nodes.join(&name);
    nodes::make_if_absent(&node, &["-f", "/proc/driver/nvidia/capabilities/mig/monitor"]);
    if fs::File::open(node).is_ok() { Some(name) } else { None }
}

/// The names, under `/dev`, of the two nodes that open `mig` on the GPU with this `minor`.
pub fn nodes(site: &Site, minor: u32, mig: &Mig) -> Result<[String; 2]> {
    let table = fs::read_to_string(&site.mig_table).unwrap_or_default();
    let Mig { gpu_instance, compute_instance, .. } = mig;
    let node = |capability: String| {
        let key = format!("gpu{minor}/{capability}");
        let Some(name) = node_of(&table, &key) else {
            return Err(Error::host(format!("{} does not list {key}", site.mig_table.display()))
                .cure("MIG needs driver 450.80.02 or later, and its /proc/driver/nvidia-caps"));
        };
        let file = format!("/proc/driver/nvidia/capabilities/gpu{minor}/mig/{capability}");
        nodes::make_if_absent(&site.nodes.join(&name), &["-f", &file]);
        Ok(name)
    };
    let of_gpu = node(format!("gi{gpu_instance}/access"))?;
    Ok([of_gpu, node(format!("gi{gpu_instance}/ci{compute_instance}/access"))?])
}
