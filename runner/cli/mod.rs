//! Parses arguments, calls one command, renders errors.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    diff, doctor, evidence, gate, golden, image, init, merge, pin, plan, prove, run, schema, show,
    take,
};
use crate::model::Mode;
use crate::{gpu, report, sandbox};

/// Runs a test suite so that it cannot damage anything, and so that green means what it says.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command in the sandbox, on the work tree as it is
    Run(run::Arguments),
    /// Run the suite on exactly the commit, and judge whether the run is complete
    Verify(run::Arguments),
    /// Break the code on purpose, in the sandbox, and see which tests notice
    Prove(prove::Arguments),
    /// Join the evidence of a suite's shards
    Merge(merge::Arguments),
    /// Copy what a recent run wrote into the checkout
    Take(take::Arguments),
    /// Keep trained artifacts safe
    #[command(subcommand)]
    Golden(golden::Verb),
    /// Write the list of tests, with the skips to allow, from the last run
    Pin(pin::Arguments),
    /// Print a run's summary again, as text, Markdown or a page
    Show(show::Arguments),
    /// Show what differs between two runs
    Diff(diff::Arguments),
    /// Pack a run's evidence, or check it
    #[command(subcommand)]
    Evidence(evidence::Verb),
    /// Exit 0 only if this very commit has complete evidence
    Gate(gate::Arguments),
    /// Import, list and remove images to run on
    #[command(subcommand)]
    Image(image::Verb),
    /// Print what a run would mount, pass and hide
    Plan(plan::Arguments),
    /// Write a first sealrun.toml and Justfile recipes
    Init(init::Arguments),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print a JSON Schema
    Schema { subject: schema::Document },
    /// Say what this host gives a run, what is missing, and how to mend it
    Doctor(doctor::Arguments),
}

pub fn main() -> ExitCode {
    if std::env::args_os().skip(1).eq([sandbox::ARGUMENT]) {
        return sandbox::intermediate_main();
    }
    if std::env::args_os().nth(1).is_some_and(|first| first == gpu::probe::ARGUMENT) {
        return gpu::probe::main(std::env::args_os().skip(2));
    }
    sandbox::expect_children();
    let result = match Cli::parse().command {
        Command::Run(arguments) => run::run(Mode::Run, arguments),
        Command::Verify(arguments) => run::run(Mode::Verify, arguments),
        Command::Take(arguments) => take::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Pin(arguments) => pin::run(&arguments),
        Command::Show(arguments) => show::run(&arguments),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Evidence(verb) => evidence::run(&verb),
        Command::Gate(arguments) => gate::run(&arguments),
        Command::Schema { subject } => schema::run(subject),
        Command::Image(verb) => image::run(&verb),
        Command::Plan(arguments) => plan::run(arguments),
        Command::Prove(arguments) => prove::run(arguments),
        Command::Merge(arguments) => merge::run(&arguments),
        Command::Init(arguments) => init::run(&arguments),
        Command::Completions { shell } => {
            // Written to stdout directly, a closed pipe would be a panic.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sealrun", &mut script);
            report::raw(&String::from_utf8_lossy(&script));
            Ok(crate::util::error::status::DONE)
        }
        Command::Golden(verb) => golden::run(verb),
    };
    crate::util::hashes::save();
    ExitCode::from(result.unwrap_or_else(|error| {
        report::error(&error);
        error.status
    }))
}
