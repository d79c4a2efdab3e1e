//! `sealrun show`.

use std::path::{Path, PathBuf};

use super::evidence;
use crate::evidence::{Evidence, LOG};
use crate::report::{self, html};
use crate::util::error::{Error, OrCannot, Result, status};
use crate::util::files::{self, path};

/// How much of the end of each log a page holds.
const OUTPUT: u64 = 256 << 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// The evidence: a folder, an archive or a run's id [default: the last run]
    #[arg(value_name = "DIR|FILE")]
    source: Option<PathBuf>,
    /// Print Markdown, for a pull request or GITHUB_STEP_SUMMARY
    #[arg(long)]
    markdown: bool,
    /// Write one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let evidence = evidence::open_or_latest(arguments.source.as_deref())?;
    if let Some(file) = &arguments.html {
        write_page(&evidence, file)?;
    }
    if arguments.markdown {
        report::raw(&report::markdown(&evidence.record));
    } else if arguments.html.is_none() {
        report::summary_again(&evidence.record, &evidence.source);
    }
    Ok(status::DONE)
}

fn write_page(evidence: &Evidence, file: &Path) -> Result<()> {
    if path::resolve(file).real.starts_with(&evidence.folder) {
        return Err(Error::usage("a page in the evidence's folder would be an extra file there")
            .cure("name a file beside that folder"));
    }
    // `show --html evidence.tar` is an easy slip.
    if file.is_file()
        && !files::head(file, 15).eq_ignore_ascii_case(b"<!DOCTYPE html>")
        && !files::head(file, 1).is_empty()
    {
        return Err(Error::usage(format!("{} is there, and is no page", file.display()))
            .cure("name another file"));
    }
    let logs = (1..=evidence.record.runs.len()).map(|number| {
        let log = crate::evidence::folder_of_run(&evidence.folder, number).join(LOG);
        files::tail(&log, OUTPUT).unwrap_or_default()
    });
    let page = html::page(&evidence.record, &logs.collect::<Vec<_>>());
    std::fs::write(file, page).cannot_at("write", file)?;
    report::say(&format!("wrote {}", file.display()));
    Ok(())
}
