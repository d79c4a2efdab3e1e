//! Listing, comparing, copying and removing, without following links.

use std::collections::VecDeque;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps};
use sha2::{Digest, Sha256};

use crate::{FileStat, content, is_real_dir, path, present, set_mode};
use common::parallel;

/// In bytes. A path may have 4,095, and this leaves room for a name and for a longer start.
const LONGEST_FOLDER: usize = 3000;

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

/// Whether this error says that nothing is at a path, and not that it could not be looked at.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// The files and links at or below `top`, apart from what `is_skipped` below it. A folder that
/// cannot be listed, or that lies so deep that its entries' paths may be too long, is given in
/// place of them.
pub fn files_below(
    top: &Path,
    is_skipped: impl Fn(&Path) -> bool,
) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let mut pending = match fs::symlink_metadata(top) {
        Err(error) if is_absence(&error) => return Ok(Vec::new()),
        metadata => vec![(top.to_owned(), metadata?)],
    };
    let mut found = Vec::new();
    while let Some((next, metadata)) = pending.pop() {
        if metadata.is_dir() && next.as_os_str().len() <= LONGEST_FOLDER {
            match entries(&next) {
                Ok(inner) => pending.extend(inner.into_iter().filter(|(it, _)| !is_skipped(it))),
                Err(_) => found.push((next, metadata)),
            }
        } else if metadata.is_dir() || metadata.is_file() || metadata.is_symlink() {
            found.push((next, metadata));
        }
    }
    Ok(found)
}

/// What [`files_below`] leaves out: empty folders, FIFOs, sockets and devices.
pub fn other_leaves(top: &Path) -> Vec<(PathBuf, Metadata)> {
    let top = fs::symlink_metadata(top).map(|metadata| (top.to_owned(), metadata));
    let (mut found, mut pending) = (Vec::new(), Vec::from_iter(top));
    while let Some((next, metadata)) = pending.pop() {
        if !metadata.is_dir() && !metadata.is_file() && !metadata.is_symlink() {
            found.push((next, metadata));
        } else if metadata.is_dir() && next.as_os_str().len() <= LONGEST_FOLDER {
            match entries(&next) {
                Ok(inner) if inner.is_empty() => found.push((next, metadata)),
                inner => pending.extend(inner.unwrap_or_default()),
            }
        }
    }
    found
}

/// The first `most` entries below `top`, nearest first, as far as they can be listed.
pub fn first_entries(top: &Path, most: usize) -> Vec<(PathBuf, Metadata)> {
    let (mut found, mut pending) = (Vec::new(), VecDeque::from([top.to_owned()]));
    while let Some(folder) = pending.pop_front() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            if metadata.is_dir() {
                pending.push_back(entry.path());
            }
            found.push((entry.path(), metadata));
            if found.len() == most {
                return found;
            }
        }
    }
    found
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
    content::is_same(&File::open(a)?, &File::open(b)?)
}

/// Whether the file `copy` differs from `origin`, though the two have the same size and mtime. On
/// tmpfs, a write through a shared mapping leaves no other trace.
pub fn differs_only_in_content(copy: &Path, metadata: &Metadata, origin: &Path) -> bool {
    let shown = |file: &Metadata| (file.mode(), file.len(), file.mtime(), file.mtime_nsec());
    metadata.is_file()
        && fs::symlink_metadata(origin).is_ok_and(|origin| shown(&origin) == shown(metadata))
        && same_entry(copy, origin).is_ok_and(|is_same| !is_same)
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
        content::copy(&File::open(from)?, &File::create(to)?)?;
    } else if metadata.file_type().is_fifo() {
        rustix::fs::mknodat(CWD, to, FileType::Fifo, Mode::RUSR, 0)?;
    } else {
        return Ok(false);
    }
    copy_attributes(metadata, to)?;
    Ok(true)
}

/// Makes the folders above `to`. Each gets the mode of the folder at the same height above `like`,
/// so that what was in a private folder is in one again, and stays open to its owner.
pub fn create_parents_like(like: &Path, to: &Path) -> io::Result<()> {
    let pairs = like.ancestors().zip(to.ancestors()).skip(1);
    let missing: Vec<_> = pairs.take_while(|(_, folder)| !present(folder)).collect();
    for (like, folder) in missing.into_iter().rev() {
        fs::create_dir_all(folder)?;
        if like.file_name() == folder.file_name() {
            // A mounted Drive has no modes.
            let _ = fs::metadata(like).and_then(|like| set_mode(folder, like.mode() | 0o700));
        }
    }
    fs::create_dir_all(path::parent(to))
}

/// Moves `from` to the same disk's `to`. Where both are folders, it moves the one's entries into
/// the other.
pub fn move_to(from: &Path, to: &Path) -> io::Result<()> {
    if fs::rename(from, to).is_ok() {
        return Ok(());
    }
    if !is_real_dir(from) || !is_real_dir(to) {
        return create_parents_like(from, to).and_then(|()| fs::rename(from, to));
    }
    for child in children(from)? {
        move_to(&child, &to.join(child.file_name().unwrap_or_default()))?;
    }
    fs::remove_dir(from)
}

/// Removes what is at `place`, and any file or link where it needs a folder, below `top`.
pub fn make_way(place: &Path, top: &Path) -> io::Result<()> {
    let above: Vec<_> = path::upward(path::parent(place), top).collect();
    let obstacle = above.into_iter().rev().find(|folder| !is_real_dir(folder));
    remove(obstacle.unwrap_or(place))
}

/// Removes the folders around `gone` that are empty, up to and including `top`.
pub fn remove_empty_parents(gone: &Path, top: &Path) {
    // The first folder that has something in it ends this.
    let _ = path::upward(path::parent(gone), top).try_for_each(fs::remove_dir);
}

/// Gives the owner full access to a folder of ours that a suite locked.
pub fn unlock(folder: &Path, metadata: &Metadata) -> io::Result<()> {
    if metadata.mode() & 0o700 == 0o700 {
        Ok(())
    } else {
        set_mode(folder, metadata.mode() | 0o700)
    }
}

/// Unlocks the folder around `entry`, so that the entry can be moved or removed.
pub fn unlock_parent(entry: &Path) -> io::Result<()> {
    let folder = path::parent(entry);
    unlock(folder, &fs::symlink_metadata(folder)?)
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

/// Unlocks every folder at or below `path` that its path can reach.
pub fn unlock_all(path: &Path) -> io::Result<()> {
    let mut pending = vec![(path.to_owned(), fs::symlink_metadata(path)?)];
    while let Some((next, metadata)) = pending.pop() {
        if metadata.is_dir() && next.as_os_str().len() < libc::PATH_MAX as usize {
            unlock(&next, &metadata)?;
            pending.extend(entries(&next)?);
        }
    }
    Ok(())
}
