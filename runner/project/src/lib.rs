//! The project that a command works in: its checkout, its configuration and its runs. The clean-up
//! of runs and caches starts here.

pub mod configuration;
mod context;
mod disk_space;
pub mod holding;
mod housekeeping;

pub use self::context::Context;
pub use self::disk_space::{describe_total, drop_caches_of_runs, held_elsewhere};
