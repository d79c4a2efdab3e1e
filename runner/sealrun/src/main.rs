//! sealrun runs a test suite so that the run cannot damage anything, and so that a green result
//! means what it says. `docs/architecture.md` describes the crates that it is made of.

mod cli;
mod commands;

fn main() -> std::process::ExitCode {
    cli::main()
}
