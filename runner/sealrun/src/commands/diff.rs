//! `sealrun diff`.

use std::path::Path;

use super::named_evidence;
use common::{Result, status};
use report::diff;

pub fn run(a: &Path, b: &Path, json: bool, exit_code: bool) -> Result<u8> {
    let (a, b) = (named_evidence::open(a)?, named_evidence::open(b)?);
    let differences = diff::between(&a.record, &b.record);
    if json {
        report::json(&differences);
    } else {
        diff::print(&differences);
    }
    Ok(if exit_code && !differences.is_empty() { status::REFUSED } else { status::DONE })
}
