//! A run's folder, and the evidence in it.

mod bundle;
mod runs;

pub use bundle::{JUNIT, LOG, OutFolder, SUITE_FILES, holds_evidence, seal};
pub use runs::{RunFolder, Runs};
