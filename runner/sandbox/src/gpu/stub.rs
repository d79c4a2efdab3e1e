//! Lays the stub driver out as an installed one, for discovery to find, and knows it again.

use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use memchr::memmem;

use super::Site;
use common::{Error, Result, Sha256, digest};
use files::{OrCannot, path, tree};
use model::GpuDevice;
use model::config::StubDevice;

/// Every UUID of the stub starts so, after `GPU-` or `MIG-`.
const UUID: &str = "57ab57ab-57ab-57ab-57ab-57ab57ab";
const VERSION: &str = env!("STUB_DRIVER_VERSION");
const NVML: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libnvidia-ml.so.1"));
const CUDA: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so.1"));
const SMI: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/nvidia-smi"));
/// Many times the size of the stub's files, and far below that of a real driver's.
const LARGEST: u64 = 256 << 10;

/// Whether `file` is a part of the stub, whatever its name or place.
pub fn is_stub(mut file: File) -> bool {
    let mut bytes = Vec::new();
    let is_small = file.metadata().is_ok_and(|metadata| metadata.len() <= LARGEST);
    let marks = [env!("STUB_MARK"), UUID];
    is_small
        && file.read_to_end(&mut bytes).is_ok()
        && marks.iter().any(|mark| memmem::find(&bytes, mark.as_bytes()).is_some())
}

/// Whether a file with this hash is a part of this very build's stub.
pub fn is_stub_digest(sha256: &Sha256) -> bool {
    [NVML, CUDA, SMI].iter().any(|file| digest::sha256_bytes(file) == *sha256)
}

/// Whether a library of this name stands in for the driver, as the stub's do.
pub fn has_drivers_name(library: &Path) -> bool {
    ["libcuda.so", "libnvidia-ml.so"].iter().any(|stem| path::name(library).starts_with(stem))
}

/// One line of the description that `nvml.c` reads.
struct DeviceLine {
    uuid: String,
    rest: String,
}

pub struct Stub {
    lines: Vec<DeviceLine>,
    pub site: Site,
}

impl Stub {
    /// With no `devices`, it has Colab's T4.
    pub fn unpack(folder: &Path, devices: &[StubDevice]) -> Result<Self> {
        let site = Site {
            is_real: false,
            nvml: vec![Some(folder.join("lib/libnvidia-ml.so.1"))],
            libraries: Vec::new(),
            programs: vec![folder.join("bin")],
            nodes: folder.join("dev"),
            mig_table: folder.join("mig-minors"),
        };
        let t4 = [StubDevice::default()];
        let mut lines = Vec::new();
        let mut nodes =
            Vec::from(["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"].map(String::from));
        let mut table = String::new();
        for (index, device) in (0..).zip(if devices.is_empty() { &t4 } else { devices }) {
            let StubDevice { name, memory, compute_capability, .. } = device;
            let minor = device.minor.unwrap_or(index);
            let end = if index == 0 { "57ab".into() } else { format!("{index:04}") };
            let rest = format!("{minor} {} {compute_capability} {name}", memory.0);
            lines.push(DeviceLine { uuid: format!("GPU-{UUID}{end}"), rest });
            nodes.push(format!("nvidia{minor}"));
            for (id, slice) in (1..).zip(&device.mig) {
                let rest =
                    format!("{id} {} {compute_capability} {name} MIG {}", slice.memory, slice.name);
                lines.push(DeviceLine { uuid: format!("MIG-{UUID}{index:02}{id:02}"), rest });
                for (offset, capability) in [(0, "access"), (1, "ci0/access")] {
                    // The driver's own numbering.
                    let number = 3 + 135 * minor + 9 * id + offset;
                    let _ = writeln!(table, "gpu{minor}/gi{id}/{capability} {number}");
                    nodes.push(format!("nvidia-caps/nvidia-cap{number}"));
                }
            }
        }
        let lay_out = || -> io::Result<()> {
            for name in ["lib", "bin", "dev/nvidia-caps"] {
                fs::create_dir_all(folder.join(name))?;
            }
            fs::write(&site.mig_table, table)?;
            fs::write(folder.join(format!("lib/libcuda.so.{VERSION}")), CUDA)?;
            symlink(format!("libnvidia-ml.so.{VERSION}"), folder.join("lib/libnvidia-ml.so.1"))?;
            // Only root could make real nodes; these are character devices that do nothing.
            nodes.iter().try_for_each(|name| symlink("/dev/null", site.nodes.join(name)))
        };
        lay_out().cannot_at("unpack the stub GPU driver in", folder)?;
        describe(folder, lines.iter())?;
        Ok(Self { lines, site })
    }

    /// Leaves only the `chosen` devices, as a real NVML lists only those whose nodes it finds.
    pub fn keep_only(&self, folder: &Path, chosen: &[GpuDevice]) -> Result<()> {
        let parents = chosen.iter().filter_map(|device| Some(&device.mig.as_ref()?.parent));
        let uuids = Vec::from_iter(chosen.iter().map(|device| &device.uuid).chain(parents));
        describe(folder, self.lines.iter().filter(|line| uuids.contains(&&line.uuid)))
    }
}

/// Writes the files that list the devices.
fn describe<'a>(folder: &Path, lines: impl Iterator<Item = &'a DeviceLine>) -> Result<()> {
    let text: String = lines.map(|DeviceLine { uuid, rest }| format!("{uuid} {rest}\n")).collect();
    let capacity = env!("STUB_CAPACITY").parse().unwrap_or(0);
    if text.len() >= capacity {
        return Err(Error::usage("`stub.devices` describes more than the stub has room for")
            .cure("list fewer devices, or shorten their names"));
    }
    for (name, compiled) in
        [(format!("lib/libnvidia-ml.so.{VERSION}"), NVML), ("bin/nvidia-smi".into(), SMI)]
    {
        let mut bytes = compiled.to_vec();
        let at = memmem::find(compiled, env!("STUB_PLACEHOLDER").as_bytes());
        let place = &mut bytes[at.expect("the build puts the placeholder in")..][..capacity];
        place.fill(0);
        place[..text.len()].copy_from_slice(text.as_bytes());
        let file = folder.join(name);
        // A new file, since this process may still have the old one mapped.
        tree::remove(&file)
            .and_then(|()| fs::write(&file, bytes))
            .and_then(|()| files::set_mode(&file, 0o755))
            .cannot_at("write", &file)?;
    }
    Ok(())
}
