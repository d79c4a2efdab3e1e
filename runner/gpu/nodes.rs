//! The device nodes that the chosen GPUs need.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{Site, mig, probe};
use crate::model::GpuDevice;
use crate::model::plan::{Mount, MountKind};
use crate::util::error::{Error, Result};
use crate::util::files::path;

/// The driver makes some nodes on first use, which the sandbox has no right to do.
pub fn make_if_absent(node: &Path, arguments: &[&str]) {
    if !node.exists() {
        let mut modprobe = Command::new("nvidia-modprobe");
        modprobe.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // If it is absent or fails, the node is reported as missing.
        let _ = modprobe.status();
    }
}

/// `libcuda` is the driver's.
pub fn mounts(site: &Site, devices: &[GpuDevice], libcuda: &Path) -> Result<Vec<Mount>> {
    let names = if site.is_wsl() { ["dxg".into()].into() } else { names(site, devices, libcuda)? };
    let mount = |name: String| {
        let source = path::resolve(&site.nodes.join(&name)).real;
        Mount::new(Path::new("/dev").join(name), MountKind::Device(source))
    };
    Ok(names.into_iter().map(mount).collect())
}

fn names(site: &Site, devices: &[GpuDevice], libcuda: &Path) -> Result<BTreeSet<String>> {
    let uvm = site.nodes.join("nvidia-uvm");
    make_if_absent(&uvm, &["-u", "-c=0"]);
    if !uvm.exists() {
        // Without `nvidia-modprobe`, the first `cuInit` creates the node. If that fails too, the
        // node is reported as missing below.
        probe::works_outside(libcuda);
    }
    let mut names = BTreeSet::from(["nvidiactl", "nvidia-uvm"].map(String::from));
    for device in devices {
        // A GPU's node is numbered by its minor, which is not its index.
        let minor = device.minor.ok_or_else(|| {
            Error::host(format!("NVML gives no device node for the {}", device.name))
                .cure("on WSL2, /dev/dxg must exist; in a container, start it with `--gpus all`")
        })?;
        names.insert(format!("nvidia{minor}"));
        if let Some(instance) = &device.mig {
            names.extend(mig::nodes(site, minor, instance)?);
        }
    }
    if let Some(missing) =
        names.iter().map(|name| site.nodes.join(name)).find(|node| !node.exists())
    {
        return Err(Error::host(format!("the GPU's device node {} is missing", missing.display()))
            .cure("run `sudo nvidia-modprobe -u -c=0`, or start the container with its GPUs"));
    }
    let optional = ["nvidia-uvm-tools", "nvidia-modeset"].map(String::from);
    names.extend(optional.into_iter().filter(|name| site.nodes.join(name).exists()));
    Ok(names)
}
