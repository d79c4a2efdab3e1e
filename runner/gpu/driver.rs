//! The device nodes and files that make up a driver.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{LIBRARIES, PROGRAMS};
use crate::error::{Context, Error, Result};
use crate::files::{path, tree};
use crate::plan::{Mount, MountKind};
use crate::record::GpuDevice;

pub fn nodes(folder: &Path, devices: &[GpuDevice]) -> Result<Vec<Mount>> {
    // The driver makes this node on first use, which the sandbox has no right to do.
    if !folder.join("nvidia-uvm").exists() {
        let _ = Command::new("nvidia-modprobe")
            .args(["-u", "-c=0"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status();
    }
    // A GPU's node is numbered by its minor, which is not its index.
    let mut names: Vec<_> =
        devices.iter().map(|device| format!("nvidia{}", device.minor)).collect();
    names.extend(["nvidiactl", "nvidia-uvm"].map(String::from));
    if let Some(missing) = names.iter().map(|name| folder.join(name)).find(|node| !node.exists()) {
        return Err(Error::host(format!("the GPU's device node {} is missing", missing.display()))
            .cure("run `sudo nvidia-modprobe -u -c=0`, or start the container with its GPUs"));
    }
    names.extend(["nvidia-uvm-tools", "nvidia-modeset"].map(String::from));
    names.retain(|name| folder.join(name).exists());
    let mount = |name: String| {
        Mount::new(
            Path::new("/dev").join(&name),
            MountKind::Device(path::resolve(&folder.join(name)).real),
        )
    };
    Ok(names.into_iter().map(mount).collect())
}

/// Every library of this driver version that lies beside `nvml`, with its links. Going by version
/// keeps up with new libraries, and passes over the decoy copies of libcuda in CUDA toolkits.
pub fn libraries(nvml: &Path, version: &str) -> Result<Vec<Mount>> {
    let folder = path::parent(nvml);
    let suffix = format!(".so.{version}");
    let mut entries = BTreeMap::new();
    for entry in tree::children(folder).cannot_at("list", folder)? {
        let real = path::resolve(&entry).real;
        let name = path::name(&real).to_owned();
        if (name.ends_with(&suffix) || name.starts_with("libnvidia-nvvm70.so.")) && real.is_file() {
            entries.insert(path::name(&entry).to_owned(), MountKind::Symlink(name.clone().into()));
            entries.insert(name, MountKind::ReadOnly(real));
        }
    }
    for (link, stem) in [
        ("libcuda.so", "libcuda"),
        ("libcuda.so.1", "libcuda"),
        ("libnvidia-ml.so.1", "libnvidia-ml"),
    ] {
        let library = format!("{stem}{suffix}");
        if !entries.contains_key(&library) {
            return Err(Error::host(format!("the driver in {} lacks {library}", folder.display()))
                .cure(
                    "install the driver's compute libraries, in the version of its kernel module",
                ));
        }
        entries.insert(link.to_owned(), MountKind::Symlink(library.into()));
    }
    Ok(entries
        .into_iter()
        .map(|(name, kind)| Mount::new(Path::new(LIBRARIES).join(name), kind))
        .collect())
}

pub fn programs() -> Option<Mount> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let found: PathBuf = std::env::split_paths(&search)
        .map(|folder| folder.join("nvidia-smi"))
        .find(|file| file.is_file())?;
    Some(Mount::new(
        Path::new(PROGRAMS).join("nvidia-smi"),
        MountKind::ReadOnly(path::resolve(&found).real),
    ))
}
