//! Holds one file of the work tree against its entry in the commit.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::git::{Entry, Kind};
use crate::digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Same,
    /// A regular file with other bytes, which a conversion may yet explain.
    OtherBytes,
    OtherType,
}

pub fn compare(path: &Path, metadata: &Metadata, entry: &Entry) -> io::Result<Comparison> {
    let (id, otherwise) = match entry.kind {
        Kind::File { .. } if metadata.is_file() => {
            (blob_id(File::open(path)?, metadata.len(), &entry.id)?, Comparison::OtherBytes)
        }
        Kind::Symlink if metadata.is_symlink() => {
            let target = fs::read_link(path)?;
            let text = target.as_os_str().as_bytes();
            (blob_id(text, text.len() as u64, &entry.id)?, Comparison::OtherType)
        }
        _ => return Ok(Comparison::OtherType),
    };
    Ok(if id == entry.id { Comparison::Same } else { otherwise })
}

/// The id that git gives this content, with the hash function that made `like`.
fn blob_id(content: impl Read, size: u64, like: &str) -> io::Result<String> {
    let header = format!("blob {size}\0");
    let hashed = if digest::is_sha256(like) {
        digest::stream::<sha2::Sha256>(header.as_bytes(), content, io::sink())
    } else {
        digest::stream::<sha1::Sha1>(header.as_bytes(), content, io::sink())
    };
    Ok(hashed?.0)
}
