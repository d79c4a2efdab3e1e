//! One file a verb. Each returns the exit status.

pub mod doctor;
pub mod golden;
pub mod run;
pub mod take;
