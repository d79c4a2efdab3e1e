//! `sealrun evidence`.

use std::path::Path;

use super::named_evidence::open;
use common::{Result, count, status};
use evidence::{gate, signature};

pub fn pack(source: &Path, file: &Path, key: Option<&Path>) -> Result<u8> {
    let evidence = open(source)?;
    evidence.pack(file)?;
    let verdict = report::verdict(&evidence.record);
    report::say(&format!("packed {} ({verdict})", file.display()));
    if let Some(key) = key {
        let signature = signature::sign(file, key)?;
        report::say(&format!("signed it in {}, which must stay beside it", signature.display()));
    }
    Ok(status::DONE)
}

pub fn check(source: &Path) -> Result<u8> {
    let evidence = open(source)?;
    let files = count(evidence.files(), "file");
    report::say(&format!("intact: {files}, and the recorded facts bear the verdict out"));
    if gate::lacks_gpu_use(&evidence.record) {
        report::say(&format!("note: {}, and `gate` refuses it", gate::NO_GPU_USE));
    }
    report::conclusion(&evidence.record);
    Ok(if evidence.record.complete { status::DONE } else { status::REFUSED })
}
