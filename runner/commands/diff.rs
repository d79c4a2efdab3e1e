//! `sealrun diff`.

use std::path::PathBuf;

use super::evidence;
use crate::report::{self, diff};
use crate::util::error::{Result, status};

#[derive(clap::Args)]
pub struct Arguments {
    /// Evidence: a folder, an archive or a run's id
    a: PathBuf,
    b: PathBuf,
    /// Print the differences as JSON
    #[arg(long)]
    json: bool,
    /// Exit 3 if there are any
    #[arg(long)]
    exit_code: bool,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let (a, b) = (evidence::open(&arguments.a)?, evidence::open(&arguments.b)?);
    let differences = diff::between(&a.record, &b.record);
    if arguments.json {
        report::json(&differences);
    } else {
        diff::print(&differences);
    }
    Ok(if arguments.exit_code && !differences.is_empty() { status::REFUSED } else { status::DONE })
}
