//! Listing, comparing, moving and removing, without following links.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::sys::stat::{Mode, SFlag, mknod};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use sha2::{Digest, Sha256};

use crate::{FileStamp, Found, Walk, content, is_real_dir, path, present, set_mode};

/// The paths in `folder`, sorted.
pub fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// The paths in `folder`, and none if it is absent. One that cannot be listed is not an empty one.
pub fn children_if_present(folder: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(if_present(children(folder))?.unwrap_or_default())
}

/// The paths in `folder`, and none if it is absent or cannot be listed. This is only for searches
/// where a miss costs nothing, or where the suite could not list the folder either.
pub fn children_if_any(folder: &Path) -> Vec<PathBuf> {
    children(folder).unwrap_or_default()
}

/// Everything at or below `top` that has nothing in it, sorted: files, links and empty folders.
pub fn leaves(top: &Path) -> io::Result<Vec<PathBuf>> {
    let all = Walk::new(top).list_whole()?.into_iter();
    let mut leaves = Vec::from_iter(all.filter(|found| !found.has_entries).map(|found| found.path));
    leaves.sort();
    Ok(leaves)
}

/// The entries of `folder` with what `lstat` says of each, in no order.
pub fn entries(folder: &Path) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.metadata() {
            // Another program has just removed it.
            Err(error) if is_absence(&error) => {}
            metadata => found.push((entry.path(), metadata?)),
        }
    }
    Ok(found)
}

/// Whether this error says that nothing is at a path, and not that it could not be looked at.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// None if `result` says that nothing is at its path. Any other error stays one.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_absence(&error) => Ok(None),
        result => result.map(Some),
    }
}

/// The bytes that an entry takes on its disk.
pub fn disk_size(metadata: &Metadata) -> u64 {
    metadata.blocks() * 512
}

/// The bytes that `top` and all below it take on their disk.
pub fn total_disk_size(top: &Path) -> io::Result<u64> {
    Ok(Walk::new(top).list()?.iter().map(|found| disk_size(&found.metadata)).sum())
}

/// A digest that changes whenever anything below `folder` is added, removed or written to. Of the
/// folders, it holds only the names.
pub fn fingerprint(folder: &Path) -> io::Result<[u8; 32]> {
    Ok(fingerprint_of(folder, &Walk::new(folder).list_whole()?))
}

/// The same, of what a walk through `folder` has `found`.
pub fn fingerprint_of(folder: &Path, found: &[Found]) -> [u8; 32] {
    let mut hash = Sha256::new();
    for Found { path, metadata, .. } in found {
        hash.update(&path.as_os_str().as_encoded_bytes()[folder.as_os_str().len()..]);
        hash.update([0, metadata.is_dir().into()]);
        if !metadata.is_dir() {
            hash.update(FileStamp::of(metadata).bytes());
        }
    }
    hash.finalize().into()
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

/// Makes the device by which a layer of an overlay hides what lies below it at `place`.
pub fn white_out(place: &Path) -> io::Result<()> {
    Ok(mknod(place, SFlag::S_IFCHR, Mode::empty(), 0)?)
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

/// Unlocks the folders from `top` down to the one around `place`. Returns false if one is a link.
pub fn unlock_way(top: &Path, place: &Path) -> bool {
    let way = Vec::from_iter(path::upward(path::parent(place), top));
    for folder in way.into_iter().rev() {
        match fs::symlink_metadata(folder) {
            Ok(metadata) if metadata.is_symlink() && folder != top => return false,
            // If this fails, so does the caller's use of the place.
            Ok(metadata) if metadata.is_dir() => drop(unlock(folder, &metadata)),
            _ => {}
        }
    }
    true
}

/// Removes whatever is at `path`, however deep it is, and locked folders too.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
        Ok(metadata) if metadata.is_dir() => flatten(path).and_then(|()| fs::remove_dir_all(path)),
        Ok(_) => fs::remove_file(path),
    }
}

/// Puts an empty folder in place of whatever is at `folder`.
pub fn make_empty(folder: &Path) -> io::Result<()> {
    remove(folder).and_then(|()| fs::create_dir_all(folder))
}

/// Unlocks the folders in `top`, and moves the deep ones up. `remove_dir_all` needs a descriptor
/// and some stack for each level, and a suite can make more levels than there are of either.
fn flatten(top: &Path) -> io::Result<()> {
    const LEVELS: usize = 200;
    let mut pending = vec![top.to_owned()];
    let mut names = (0..).map(|number| top.join(format!(".sealrun-deep-{number}")));
    while let Some(next) = pending.pop() {
        for found in Walk::new(&next).only_folders().unlocking().levels(LEVELS).list()? {
            if found.is_too_deep() && found.depth > 1 {
                let place = names.find(|place| !present(place)).expect("the names never end");
                fs::rename(&found.path, &place)?;
                pending.push(place);
            }
        }
    }
    Ok(())
}
