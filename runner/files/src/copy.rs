//! The one way to copy a file: its content, its attributes, or both.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{Read, Seek};
use std::os::unix::fs::{FileTypeExt, MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::sys::stat::Mode;

use crate::cleanup::{TemporaryFolder, temporary_folder_in};
use crate::content::data_ranges;
use crate::tree::set_mtime;
use crate::{OrCannot, open_own, path, progress, set_mode, system};
use common::{Result, Sha256, digest, parallel};

const FLUSH_SIZE: u64 = 8 << 20;

/// Copies the bytes of `from` to the empty file `to`, and leaves the holes of a sparse file as
/// holes. On Linux this uses `copy_file_range`, which shares the blocks where the file system can.
pub fn content(mut from: &File, mut to: &File) -> io::Result<()> {
    let size = from.metadata()?.len();
    let mut end = 0;
    for range in data_ranges(from)? {
        from.seek(io::SeekFrom::Start(range.start))?;
        to.seek(io::SeekFrom::Start(range.start))?;
        end = range.start + io::copy(&mut from.take(range.end - range.start), &mut to)?;
    }
    if end < size { to.set_len(size) } else { Ok(()) }
}

/// Copies `from` to the empty file `to`, and returns the SHA-256 of what arrived. The progress bar
/// says what it is `doing` to the file `name`.
pub fn hashing(from: File, to: &mut File, doing: &str, name: &Path) -> io::Result<Sha256> {
    // A reflink shares blocks until either side is written to, so it is as safe as a copy.
    if system::reflink(&from, to).is_ok() {
        return digest::sha256(progress::reading(to.try_clone()?, doing, name));
    }
    Ok(digest::sha256_copy(progress::reading(from, doing, name), FlushingWriter::new(to))?.0)
}

/// Has the disk start on what is written, so that the sync at the end finds little left to do.
pub struct FlushingWriter<'a> {
    file: &'a File,
    written: u64,
}

impl<'a> FlushingWriter<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, written: 0 }
    }
}

impl io::Write for FlushingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        let before = self.written / FLUSH_SIZE;
        self.written += count as u64;
        if self.written / FLUSH_SIZE > before {
            system::start_writing(self.file, before * FLUSH_SIZE, FLUSH_SIZE);
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives `path` the mode and mtime in `like`, and its owner where we are root.
pub fn attributes(like: &Metadata, path: &Path) -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        // An owner that this user namespace does not map cannot be given; the copy stays ours.
        let _ = lchown(path, Some(like.uid()), Some(like.gid()));
    }
    if !like.is_symlink() {
        set_mode(path, like.mode())?;
    }
    set_mtime(path, like.mtime(), like.mtime_nsec())
}

/// Like [`attributes`], and it leaves `path` alone if that has them already.
pub fn attributes_if_other(like: &Metadata, path: &Path) -> io::Result<()> {
    let shown = |of: &Metadata| (of.mode(), of.uid(), of.gid(), of.mtime(), of.mtime_nsec());
    if shown(&fs::symlink_metadata(path)?) == shown(like) {
        return Ok(());
    }
    attributes(like, path)
}

/// Copies a file, link or FIFO with its attributes. Returns false for a socket or a device, which
/// has no content.
pub fn entry(from: &Path, metadata: &Metadata, to: &Path) -> io::Result<bool> {
    entry_opened_by(|| File::open(from), from, metadata, to)
}

/// Like [`entry`], for a file of ours that a suite may have made unreadable. That file's mode
/// changes for a moment, so the suite must have ended.
pub fn own_entry(from: &Path, metadata: &Metadata, to: &Path) -> io::Result<bool> {
    entry_opened_by(|| open_own(from, metadata), from, metadata, to)
}

fn entry_opened_by(
    open: impl FnOnce() -> io::Result<File>,
    from: &Path,
    metadata: &Metadata,
    to: &Path,
) -> io::Result<bool> {
    if metadata.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if metadata.is_file() {
        content(&open()?, &File::create(to)?)?;
    } else if metadata.file_type().is_fifo() {
        nix::unistd::mkfifo(to, Mode::S_IRUSR)?;
    } else {
        return Ok(false);
    }
    attributes(metadata, to)?;
    Ok(true)
}

/// A disk commits the syncs that wait at the same time together, so many threads help on any machine.
pub const SYNCING_THREADS: usize = 32;

/// Waits until the content of each of `files` is on its disk.
pub fn sync_all(files: &[PathBuf]) -> io::Result<()> {
    let sync = |file: &PathBuf| open_own(file, &fs::symlink_metadata(file)?)?.sync_all();
    parallel::map_on(SYNCING_THREADS, files, sync).into_iter().collect()
}

/// Copies each file, link or empty folder to the second path of its pair. Nothing is replaced until
/// every copy is on the disk, so none is ever seen half-written, and all survive a power cut.
pub fn all_durably(pairs: &[(PathBuf, PathBuf)], verb: &str) -> Result<()> {
    let mut staging: BTreeMap<&Path, TemporaryFolder> = BTreeMap::new();
    let mut staged = Vec::new();
    let mut files = Vec::new();
    for (number, (from, to)) in pairs.iter().enumerate() {
        let mut stage = || -> io::Result<()> {
            let (metadata, folder) = (fs::symlink_metadata(from)?, path::parent(to));
            if metadata.is_dir() {
                return fs::create_dir_all(to);
            }
            if !staging.contains_key(folder) {
                staging.insert(folder, temporary_folder_in(folder)?);
            }
            let copy = staging[folder].path().join(number.to_string());
            if metadata.is_file() {
                files.push(copy.clone());
            }
            if own_entry(from, &metadata, &copy)? {
                staged.push((copy, to));
            }
            Ok(())
        };
        stage().cannot_at(verb, to)?;
    }
    if let Some(first) = files.first() {
        sync_all(&files).cannot_in(format!("{verb} the files"), Some(first))?;
    }
    staged.into_iter().try_for_each(|(copy, to)| fs::rename(copy, to).cannot_at(verb, to))
}
