//! Listing, comparing, copying and removing, without following links.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{FileTypeExt, MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps};
use sha2::{Digest, Sha256};

use super::{FileStat, set_mode};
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

/// The entries of `folder` with what `lstat` says of each, in no order.
pub fn entries(folder: &Path) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let with_metadata = |entry: fs::DirEntry| Ok((entry.path(), entry.metadata()?));
    fs::read_dir(folder)?.map(|entry| entry.and_then(with_metadata)).collect()
}

/// Everything below `folder`, with each folder before what is in it.
pub fn all_below(folder: &Path) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let (mut all, mut level) = (Vec::new(), vec![folder.to_owned()]);
    while !level.is_empty() {
        let first = all.len();
        for listed in parallel::map(&level, 8, |folder| entries(folder)) {
            let mut listed = listed?;
            listed.sort_by(|(a, _), (b, _)| a.as_os_str().cmp(b.as_os_str()));
            all.append(&mut listed);
        }
        let folders = all[first..].iter().filter(|(_, metadata)| metadata.is_dir());
        level = folders.map(|(path, _)| path.clone()).collect();
    }
    Ok(all)
}

/// The room that an entry takes on its disk.
pub fn room(metadata: &Metadata) -> u64 {
    metadata.blocks() * 512
}

/// A digest that changes whenever anything below `folder` is added, removed or written to. Of the
/// folders, it holds only the names.
pub fn fingerprint(folder: &Path) -> io::Result<[u8; 32]> {
    let mut hash = Sha256::new();
    for (path, metadata) in all_below(folder)? {
        hash.update(&path.as_os_str().as_encoded_bytes()[folder.as_os_str().len()..]);
        hash.update([0, metadata.is_dir().into()]);
        if !metadata.is_dir() {
            hash.update(FileStat::of(&metadata).bytes());
        }
    }
    Ok(hash.finalize().into())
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

/// Like [`copy_attributes`], and it leaves `path` alone if that has them already.
pub fn match_attributes(like: &Metadata, path: &Path) -> io::Result<()> {
    let attributes = |of: &Metadata| (of.mode(), of.uid(), of.gid(), of.mtime(), of.mtime_nsec());
    if attributes(&fs::symlink_metadata(path)?) == attributes(like) {
        return Ok(());
    }
    copy_attributes(like, path)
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

pub fn unlock_all(path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_dir() {
        unlock(path, &metadata)?;
        children(path)?.iter().try_for_each(|child| unlock_all(child))?;
    }
    Ok(())
}
