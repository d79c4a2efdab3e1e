//! Keeps equal bytes once, by making held files with the same content hard links to one inode.
//!
//! One folder has another name for each held inode, made from a digest of it. That name only finds
//! a candidate: two files are always compared whole before they are joined. So a new checkpoint is
//! hardly read, and where the disk has no hard links, each file is simply kept by itself.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::{fs, io};

use sha2::{Digest, Sha256};

use super::KeptFile;
use files::{content, tree};

/// In a checkout's folder of runs.
const CONTENTS: &str = "contents";
const CHUNK: usize = 64 << 10;

/// Returns whether an equal file was held already, and `file` is now a link to it. `staging` is a
/// folder on the same disk that no other process uses.
pub fn share(runs: &Path, file: &KeptFile, staging: &Path) -> io::Result<bool> {
    let contents = runs.join(CONTENTS);
    let open = File::open(&file.place)?;
    let candidate = staging.join(format!("candidate-{:?}", std::thread::current().id()));
    // The whole file is hashed only if another one agrees with it in the samples.
    for is_whole in [false, true] {
        let known = contents.join(name_for(&open, is_whole)?);
        let link = || fs::hard_link(&file.place, &known);
        let mut linked = link();
        if linked.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            linked = fs::create_dir_all(&contents).and_then(|()| link());
        }
        if !linked.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
            return linked.map(|()| false);
        }
        // Under a private name, the candidate cannot be swapped once it has been compared.
        fs::hard_link(&known, &candidate)?;
        let is_same = File::open(&candidate).and_then(|it| content::is_same(&open, &it));
        let is_joined = is_same.unwrap_or(false) && fs::rename(&candidate, &file.place).is_ok();
        tree::remove(&candidate)?;
        if is_joined {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Forgets each content whose inode is not wanted, which frees its space.
pub fn retain(runs: &Path, is_wanted: impl Fn(u64) -> bool) {
    for (name, metadata) in tree::entries(&runs.join(CONTENTS)).unwrap_or_default() {
        if !is_wanted(metadata.ino()) {
            // If this fails, it is tried again after the next `take` or `discard`.
            let _ = fs::remove_file(name);
        }
    }
}

/// Links share a mode and an owner, so those are a part of the name.
fn name_for(file: &File, is_whole: bool) -> io::Result<String> {
    let metadata = file.metadata()?;
    let (size, chunk) = (metadata.len(), CHUNK as u64);
    let described = (is_whole, size, metadata.mode(), metadata.uid(), metadata.gid());
    let mut hash = Sha256::new_with_prefix(format!("{described:?}"));
    let mut starts = Vec::new();
    if is_whole {
        for range in content::data_ranges(file)? {
            starts.extend((range.start / chunk * chunk..range.end).step_by(CHUNK));
        }
    } else {
        starts.extend([0, size / 2 / chunk * chunk, size.saturating_sub(chunk)]);
    }
    starts.dedup();
    let mut buffer = vec![0; usize::try_from(size).map_or(CHUNK, |size| size.min(CHUNK))];
    for start in starts {
        let left = usize::try_from(size.saturating_sub(start)).unwrap_or(CHUNK);
        let part = &mut buffer[..left.min(CHUNK)];
        file.read_exact_at(part, start)?;
        hash.update(start.to_le_bytes());
        hash.update(part);
    }
    Ok(hex::encode(&hash.finalize()[..16]))
}
