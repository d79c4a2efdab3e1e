//! A run's folder, the evidence in it, its archive, and checking either.

mod archive;
mod bundle;
mod checksums;
pub mod gate;
mod killed;
mod opened;
mod origin;
mod out;
mod pruning;
mod runs;
pub mod signature;
mod statement;
mod sweeping;

pub use bundle::{COVERAGE, JUNIT, LOG, PROOFS, folder_of_run, keep_suite_files, seal};
pub use opened::Evidence;
pub use out::{OutFolder, holds_evidence};
pub use runs::{RunFolder, Runs};
