//! `sealrun diff`.

use std::path::Path;

use super::evidence;
use crate::report::{self, diff};
use crate::util::error::{Result, status};

pub fn run(a: &Path, b: &Path, json: bool, exit_code: bool) -> Result<u8> {
    let (a, b) = (evidence::open(a)?, evidence::open(b)?);
    let differences = diff::between(&a.record, &b.record);
    if json {
        report::json(&differences);
    } else {
        diff::print(&differences);
    }
    Ok(if exit_code && !differences.is_empty() { status::REFUSED } else { status::DONE })
}
