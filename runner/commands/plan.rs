//! `sealrun plan`.

use crate::model::Mode;
use crate::session;
use crate::util::error::Result;

#[derive(clap::Args)]
pub struct Arguments {
    /// Show the plan of `verify`, and not of `run`
    #[arg(long)]
    verify: bool,
    /// Print the OCI runtime spec
    #[arg(long)]
    oci: bool,
    #[command(flatten)]
    run: super::run::Arguments,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let mode = if arguments.verify { Mode::Verify } else { Mode::Run };
    session::preview(
        &session::Request { will_run: false, ..arguments.run.request(mode)? },
        arguments.oci,
    )
}
