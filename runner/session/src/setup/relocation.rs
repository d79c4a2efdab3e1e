//! Fits a kept layer to a sandbox whose root is a folder, and so has another path in each run.
//!
//! Scripts, links and libraries hold the path at which they were built. The paths of two runs have
//! the same length, so one can take the other's place in a file of any kind, as conda's do.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use memchr::memmem;

use common::parallel;
use files::{Found, copy, path};

/// No program or library that holds its own path is likely to be larger.
const LARGEST: u64 = 1 << 30;

fn content(file: &Path, metadata: &fs::Metadata) -> io::Result<Vec<u8>> {
    if metadata.is_symlink() {
        return Ok(fs::read_link(file)?.into_os_string().into_encoded_bytes());
    }
    fs::read(file)
}

/// The host's paths of those `entries` of `tree` that hold the path `root`.
pub fn holding(root: &Path, tree: &Path, entries: &[Found]) -> Vec<PathBuf> {
    let finder = memmem::Finder::new(root.as_os_str().as_encoded_bytes());
    let holds_root = |Found { path: file, metadata, .. }: &Found| {
        !metadata.is_dir()
            && metadata.len() <= LARGEST
            && content(file, metadata).is_ok_and(|bytes| finder.find(&bytes).is_some())
    };
    let found = parallel::filter(entries, 64, holds_root);
    found.map(|it| Path::new("/").join(it.path.strip_prefix(tree).unwrap_or(&it.path))).collect()
}

/// Copies these `files` from `tree` to the new tree `relocated`, with `new` in place of `old`.
pub fn relocate(
    files: &[PathBuf],
    (tree, old): (&Path, &Path),
    (relocated, new): (&Path, &Path),
) -> io::Result<()> {
    let [old, new] = [old, new].map(|root| root.as_os_str().as_encoded_bytes());
    if old.len() != new.len() {
        return Err(io::Error::other("the two paths differ in length"));
    }
    let relocate_one = |host: &PathBuf| {
        let (from, to) = (path::under(tree, host), path::under(relocated, host));
        let metadata = fs::symlink_metadata(&from)?;
        let mut bytes = content(&from, &metadata)?;
        for start in Vec::from_iter(memmem::find_iter(&bytes, old)) {
            bytes[start..][..new.len()].copy_from_slice(new);
        }
        fs::create_dir_all(path::parent(&to))?;
        if metadata.is_symlink() {
            symlink(path::from_bytes(&bytes), &to)?;
        } else {
            fs::write(&to, bytes)?;
        }
        copy::attributes(&metadata, &to)
    };
    parallel::map(files, 64, relocate_one).into_iter().collect::<io::Result<()>>()?;
    let folders = files.iter().flat_map(|host| host.ancestors().skip(1));
    for folder in BTreeSet::from_iter(folders) {
        let like = fs::symlink_metadata(path::under(tree, folder))?;
        copy::attributes(&like, &path::under(relocated, folder))?;
    }
    Ok(())
}
