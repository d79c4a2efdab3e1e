//! What an unfinished transfer leaves for the next one to go on from.
//!
//! Such a file lies beside the object that it is about, and has the name of a temporary file, so
//! `golden gc` removes it. Its content is never trusted: a hash decides whether it is used.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use sha2::Digest;
use tempfile::{NamedTempFile, TempPath};

use super::progress::TransferProgress;
use super::storage::{ChunkSink, Object, PART};
use common::Result;
use files::cleanup::TEMPORARY;
use files::copy::FlushingWriter;
use files::{OrCannot, path};

/// Opens or makes the file with this `purpose` beside `object`, for this process alone. It outlives
/// the process. None if another process has it, or if this file system has no locks to tell by.
pub fn claim(object: &Path, purpose: &str) -> Option<NamedTempFile> {
    let place = object.with_file_name(format!("{TEMPORARY}{purpose}-{}", path::name(object)));
    let mut options = File::options();
    options.read(true).write(true).create(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.open(&place).ok()?;
    file.try_lock().ok()?;
    // Between the open and the lock, another process may have finished it, and made it the object.
    let (opened, named) = (file.metadata().ok()?, fs::symlink_metadata(&place).ok()?);
    if !opened.is_file() || opened.nlink() != 1 || opened.ino() != named.ino() {
        return None;
    }
    let mut claimed = NamedTempFile::from_parts(file, TempPath::try_from_path(place).ok()?);
    claimed.disable_cleanup(true);
    Some(claimed)
}

/// Fills a file that is to become `target`. `fetch` hands over the object's bytes from an offset
/// on. None if they are not the object.
pub fn receive(
    target: &Path,
    object: &Object,
    progress: &TransferProgress,
    mut fetch: impl FnMut(u64, ChunkSink) -> Result<()>,
) -> Result<Option<NamedTempFile>> {
    let folder = path::parent(target);
    fs::create_dir_all(folder).cannot_at("create", folder)?;
    let claimed = if object.size > PART { claim(target, "partial") } else { None };
    let mut staged = match claimed {
        Some(claimed) => claimed,
        None => files::temporary_in(folder).cannot_at("write in", folder)?,
    };
    loop {
        let (mut hasher, mut file) = (sha2::Sha256::new(), staged.as_file());
        let earlier = read_chunks(file, staged.path(), &mut |chunk| {
            hasher.update(chunk);
            Ok(())
        })?;
        let mut length = earlier;
        progress.advance(earlier);
        let mut writer = FlushingWriter::new(file);
        let mut append = |chunk: &[u8]| {
            hasher.update(chunk);
            length += chunk.len() as u64;
            progress.advance(chunk.len() as u64);
            writer.write_all(chunk).cannot_at("write in", folder)
        };
        if (earlier == 0 || earlier < object.size)
            && let Err(error) = fetch(earlier, &mut append)
        {
            if length == 0 {
                staged.disable_cleanup(false);
            }
            return Err(error);
        }
        if hex::encode(hasher.finalize()) == **object.sha256 {
            return Ok(Some(staged));
        }
        if earlier == 0 {
            staged.disable_cleanup(false);
            return Ok(None);
        }
        // The fault may lie in the earlier bytes, as after a power cut.
        progress.go_back(length);
        file.set_len(0).and_then(|()| file.rewind()).cannot_at("write in", folder)?;
    }
}

/// Hands the rest of `reader`, which reads `file`, to `take`. Returns how many bytes that was.
pub fn read_chunks(reader: impl Read, file: &Path, take: ChunkSink) -> Result<u64> {
    let mut reader = BufReader::with_capacity(256 << 10, reader);
    let mut total = 0;
    loop {
        let chunk = reader.fill_buf().cannot_at("read", file)?;
        let length = chunk.len();
        if length == 0 {
            return Ok(total);
        }
        take(chunk)?;
        reader.consume(length);
        total += length as u64;
    }
}
