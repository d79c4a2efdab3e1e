//! DVC's hashes of a file and of a folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use md5::{Digest, Md5};

use common::digest;
use files::hashes;

pub fn of_file(name: &Path, file: &File, is_legacy: bool) -> io::Result<String> {
    if is_legacy {
        hashes::other("dvc2", name, file, legacy_md5)
    } else {
        hashes::other("md5", name, file, |file| Ok(digest::stream::<Md5>(&[], file, io::sink())?.0))
    }
}

/// `files` has each file's MD5 by its path in the folder. Python sorts text in the same order.
pub fn of_folder(files: BTreeMap<&str, &str>) -> String {
    let entry = |(name, md5)| format!(r#"{{"md5": "{md5}", "relpath": {}}}"#, python_json(name));
    let entries = Vec::from_iter(files.into_iter().map(entry));
    hex::encode(Md5::digest(format!("[{}]", entries.join(", ")))) + ".dir"
}

/// As DVC 2 read a file: a megabyte at a time, each of which may or may not look like text.
fn legacy_md5(file: File) -> io::Result<String> {
    let mut file = BufReader::new(file);
    let mut hasher = Md5::new();
    let mut chunk = Vec::new();
    while (&mut file).take(1 << 20).read_to_end(&mut chunk)? > 0 {
        let start = &chunk[..chunk.len().min(512)];
        let is_text = |byte: &u8| matches!(byte, 32..127 | b'\n' | b'\r' | b'\t' | 8 | 12);
        let binary_bytes = start.iter().filter(|byte| !is_text(byte)).count();
        let mut from = 0;
        if !start.contains(&0) && binary_bytes * 10 <= start.len() * 3 {
            for end in memchr::memmem::find_iter(&chunk, b"\r\n") {
                hasher.update(&chunk[from..end]);
                from = end + 1;
            }
        }
        hasher.update(&chunk[from..]);
        chunk.clear();
    }
    Ok(hex::encode(hasher.finalize()))
}

/// `text` as Python's `json.dumps` writes it.
fn python_json(text: &str) -> String {
    let json = serde_json::Value::from(text).to_string();
    let letter = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..127) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(letter).collect()
}
