//! Helpers that know nothing about test suites.

pub mod cache;
pub mod container;
pub mod digest;
pub mod error;
pub mod files;
pub mod hashes;
pub mod own_process;
pub mod parallel;
pub mod pattern;
pub mod privacy;
pub mod progress;
#[cfg(test)]
pub mod random_input;
pub mod redact;
pub mod stat_trust;
pub mod state;
pub mod text;
pub mod text_id;
