//! All that this crate does in one way on Linux, and in another elsewhere. The two modules have the
//! same items.

#[cfg(all(target_os = "linux", not(feature = "as-if-not-linux")))]
#[path = "linux/mod.rs"]
mod chosen;
#[cfg(any(not(target_os = "linux"), feature = "as-if-not-linux"))]
#[path = "elsewhere.rs"]
mod chosen;

pub use self::chosen::*;
