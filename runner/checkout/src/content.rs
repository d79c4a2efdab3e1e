//! Holds one file of the work tree against its entry in the commit.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use rustix::fs::FileType;

use super::git::{EntryKind, TreeEntry};
use common::digest;
use files::{FileStamp, stamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Same,
    /// A regular file with other bytes, which a conversion may yet explain.
    OtherBytes,
    OtherType,
}

/// Says too whether the answer will hold for as long as the file has this `file_stamp`.
pub fn compare(
    path: &Path,
    mode: u32,
    file_stamp: &FileStamp,
    entry: &TreeEntry,
) -> io::Result<(Comparison, bool)> {
    let (id, otherwise, lasts) = match (entry.kind, FileType::from_raw_mode(mode)) {
        (EntryKind::File { .. }, FileType::RegularFile) => {
            let file = File::open(path)?;
            let is_trusted = stamp::will_show_writes(&file, file_stamp);
            let id = blob_id(&file, file_stamp.size(), &entry.id)?;
            (id, Comparison::OtherBytes, is_trusted && stamp::is_unchanged(&file, file_stamp))
        }
        (EntryKind::Symlink, FileType::Symlink) => {
            let target = fs::read_link(path)?;
            let text = target.as_os_str().as_bytes();
            (blob_id(text, text.len() as u64, &entry.id)?, Comparison::OtherType, false)
        }
        _ => return Ok((Comparison::OtherType, false)),
    };
    Ok(if id == entry.id { (Comparison::Same, lasts) } else { (otherwise, false) })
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
