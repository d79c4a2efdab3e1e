//! A run's folder: the files that it wrote, its evidence, the archive of that, and checking either.

mod archive;
mod arrival;
mod bundle;
pub mod carrying;
mod checksums;
pub mod gate;
mod killed;
mod locks;
mod opened;
mod origin;
mod out;
mod outputs;
mod pruning;
mod run_note;
mod runs;
pub mod signature;
mod statement;
mod sweeping;
mod written;

pub use arrival::ArrivingRun;
pub use bundle::{
    COVERAGE, JUNIT, LOG, PROOFS, RECORD, SETUP_LOG, folder_of_run, keep_suite_files, seal,
};
pub use killed::Recovery;
pub use opened::Evidence;
pub use out::{OutFolder, holds_evidence};
pub use outputs::{
    AllOutputs, Fate, HeldTotal, Keeping, KeptFile, ListedOutput, Output, RunEnding, Sorting,
};
pub use run_note::HoldingRules;
pub use runs::{RunFolder, Runs};
