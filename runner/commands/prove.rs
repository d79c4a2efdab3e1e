//! `sealrun prove`.

use std::path::PathBuf;

use crate::model::Mode;
use crate::session::{self, Options, Request, Trials};
use crate::util::error::Result;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Patches that break the code, as `git diff` writes them
    #[arg(long = "patch", value_name = "FILE", num_args = 1.., required_unless_present = "revisions")]
    patches: Vec<PathBuf>,
    /// Run today's tests on the code of this commit
    #[arg(long = "against", value_name = "REV")]
    revisions: Vec<String>,
    /// The files that `--against` keeps as they are [default: the usual names of tests]
    #[arg(long, value_name = "GLOB", requires = "revisions")]
    tests: Vec<String>,
    #[command(flatten)]
    options: Options,
}

pub fn run(Arguments { patches, revisions, tests, options }: Arguments) -> Result<u8> {
    session::run(&Request {
        trials: Trials { patches, revisions, tests },
        ..Request::new(Mode::Prove, options)
    })
}
