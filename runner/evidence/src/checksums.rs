//! `SHA256SUMS`, in the format of `sha256sum`.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use common::{Sha256, digest};
use files::path;

/// It is also how sealrun knows which files of a folder are its own.
pub const CHECKSUMS: &str = "SHA256SUMS";

pub type Sums = BTreeMap<PathBuf, Sha256>;

fn escaped(name: &Path) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b'\\' => b"\\\\".to_vec(),
        b'\n' => b"\\n".to_vec(),
        b'\r' => b"\\r".to_vec(),
        _ => vec![*byte],
    };
    name.as_os_str().as_bytes().iter().flat_map(escape).collect()
}

fn line(sha256: &str, name: &Path) -> Vec<u8> {
    let written = escaped(name);
    let mark = if written == name.as_os_str().as_bytes() { "" } else { "\\" };
    [format!("{mark}{sha256}  ").as_bytes(), &written, b"\n"].concat()
}

pub fn write(sums: &Sums) -> Vec<u8> {
    sums.iter().flat_map(|(name, sha256)| line(sha256, name)).collect()
}

fn parse_line(whole: &[u8]) -> Option<(PathBuf, Sha256)> {
    let rest = whole.strip_prefix(b"\\").unwrap_or(whole).strip_suffix(b"\n")?;
    let sha256 = str::from_utf8(rest.get(..64)?).ok().filter(|text| digest::is_sha256(text))?;
    let mut written = rest.get(66..)?.iter();
    let mut name = Vec::new();
    while let Some(&byte) = written.next() {
        let escaped = if byte == b'\\' { written.next() } else { None };
        name.push(match escaped {
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            _ => byte,
        });
    }
    let name: PathBuf = path::from_bytes(&name).components().collect();
    if line(sha256, &name) == whole { Some((name, Sha256::new(sha256))) } else { None }
}

/// Takes only what `write` could have written, in any order. The error is a line's number.
pub fn parse(text: &[u8]) -> Result<Sums, usize> {
    let mut sums = Sums::new();
    for (number, whole) in (1..).zip(text.split_inclusive(|byte| *byte == b'\n')) {
        let (name, sha256) = parse_line(whole).ok_or(number)?;
        if sums.insert(name, sha256).is_some() {
            return Err(number);
        }
    }
    Ok(sums)
}

#[cfg(test)]
mod tests {
    use super::*;
    use common::random_input::{for_each_seed, mangled, text};

    #[test]
    fn any_names_read_back_the_same_and_no_edit_goes_unnoticed() {
        for_each_seed(|random| {
            let entry = |number: u8| (text(random).into(), digest::sha256_bytes(&[number]));
            let sums: Sums = (0..4).map(entry).collect();
            let written = write(&sums);
            assert_eq!(parse(&written).as_ref(), Ok(&sums));
            let edited = mangled(random, &written);
            assert!(edited == written || parse(&edited) != Ok(sums));
        });
    }
}
