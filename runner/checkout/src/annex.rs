//! Checks content that git-annex keeps against the hash in its key.
//!
//! A key looks like `SHA256E-s1024--HASH.ext`. It is the name of the file that a committed link leads
//! to, or the end of a committed pointer file.

use std::fs::File;
use std::io;
use std::path::Path;

use sha2::{Digest, Sha224, Sha384, Sha512};

use super::pointer;
use common::digest;
use files::hashes;

/// None if `key` has no hash of a kind that is known here.
pub fn matches(key: &str, file: &Path) -> Option<io::Result<bool>> {
    fn hash<D: Digest>(file: &Path) -> io::Result<String> {
        Ok(digest::stream::<D>(&[], File::open(file)?, io::sink())?.0)
    }
    let (fields, name) = key.split_once("--")?;
    let found = match fields.split('-').next()?.trim_end_matches('E') {
        "SHA256" => hashes::of(file).map(|sha256| sha256.to_string()),
        "SHA512" => hash::<Sha512>(file),
        "SHA384" => hash::<Sha384>(file),
        "SHA224" => hash::<Sha224>(file),
        "SHA1" => hash::<sha1::Sha1>(file),
        "MD5" => hash::<md5::Md5>(file),
        _ => return None,
    };
    Some(found.map(|found| name.split('.').next() == Some(&found)))
}

/// Whether `file` is the unlocked content for which the commit has this `blob`.
pub fn is_content(file: &Path, blob: &[u8]) -> bool {
    pointer::annex_key(blob).and_then(|key| matches(key, file)?.ok()).unwrap_or(false)
}
