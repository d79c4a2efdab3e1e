//! What a `.dvc` file, or a stage of a `dvc.lock`, records of its outputs.

use std::collections::BTreeMap;

use super::hash;
use super::value::DvcValue;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordedOutput {
    pub path: String,
    /// A folder's ends in `.dir`.
    pub md5: String,
    /// DVC 2 hashed a text file as if its lines ended in LF.
    pub is_legacy: bool,
}

impl RecordedOutput {
    /// The `outs` of `stage` that are on this machine, and have a hash.
    pub fn all_of(stage: &DvcValue) -> Result<Vec<Self>, String> {
        let mut found = Vec::new();
        for out in stage.list("outs")? {
            let path = out.get("path").and_then(DvcValue::as_text);
            let path = path.ok_or("one of its `outs` has no path")?;
            if path.contains("://") {
                continue;
            }
            let no_md5 = || format!("the hash of {path} is no MD5");
            let algorithm = out.get("hash");
            if algorithm.is_some_and(|name| name.as_text() != Some("md5")) {
                return Err(no_md5());
            }
            // A remote that keeps versions makes DVC list a folder's files, in place of its hash.
            let md5 = match out.list("files")? {
                [] => md5_of(out).map(String::from),
                files => md5_of_listed(files).map_err(|cause| format!("in {path}, {cause}"))?,
            };
            // Without a hash it has not been made or fetched yet.
            let Some(md5) = md5 else { continue };
            if !is_md5(md5.strip_suffix(".dir").unwrap_or(&md5)) {
                return Err(no_md5());
            }
            found.push(Self { path: path.to_owned(), md5, is_legacy: algorithm.is_none() });
        }
        Ok(found)
    }
}

fn is_md5(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

/// What stands for the MD5 in `entry`, which need not be a valid one.
fn md5_of(entry: &DvcValue) -> Option<&str> {
    match entry.get("md5")? {
        DvcValue::Text(text) if text.is_empty() => None,
        DvcValue::Text(text) | DvcValue::Number { written: text, .. } => Some(text),
        _ => Some(""),
    }
}

/// None if a file has no hash.
fn md5_of_listed(files: &[DvcValue]) -> Result<Option<String>, String> {
    let mut listed = BTreeMap::new();
    for file in files {
        let name = file.get("relpath").and_then(DvcValue::as_text);
        let name = name.ok_or("one of the `files` has no `relpath`")?;
        let Some(md5) = md5_of(file) else { return Ok(None) };
        if !is_md5(md5) {
            return Err(format!("the hash of {name} is no MD5"));
        }
        listed.insert(name, md5);
    }
    Ok(Some(hash::of_folder(listed)))
}
