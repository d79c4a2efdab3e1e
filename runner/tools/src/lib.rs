//! What sealrun knows of toolchains and test runners.

pub mod runners;
pub mod toolchains;
