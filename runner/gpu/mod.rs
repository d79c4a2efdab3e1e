//! NVML discovery: from a profile's need to devices, driver files and variables.

mod driver;
mod nvml;
mod select;
mod stub;

use std::path::{Path, PathBuf};

use crate::config::GpuNeed;
use crate::error::{Error, Result};
use crate::plan::{Environment, Mount, MountKind};
use crate::record::{self, GpuMode};

/// Where the suite finds the driver, whatever the host's layout.
const LIBRARIES: &str = "/run/sealrun/gpu/lib";
const PROGRAMS: &str = "/run/sealrun/gpu/bin";
const DRIVER_STATE: &str = "/proc/driver/nvidia";

/// Where to look for a driver. This is all that tells the stub from a real one.
struct Site {
    /// The NVML to load; the loader's choice if none.
    nvml: Option<PathBuf>,
    nodes: PathBuf,
}

#[derive(Default)]
pub struct Passthrough {
    pub facts: record::Gpu,
    pub mounts: Vec<Mount>,
}

/// Finds what `need` asks for. The stub is unpacked under `scratch`.
pub fn discover(need: &GpuNeed, scratch: &Path) -> Result<Passthrough> {
    let site = match need.mode {
        GpuMode::None => None,
        GpuMode::Stub => Some(stub::unpack(&scratch.join("stub-gpu"))?),
        GpuMode::Real => Some(Site { nvml: None, nodes: "/dev".into() }),
    };
    let mut passthrough =
        site.map_or_else(|| Ok(Passthrough::default()), |site| pass_through(&site, need))?;
    if need.mode != GpuMode::Real && Path::new(DRIVER_STATE).exists() {
        passthrough.mounts.push(Mount::new(DRIVER_STATE, MountKind::Mask));
    }
    Ok(passthrough)
}

fn pass_through(site: &Site, need: &GpuNeed) -> Result<Passthrough> {
    let found = nvml::query(site)?;
    let mut devices = found.devices;
    if need.mode == GpuMode::Real {
        if devices.iter().any(|device| device.uuid == stub::UUID) {
            return Err(Error::host(format!(
                "this profile needs a real GPU, and {} is sealrun's stub",
                found.library.display()
            ))
            .cure("take its folder off LD_LIBRARY_PATH, or use `--profile stub-gpu`"));
        }
        devices =
            select::allocated(devices, std::env::var("CUDA_VISIBLE_DEVICES").ok().as_deref())?;
    }
    if let Some(model) = &need.model {
        let is_model = |name: &str| name.split([' ', '-']).any(|word| word == model);
        if let Some(other) = devices.iter().find(|device| !is_model(&device.name)) {
            return Err(Error::host(format!(
                "this profile needs a {model}, and the GPU is a {}",
                other.name
            ))
            .cure("use `--profile gpu` for any NVIDIA GPU"));
        }
    }
    let mut mounts = driver::nodes(&site.nodes, &devices)?;
    mounts.extend(driver::libraries(&found.library, &found.driver)?);
    if site.nvml.is_none() {
        mounts.extend(driver::programs());
    }
    let facts =
        record::Gpu { mode: need.mode, driver: Some(found.driver), cuda: found.cuda, devices };
    Ok(Passthrough { facts, mounts })
}

impl Passthrough {
    /// Puts the driver first on the search paths, and names the GPUs that are there.
    pub fn add_variables(&self, env: &mut Environment) {
        if self.facts.mode == GpuMode::None {
            return;
        }
        crate::plan::prepend(env, "LD_LIBRARY_PATH", Path::new(LIBRARIES));
        if self.mounts.iter().any(|mount| mount.target.starts_with(PROGRAMS)) {
            crate::plan::prepend(env, "PATH", Path::new(PROGRAMS));
        }
        // Indices shift when only some GPUs are there. UUIDs do not.
        if self.facts.mode == GpuMode::Real && std::env::var_os("CUDA_VISIBLE_DEVICES").is_some() {
            let uuids: Vec<_> =
                self.facts.devices.iter().map(|device| device.uuid.as_str()).collect();
            env.insert("CUDA_VISIBLE_DEVICES".into(), uuids.join(",").into());
        }
    }
}
