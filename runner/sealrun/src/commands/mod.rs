//! One file a verb. Each returns the exit status.

pub mod base;
pub mod bisect;
pub mod cache;
pub mod diff;
pub mod discard;
pub mod doctor;
pub mod evidence;
pub mod evidence_push;
pub mod explain;
pub mod gate;
pub mod golden;
pub mod image;
pub mod init;
pub mod merge;
mod named_evidence;
mod narrow;
pub mod other_host;
pub mod pin;
pub mod prove;
pub mod run;
pub mod schema;
pub mod show;
pub mod take;
