//! Runs one of sealrun's commands on another machine, through the system's `ssh`.
//!
//! The *client* is the machine with the checkout, and the *host* is the one that runs the suite. A *job*
//! is one command there, and makes one run, or one for each shard. The host has no daemon:
//!
//! ```text
//! client ── ssh ── server       lives as long as one connection, and keeps nothing in memory
//!                    └ supervisor     lives as long as the job, in a session of its own
//!                        └ launcher     such as `srun`, if `--via` names one
//!                            └ task       connects the job's files to an ordinary sealrun
//! ```
//!
//! They share only the files of the job's folder. So a new server can take over from one whose
//! connection was cut, and a task can be on any node that sees the same home folder.

pub mod client;
pub mod host;
mod messages;
mod notes;
mod transfer;
mod wire;
