//! sealrun runs a test suite so that the run cannot damage anything, and so that a green result
//! means what it says. `docs/architecture.md` describes the layers; imports run downwards only.

#[cfg(not(target_os = "linux"))]
compile_error!("sealrun needs Linux namespaces: build it on Linux or WSL2");

mod cli;

mod commands;

mod pipeline;

mod checkout;
mod evidence;
mod golden;
mod gpu;
mod image;
#[allow(unsafe_code)]
mod libraries;
mod report;
#[allow(unsafe_code)]
mod sandbox;
mod suite;
mod verdict;

mod config;
mod digest;
mod error;
mod expect;
mod files;
mod hashes;
mod own_process;
mod parallel;
mod pattern;
mod plan;
mod progress;
mod record;
mod redact;
mod state;
mod survey;

fn main() -> std::process::ExitCode {
    cli::main()
}
