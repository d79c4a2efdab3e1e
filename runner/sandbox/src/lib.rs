//! All that needs Linux: isolation, the view of the host or of an image, the GPU, the network relay
//! and the observers.
//!
//! On another system the crate has the same interface, so that its callers need no `cfg`. The modules
//! in `elsewhere/` then stand in for three of Linux's, and refuse to make a sandbox.

// The other modules keep the parts that only those three use.
#![cfg_attr(not(has_sandbox), allow(dead_code))]

#[allow(unsafe_code)]
#[cfg_attr(not(has_sandbox), path = "elsewhere/backend.rs")]
mod backend;
mod container;
mod data;
pub mod gpu;
pub mod host;
pub mod image;
#[cfg_attr(not(has_sandbox), path = "elsewhere/network.rs")]
pub mod network;
#[allow(unsafe_code)]
#[cfg_attr(not(has_sandbox), path = "elsewhere/observe.rs")]
pub mod observe;
mod open_files;
mod processes;
#[allow(unsafe_code)]
mod signals;
mod threads;

use std::os::fd::AsRawFd;
use std::path::PathBuf;

pub use self::backend::*;
pub use self::data::{Ending, Needs, Touched, Write};
pub use self::signals::{expect_children, hold_interruptions, interruption};

/// A path by which this process reaches what `descriptor` is open on, even in another namespace.
fn descriptor_path(descriptor: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}
