//! Compares one file of the work tree with its entry in the commit.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::{fs, io};

use super::git::EntryKind;
use super::pointer;
use super::walk::CommittedFile;
use common::digest;
use files::stamp;

pub enum FileComparison {
    /// The file is the same, and will be for as long as it keeps its stamp.
    SameWhileUntouched,
    SameForNow,
    /// The file is the same, and is a pointer of Git LFS or git-annex.
    Pointer,
    /// A regular file with other bytes, which a conversion may yet explain.
    OtherBytes,
    Edited,
}

pub fn compare(path: &Path, committed: &CommittedFile) -> io::Result<FileComparison> {
    let CommittedFile { entry, stat, .. } = committed;
    Ok(match entry.kind {
        EntryKind::File { .. } if stat.file_type.is_file() => {
            let file = File::open(path)?;
            let is_trusted = stamp::will_show_writes(&file, &stat.stamp);
            let mut start = Vec::with_capacity(pointer::LARGEST_POINTER);
            (&file).take(pointer::LARGEST_POINTER as u64).read_to_end(&mut start)?;
            if blob_id(start.chain(&file), stat.stamp.size(), &entry.id)? != entry.id {
                FileComparison::OtherBytes
            } else if start.len() < pointer::LARGEST_POINTER && pointer::is_pointer(&start) {
                FileComparison::Pointer
            } else if is_trusted && stamp::is_unchanged(&file, &stat.stamp) {
                FileComparison::SameWhileUntouched
            } else {
                FileComparison::SameForNow
            }
        }
        EntryKind::Symlink if stat.file_type.is_symlink() => {
            let text = fs::read_link(path)?.into_os_string().into_vec();
            let is_same = blob_id(&text[..], text.len() as u64, &entry.id)? == entry.id;
            if is_same { FileComparison::SameForNow } else { FileComparison::Edited }
        }
        _ => FileComparison::Edited,
    })
}

/// The id that git gives this content, with the hash function that made `like`.
pub fn blob_id(content: impl Read, size: u64, like: &str) -> io::Result<String> {
    let header = format!("blob {size}\0");
    let hashed = if digest::is_sha256(like) {
        digest::stream::<sha2::Sha256>(header.as_bytes(), content, io::sink())
    } else {
        digest::stream::<sha1::Sha1>(header.as_bytes(), content, io::sink())
    };
    Ok(hashed?.0)
}
