//! One file a verb. Each returns the exit status.

pub mod golden;
pub mod run;
pub mod take;
