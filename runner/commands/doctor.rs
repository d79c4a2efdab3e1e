//! `sealrun doctor`.

use crate::report;
use crate::session::diagnosis;
use crate::util::error::Result;

#[derive(clap::Args)]
pub struct Arguments {
    /// The profile whose needs count
    #[arg(long, value_name = "NAME", default_value = "cpu")]
    profile: String,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let diagnosis = diagnosis::take(&arguments.profile)?;
    if arguments.json {
        report::json(&diagnosis);
    } else {
        report::doctor(&diagnosis);
    }
    Ok(diagnosis.status)
}
