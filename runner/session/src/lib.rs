//! Takes a request to run a suite to its verdict. A request goes through these modules in order, and
//! each imports only from those before it:
//!
//! ```text
//! request      reads the configuration, and makes the run's folder
//! preflight    examines the host, the work tree, the artifacts and the GPU, once
//! planning     works that into the plan of a sandbox
//! setup        builds the project with `setup.command`, or finds that build again
//! caches       finds and keeps what saves a later run work
//! attempt      runs the suite in a sandbox, as often as a command needs
//! outside      knows what the sandbox lacks of the caller's, for `explain` to try
//! conclusion   has the facts judged, and writes the evidence and the summary
//! ```
//!
//! Each stage returns facts, and leaves it to the verdict to say what follows from them.

mod attempt;
mod caches;
mod conclusion;
mod outside;
mod planning;
mod preflight;
mod request;
mod setup;

pub use self::attempt::{Attempt, AttemptSpec, Experiment, ExperimentResult, Session, Writes};
pub use self::conclusion::{
    LocalCheck, ProjectToSend, carry_out, check_before_sending, diagnose, held_files, preview,
    without_evidence,
};
pub use self::outside::{Outside, Seeker};
pub use self::request::{Invocation, Options, Request};
