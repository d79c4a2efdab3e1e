//! The project that a command works in: its checkout, its configuration and its runs. The clean-up
//! of runs and caches starts here.

mod cleanup;
pub mod configuration;
mod context;
pub mod holding;

pub use self::cleanup::{describe_total, drop_caches_of_runs, held_elsewhere};
pub use self::context::Context;
