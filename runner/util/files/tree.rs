//! Listing, comparing, copying and removing, without following links.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{FileTypeExt, MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps};

use super::{is_real_dir, set_mode};
use crate::util::parallel;

/// The paths in `folder`, sorted.
pub fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// The paths in `folder`, for searches in which an absent folder is the usual case.
pub fn children_if_any(folder: &Path) -> Vec<PathBuf> {
    children(folder).unwrap_or_default()
}

/// Everything at or below `path` that has nothing in it: files, links and empty folders.
pub fn leaves(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut pending = vec![path.to_owned()];
    while let Some(next) = pending.pop() {
        let inner =
            if fs::symlink_metadata(&next)?.is_dir() { children(&next)? } else { Vec::new() };
        if inner.is_empty() {
            found.push(next);
        }
        pending.extend(inner.into_iter().rev());
    }
    Ok(found)
}

/// Whether two entries that are not folders have the same type, mode and content.
pub fn same_entry(a: &Path, b: &Path) -> io::Result<bool> {
    let (left, right) = (fs::symlink_metadata(a)?, fs::symlink_metadata(b)?);
    if left.mode() != right.mode() || left.len() != right.len() {
        return Ok(false);
    }
    if left.is_symlink() {
        return Ok(fs::read_link(a)? == fs::read_link(b)?);
    }
    if !left.is_file() {
        return Ok(true);
    }
    let open = |path| File::open(path).map(|file| BufReader::with_capacity(1 << 16, file));
    let (mut left, mut right) = (open(a)?, open(b)?);
    loop {
        let (x, y) = (left.fill_buf()?, right.fill_buf()?);
        let count = x.len().min(y.len());
        if count == 0 || x[..count] != y[..count] {
            return Ok(x.is_empty() && y.is_empty());
        }
        left.consume(count);
        right.consume(count);
    }
}

pub fn set_mtime(path: &Path, seconds: i64, nanos: i64) -> io::Result<()> {
    let time = Timespec { tv_sec: seconds, tv_nsec: nanos };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Gives `path` the mode and mtime in `like`, and its owner where we are root.
pub fn copy_attributes(like: &Metadata, path: &Path) -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        // An owner that this user namespace does not map cannot be given; the copy stays ours.
        let _ = lchown(path, Some(like.uid()), Some(like.gid()));
    }
    if !like.is_symlink() {
        set_mode(path, like.mode())?;
    }
    set_mtime(path, like.mtime(), like.mtime_nsec())
}

/// Copies a file, link or FIFO. Returns false for a socket or device, which has no content.
pub fn copy_entry(from: &Path, metadata: &Metadata, to: &Path) -> io::Result<bool> {
    if metadata.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if metadata.is_file() {
        // This is `copy_file_range`, which shares the blocks where the file system can.
        fs::copy(from, to)?;
    } else if metadata.file_type().is_fifo() {
        rustix::fs::mknodat(CWD, to, FileType::Fifo, Mode::RUSR, 0)?;
    } else {
        return Ok(false);
    }
    copy_attributes(metadata, to)?;
    Ok(true)
}

/// Gives the owner full access to a folder of ours that a suite locked.
pub fn unlock(folder: &Path, metadata: &Metadata) -> io::Result<()> {
    if metadata.mode() & 0o700 == 0o700 {
        Ok(())
    } else {
        set_mode(folder, metadata.mode() | 0o700)
    }
}

/// Removes whatever is at `path`, locked folders included.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
        Ok(metadata) if !metadata.is_dir() => fs::remove_file(path),
        Ok(_) => fs::remove_dir_all(path).or_else(|_| {
            unlock_all(path)?;
            fs::remove_dir_all(path)
        }),
    }
}

/// Like [`remove`], with the cores sharing what lies `depth` folders down.
pub fn remove_in_parallel(path: &Path, depth: usize) -> io::Result<()> {
    let mut level = vec![path.to_owned()];
    for _ in 0..depth {
        level = level
            .iter()
            .filter(|folder| is_real_dir(folder))
            .flat_map(|folder| children_if_any(folder))
            .collect();
    }
    // The last pass tries again what fails here, and reports why.
    parallel::map(&level, 1, |part| remove(part));
    remove(path)
}

pub fn unlock_all(path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_dir() {
        unlock(path, &metadata)?;
        children(path)?.iter().try_for_each(|child| unlock_all(child))?;
    }
    Ok(())
}
