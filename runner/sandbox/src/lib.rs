//! All that needs Linux: isolation, the view of the host or of an image, the GPU, the network relay
//! and the observers.

#[cfg(not(target_os = "linux"))]
compile_error!("sealrun needs Linux namespaces: build it on Linux or WSL2");

#[allow(unsafe_code)]
mod backend;
mod container;
pub mod gpu;
pub mod host;
pub mod image;
pub mod network;
#[allow(unsafe_code)]
pub mod observe;
mod open_files;
mod processes;
mod threads;

use std::os::fd::AsRawFd;
use std::path::PathBuf;

pub use self::backend::*;

/// A path by which this process reaches what `descriptor` is open on, even in another namespace.
fn descriptor_path(descriptor: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}
