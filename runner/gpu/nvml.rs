//! Asks NVML what the host has.

use std::fs;
use std::path::{Path, PathBuf};

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::{Site, mig};
use crate::model::GpuDevice;
use crate::util::error::{Error, Result};
use crate::util::files::path;

pub struct Driver {
    /// The real path of the NVML that answered.
    pub library: PathBuf,
    pub driver: String,
    pub cuda: Option<String>,
    /// In NVML's order, which is the PCI bus's.
    pub cards: Vec<Card>,
}

pub struct Card {
    pub device: GpuDevice,
    /// Present in MIG mode, where CUDA can use nothing but these.
    pub instances: Option<Vec<GpuDevice>>,
}

/// Asks the first of the site's libraries that works.
pub fn query(site: &Site) -> std::result::Result<Driver, NvmlError> {
    let mut failure = NvmlError::LibraryNotFound;
    for library in &site.nvml {
        let answer = ask(library.as_deref());
        tracing::debug!(?library, failure = ?answer.as_ref().err(), "asked NVML");
        match answer {
            Ok(found) => return Ok(found),
            Err(cause) if is_absent(&failure) => failure = cause,
            Err(_) => {}
        }
    }
    Err(failure)
}

fn is_absent(error: &NvmlError) -> bool {
    matches!(error, NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound)
}

fn ask(library: Option<&Path>) -> std::result::Result<Driver, NvmlError> {
    let nvml = match library {
        Some(library) => Nvml::builder().lib_path(library.as_os_str()).init()?,
        None => Nvml::init()?,
    };
    let mut cards = Vec::new();
    for index in 0..nvml.device_count()? {
        let handle = match nvml.device_by_index(index) {
            // A scheduler keeps other jobs' GPUs from us.
            Err(NvmlError::NoPermission) => continue,
            other => other?,
        };
        let device = describe(&handle)?;
        cards.push(Card { instances: mig::instances(&handle, &device)?, device });
    }
    let cuda = nvml.sys_cuda_driver_version().ok();
    let library =
        library.map(|file| path::resolve(file).real).or_else(|| loaded_library("libnvidia-ml.so"));
    Ok(Driver {
        library: library.ok_or(NvmlError::LibraryNotFound)?,
        driver: nvml.sys_driver_version()?,
        cuda: cuda.map(|version| format!("{}.{}", version / 1000, version % 1000 / 10)),
        cards,
    })
}

fn describe(handle: &Device) -> std::result::Result<GpuDevice, NvmlError> {
    let capability = handle.cuda_compute_capability().ok();
    Ok(GpuDevice {
        name: handle.name()?,
        uuid: handle.uuid()?,
        minor: match handle.minor_number() {
            // WSL2 has no node for each GPU.
            Err(NvmlError::NotSupported) => None,
            other => Some(other?),
        },
        memory: handle.memory_info().ok().map(|memory| memory.total),
        compute_capability: capability
            .map(|version| format!("{}.{}", version.major, version.minor)),
        mig: None,
    })
}

/// Only the loader knows which of several copies it chose.
pub fn loaded_library(stem: &str) -> Option<PathBuf> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let names = maps
        .split(|&byte| byte == b'\n')
        .filter_map(|line| Some(&line[line.iter().position(|&byte| byte == b'/')?..]));
    names.map(path::from_bytes).find(|file| path::name(file).starts_with(stem))
}

pub fn explain<T>(cause: &NvmlError) -> Result<T> {
    let (cause, cure) = match cause {
        _ if is_absent(cause) => (
            "the NVIDIA driver's libnvidia-ml.so.1 was not found".into(),
            "install the driver or add its folder to LD_LIBRARY_PATH; on Colab, choose a GPU \
             under Runtime > Change runtime type; without a GPU, use `--profile stub-gpu` or \
             `--profile cpu`",
        ),
        NvmlError::DriverNotLoaded => (
            "NVML finds no running driver".into(),
            "run `sudo modprobe nvidia`, or start the container with `--gpus all`",
        ),
        NvmlError::NoPermission => ("this user may not open the GPU".into(), super::GRANT_ACCESS),
        NvmlError::LibRmVersionMismatch => (
            "the driver's libraries and its kernel module differ in version".into(),
            super::MATCH_VERSIONS,
        ),
        _ => (format!("NVML says: {cause}"), "make `nvidia-smi` work for this user first"),
    };
    Err(Error::host(format!("{}{cause}", super::NEEDED)).cure(cure))
}
