//! Lays the stub driver out as an installed one, for discovery to find.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::Site;
use crate::error::{Context, Result};

pub const UUID: &str = env!("STUB_DEVICE_UUID");
const VERSION: &str = env!("STUB_DRIVER_VERSION");
const LIBRARIES: [(&str, &[u8]); 2] = [
    ("libnvidia-ml", include_bytes!(concat!(env!("OUT_DIR"), "/libnvidia-ml.so.1"))),
    ("libcuda", include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so.1"))),
];

pub fn unpack(folder: &Path) -> Result<Site> {
    let (libraries, nodes) = (folder.join("lib"), folder.join("dev"));
    let write = || -> io::Result<()> {
        fs::create_dir_all(&libraries)?;
        fs::create_dir_all(&nodes)?;
        for (stem, bytes) in LIBRARIES {
            let name = format!("{stem}.so.{VERSION}");
            fs::write(libraries.join(&name), bytes)?;
            symlink(name, libraries.join(format!("{stem}.so.1")))?;
        }
        // Only root could make real nodes; these are character devices that do nothing.
        ["nvidia0", "nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"]
            .iter()
            .try_for_each(|name| symlink("/dev/null", nodes.join(name)))
    };
    write().cannot_at("unpack the stub GPU driver in", folder)?;
    Ok(Site { nvml: Some(libraries.join("libnvidia-ml.so.1")), nodes })
}
