//! `sealrun show`.

use std::path::Path;

use super::named_evidence;
use common::{Error, Result, status};
use evidence::{Evidence, LOG};
use files::{OrCannot, path};
use report::html;

/// How much of the end of each log a page holds.
const OUTPUT: u64 = 256 << 10;

pub fn run(source: Option<&Path>, markdown: bool, page: Option<&Path>) -> Result<u8> {
    let evidence = named_evidence::open_or_latest(source)?;
    if let Some(file) = page {
        write_page(&evidence, file)?;
    }
    if markdown {
        report::raw(&report::markdown(&evidence.record));
    } else if page.is_none() {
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
    let start = files::read_head(file, 15).cannot_at("read", file)?;
    if !start.is_empty() && !start.eq_ignore_ascii_case(b"<!DOCTYPE html>") {
        return Err(Error::usage(format!("{} is there, and is no page", file.display()))
            .cure("name another file"));
    }
    let logs = (1..=evidence.record.runs.len()).map(|number| {
        let log = evidence::folder_of_run(&evidence.folder, number).join(LOG);
        files::tail(&log, OUTPUT).unwrap_or_default()
    });
    let page = html::page(&evidence.record, &logs.collect::<Vec<_>>());
    std::fs::write(file, page).cannot_at("write", file)?;
    report::say(&format!("wrote {}", file.display()));
    Ok(())
}
