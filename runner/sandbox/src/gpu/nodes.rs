//! The device nodes that the chosen GPUs need.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};

use super::nvml::{Card, WorkingCard};
use super::{Site, mig, probe};
use crate::container;
use common::{Error, Result};
use files::{path, tree};
use model::GpuDevice;

/// The driver makes some nodes on first use, which the sandbox has no right to do.
pub fn make_if_absent(node: &Path, arguments: &[&str]) {
    if !node.exists() {
        let mut modprobe = Command::new("nvidia-modprobe");
        modprobe.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // If it is absent or fails, the node is reported as missing.
        let _ = modprobe.status();
    }
}

/// Each node is by its name under `/dev`.
pub struct Nodes {
    /// CUDA cannot use the chosen GPUs without these.
    pub needed: BTreeSet<String>,
    pub optional: BTreeSet<String>,
}

impl Nodes {
    /// `libcuda` is the driver's. With `shows_all`, the GPUs that were not chosen get their nodes too.
    pub fn find(
        site: &Site,
        cards: &[Card],
        chosen: &[GpuDevice],
        shows_all: bool,
        libcuda: &Path,
    ) -> Result<Self> {
        if site.is_wsl() {
            return Ok(Self { needed: ["dxg".into()].into(), optional: BTreeSet::new() });
        }
        let needed = needed(site, chosen, libcuda)?;
        let mut optional = BTreeSet::from(["nvidia-uvm-tools", "nvidia-modeset"].map(String::from));
        let mut has_mig = false;
        for card in cards.iter().filter_map(Card::working) {
            if shows_all || chosen.iter().any(|device| is_on(device, card)) {
                if site.is_real {
                    optional.extend(render_nodes(card));
                }
                has_mig |= card.instances.is_some();
            }
            if shows_all {
                // CUDA counts only the GPUs that it can open, so the indices stay only if all are there.
                for device in card.instances.iter().flatten().chain([&card.device]) {
                    optional.extend(of_device(site, device).unwrap_or_default());
                }
            }
        }
        if has_mig {
            optional.extend(mig::monitor_node(site));
        }
        optional.retain(|name| site.nodes.join(name).exists());
        Ok(Self { needed, optional })
    }
}

pub fn is_on(device: &GpuDevice, card: &WorkingCard) -> bool {
    *device.mig.as_ref().map_or(&device.uuid, |mig| &mig.parent) == card.device.uuid
}

/// The nodes through which EGL and Vulkan draw without a display.
fn render_nodes(card: &WorkingCard) -> Vec<String> {
    let Some(address) = &card.pci_address else { return Vec::new() };
    let entries = tree::children_if_any(format!("/sys/bus/pci/devices/{address}/drm").as_ref());
    let names = entries.iter().map(|entry| path::name(entry));
    names.filter(|name| name.starts_with("renderD")).map(|name| format!("dri/{name}")).collect()
}

fn of_device(site: &Site, device: &GpuDevice) -> Result<Vec<String>> {
    // A GPU's node is numbered by its minor, which is not its index.
    let minor = device.minor.ok_or_else(|| {
        let in_container = container::how_to_allow(&[container::GPUS]);
        Error::host(format!("NVML gives no device node for the {}", device.name))
            .cure(format!("on WSL2, /dev/dxg must exist; otherwise, {in_container}"))
    })?;
    let mut names = vec![format!("nvidia{minor}")];
    if let Some(instance) = &device.mig {
        names.extend(mig::nodes(site, minor, instance)?);
    }
    Ok(names)
}

fn needed(site: &Site, devices: &[GpuDevice], libcuda: &Path) -> Result<BTreeSet<String>> {
    let uvm = site.nodes.join("nvidia-uvm");
    make_if_absent(&uvm, &["-u", "-c=0"]);
    if !uvm.exists() {
        // Without `nvidia-modprobe`, the first `cuInit` creates the node. If that fails too, the
        // node is reported as missing below.
        probe::works_outside(libcuda);
    }
    let mut names = BTreeSet::from(["nvidiactl", "nvidia-uvm"].map(String::from));
    for device in devices {
        names.extend(of_device(site, device)?);
    }
    let mut nodes = names.iter().map(|name| site.nodes.join(name));
    if let Some(missing) = nodes.find(|node| !node.exists()) {
        return Err(Error::host(format!("the GPU's device node {} is missing", missing.display()))
            .cure("run `sudo nvidia-modprobe -u -c=0`, or start the container with its GPUs"));
    }
    Ok(names)
}
