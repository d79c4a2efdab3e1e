//! Asks NVML what the host has.

use std::fs;
use std::path::{Path, PathBuf};

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, Nvml};

use super::{GRANT_ACCESS, MATCH_VERSIONS, Site, mig, unavailable};
use crate::container;
use common::Error;
use files::path;
use model::GpuDevice;

pub type NvmlResult<T> = Result<T, NvmlError>;

pub struct Driver {
    /// The real path of the NVML that answered.
    pub library: PathBuf,
    pub driver: String,
    pub cuda: Option<String>,
    /// In NVML's order, which is the PCI bus's.
    pub cards: Vec<Card>,
}

/// One of the GPUs that NVML counts.
pub enum Card {
    Working(WorkingCard),
    /// NVML cannot describe it, as when it has fallen off the bus. It still takes up an index.
    Failed {
        cause: String,
    },
}

pub struct WorkingCard {
    pub device: GpuDevice,
    /// Present in MIG mode, where CUDA can use nothing but these.
    pub instances: Option<Vec<GpuDevice>>,
    /// As sysfs spells it.
    pub pci_address: Option<String>,
}

impl Card {
    pub fn working(&self) -> Option<&WorkingCard> {
        match self {
            Self::Working(card) => Some(card),
            Self::Failed { .. } => None,
        }
    }

    /// What CUDA can use of it.
    pub fn usable(&self) -> &[GpuDevice] {
        let Some(card) = self.working() else { return &[] };
        card.instances.as_deref().unwrap_or(std::slice::from_ref(&card.device))
    }
}

/// Asks the first of the site's libraries that works.
pub fn query(site: &Site) -> NvmlResult<Driver> {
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

fn ask(library: Option<&Path>) -> NvmlResult<Driver> {
    let nvml = match library {
        Some(library) => Nvml::builder().lib_path(library.as_os_str()).init()?,
        None => Nvml::init()?,
    };
    let mut cards = Vec::new();
    for index in 0..nvml.device_count()? {
        match nvml.device_by_index(index).and_then(|handle| describe(&handle)) {
            Ok(card) => cards.push(Card::Working(card)),
            // A scheduler keeps other jobs' GPUs from us.
            Err(NvmlError::NoPermission) => {}
            Err(cause) => cards.push(Card::Failed { cause: cause.to_string() }),
        }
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

fn describe(handle: &Device) -> NvmlResult<WorkingCard> {
    let capability = handle.cuda_compute_capability().ok();
    let device = GpuDevice {
        name: name(handle)?,
        uuid: handle.uuid()?,
        #[cfg(not(target_os = "linux"))]
        minor: None,
        #[cfg(target_os = "linux")]
        minor: match handle.minor_number() {
            // WSL2 has no node for each GPU.
            Err(NvmlError::NotSupported) => None,
            other => Some(other?),
        },
        // A GPU that shares the host's memory has no figure, and a MIG parent may not tell us.
        memory: handle.memory_info().ok().map(|memory| memory.total),
        compute_capability: capability
            .map(|version| format!("{}.{}", version.major, version.minor)),
        mig: None,
    };
    // NVML gives the domain eight digits and capitals, where sysfs has at least four and none.
    let pci_address = handle.pci_info().ok().and_then(|pci| {
        let (_, rest) = pci.bus_id.split_once(':')?;
        Some(format!("{:04x}:{}", pci.domain, rest.to_lowercase()))
    });
    Ok(WorkingCard { instances: mig::instances(handle, &device)?, device, pci_address })
}

/// Some drivers give a name that is not UTF-8, which nvml-wrapper's own method refuses.
#[allow(unsafe_code)]
fn name(handle: &Device) -> NvmlResult<String> {
    const CAPACITY: u32 = 96;
    let get_name = nvml_sym(handle.nvml().lib().nvmlDeviceGetName.as_ref())?;
    let mut buffer = [0u8; CAPACITY as usize];
    // SAFETY: the handle is valid for as long as it borrows its NVML, and the call writes at most
    // `CAPACITY` bytes.
    unsafe { nvml_try(get_name(handle.handle(), buffer.as_mut_ptr().cast(), CAPACITY))? };
    Ok(path::text(path::from_bytes(buffer.split(|&byte| byte == 0).next().unwrap_or_default())))
}

/// Only the loader knows which of several copies it chose.
pub fn loaded_library(stem: &str) -> Option<PathBuf> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let name = |line: &[u8]| Some(path::from_bytes(&line[memchr::memchr(b'/', line)?..]));
    let mut names = maps.split(|&byte| byte == b'\n').filter_map(name);
    names.find(|file| path::name(file).starts_with(stem))
}

pub fn explain(cause: &NvmlError) -> Error {
    if is_absent(cause) {
        return unavailable("the NVIDIA driver's libnvidia-ml.so.1 was not found").cure(
            "install the driver or add its folder to LD_LIBRARY_PATH; on Colab, choose a GPU \
             under Runtime > Change runtime type; without a GPU, use `--profile stub-gpu` or \
             `--profile cpu`",
        );
    }
    match cause {
        NvmlError::DriverNotLoaded => {
            let in_container = container::how_to_allow(&[container::GPUS]);
            unavailable("NVML finds no running driver")
                .cure(format!("run `sudo modprobe nvidia`, or {in_container}"))
        }
        NvmlError::NoPermission => unavailable("this user may not open the GPU").cure(GRANT_ACCESS),
        NvmlError::LibRmVersionMismatch => {
            unavailable("the driver's libraries and its kernel module differ in version")
                .cure(MATCH_VERSIONS)
        }
        _ => unavailable(format!("NVML says: {cause}"))
            .cure("make `nvidia-smi` work for this user first"),
    }
}
