//! What git can say about single files of the work tree, in whichever repository they lie.

use std::path::{Path, PathBuf};

use super::git::Repository;
use super::pointer;
use common::Result;
use files::path;

/// The innermost repository around `file`, which may be a submodule, and the file's path in it.
fn repository_of(file: &Path) -> (Repository, PathBuf) {
    let mut above = file.ancestors().skip(1);
    let root =
        above.find(|folder| files::present(&folder.join(".git"))).unwrap_or(path::parent(file));
    (Repository::at(root), Path::new(".").join(file.strip_prefix(root).unwrap_or(file)))
}

/// Whether content belongs in the place of this committed pointer. Git LFS replaces only the files
/// that `.gitattributes` gives to it, so any other is a file that merely looks like a pointer.
pub fn stands_for_content(file: &Path) -> Result<bool> {
    if pointer::lfs_hash(&files::head(file, pointer::LARGEST_POINTER as u64)).is_none() {
        return Ok(true);
    }
    let (repository, name) = repository_of(file);
    Ok(repository.ask_about(&["check-attr", "-z", "filter"], &name)?.ends_with(b"\0lfs\0"))
}

/// Whether an earlier commit deleted `file`, or moved it away.
pub fn was_removed(file: &Path) -> Result<bool> {
    let (repository, name) = repository_of(file);
    let log = [
        "--literal-pathspecs",
        "log",
        "-1",
        "--format=%H",
        "--no-show-signature",
        "--no-renames",
        "--diff-filter=D",
    ];
    Ok(!repository.ask_about(&log, &name)?.is_empty())
}

/// Whether an ignore rule covers `file`. False where git cannot say.
pub fn is_ignored(file: &Path) -> bool {
    let (repository, name) = repository_of(file);
    repository.ask_about(&["check-ignore"], &name).is_ok()
}
