//! Asks NVML what the host has.

use std::fs;
use std::path::PathBuf;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::Site;
use crate::error::{Error, Result};
use crate::files::path;
use crate::record::GpuDevice;

pub struct Found {
    /// The real path of the NVML that answered.
    pub library: PathBuf,
    pub driver: String,
    pub cuda: Option<String>,
    /// In NVML's order.
    pub devices: Vec<GpuDevice>,
}

pub fn query(site: &Site) -> Result<Found> {
    let ask = || -> std::result::Result<_, NvmlError> {
        let nvml = match &site.nvml {
            Some(library) => Nvml::builder().lib_path(library.as_os_str()).init()?,
            None => Nvml::init()?,
        };
        let mut devices = Vec::new();
        for index in 0..nvml.device_count()? {
            let device = match nvml.device_by_index(index) {
                // A scheduler keeps other jobs' GPUs from us.
                Err(NvmlError::NoPermission) => continue,
                other => other?,
            };
            devices.push(GpuDevice {
                name: device.name()?,
                uuid: device.uuid()?,
                minor: device.minor_number()?,
                memory: device.memory_info().ok().map(|memory| memory.total),
                compute_capability: device
                    .cuda_compute_capability()
                    .ok()
                    .map(|it| format!("{}.{}", it.major, it.minor)),
            });
        }
        let cuda = nvml
            .sys_cuda_driver_version()
            .ok()
            .map(|it| format!("{}.{}", it / 1000, it % 1000 / 10));
        Ok(Found {
            library: loaded_library().ok_or(NvmlError::LibraryNotFound)?,
            driver: nvml.sys_driver_version()?,
            cuda,
            devices,
        })
    };
    ask().map_err(|cause| explain(&cause, site))
}

/// Only the loader knows which of several copies it chose.
fn loaded_library() -> Option<PathBuf> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let names = maps
        .split(|&byte| byte == b'\n')
        .filter_map(|line| Some(&line[line.iter().position(|&byte| byte == b'/')?..]));
    names.map(path::from_bytes).find(|file| path::name(file).starts_with("libnvidia-ml.so"))
}

fn explain(cause: &NvmlError, site: &Site) -> Error {
    if site.nvml.is_some() {
        return Error::host(format!("cannot load the stub GPU driver: {cause}"))
            .cure("point SEALRUN_HOME at a file system that is not mounted `noexec`");
    }
    let (cause, cure) = match cause {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => (
            "the NVIDIA driver's libnvidia-ml.so.1 was not found".into(),
            "install the driver or add its folder to LD_LIBRARY_PATH; without a GPU, use \
             `--profile stub-gpu` or `--profile cpu`",
        ),
        NvmlError::LibRmVersionMismatch => {
            (cause.to_string(), "reboot, so that the kernel module matches the libraries")
        }
        _ => (format!("NVML says: {cause}"), "make `nvidia-smi` work for this user first"),
    };
    Error::host(format!("this profile needs a real NVIDIA GPU: {cause}")).cure(cure)
}
