//! `sealrun doctor`.

use crate::error::Result;
use crate::pipeline::survey;
use crate::report;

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
    let survey = survey::take(&arguments.profile)?;
    if arguments.json {
        report::json(&survey);
    } else {
        report::doctor(&survey);
    }
    Ok(survey.status)
}
