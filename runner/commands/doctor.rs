//! `sealrun doctor`.

use crate::report;
use crate::session::diagnosis;
use crate::util::error::Result;

pub fn run(profile: &str, json: bool) -> Result<u8> {
    let diagnosis = diagnosis::take(profile)?;
    if json {
        report::json(&diagnosis);
    } else {
        report::doctor(&diagnosis);
    }
    Ok(diagnosis.status)
}
