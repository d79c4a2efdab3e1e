//! The project that a command works in: its checkout, its configuration and its runs. The clean-up
//! of runs and caches starts here.

mod cleanup;
pub mod configuration;
mod context;
pub mod grants;
pub mod holding;

pub use self::cleanup::{describe_total, drop_caches_of_runs, held_elsewhere};
pub use self::context::Context;

use tools::runners::{Gotestsum, Jest, Maven, Nextest, NodeTest, NpmScript, Vitest};
use tools::toolchains::{Node, OtherTools, Rust};

/// Every tool that sealrun knows. No other crate depends on `python`, so the rest of sealrun reaches
/// it only through these traits.
pub static TOOLS: tools::Tools = tools::Tools {
    language: &python::PythonSupport,
    ecosystems: &[&python::PythonSupport, &Rust, &Node, &OtherTools],
    runners: &[
        &python::Pytest,
        &Nextest,
        &Vitest,
        &Jest,
        &NodeTest,
        &NpmScript,
        &Gotestsum,
        &Maven,
    ],
};
