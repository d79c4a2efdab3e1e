//! sealrun runs a test suite so that the run cannot damage anything, and so that a green result
//! means what it says. `docs/architecture.md` describes the layers; imports run downwards only.

#[cfg(not(target_os = "linux"))]
compile_error!("sealrun needs Linux namespaces: build it on Linux or WSL2");

mod cli;

mod commands;

mod session;

mod host;

mod checkout;
mod evidence;
mod golden;
mod gpu;
mod image;
#[allow(unsafe_code)]
mod observe;
mod report;
mod runners;
#[allow(unsafe_code)]
mod sandbox;
mod toolchains;

mod record;

mod verdict;

mod model;
mod network;

mod util;

fn main() -> std::process::ExitCode {
    cli::main()
}
