//! What git can say about single files of the work tree, in whichever repository they lie.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::git::Repository;
use super::{git, pointer};
use common::Result;
use files::path;

/// The innermost repository around `file`, which may be a submodule, and the file's path in it.
fn repository_of(file: &Path) -> (Repository, PathBuf) {
    let mut above = file.ancestors().skip(1);
    let root =
        above.find(|folder| files::present(&folder.join(".git"))).unwrap_or(path::parent(file));
    (Repository::at(root), Path::new(".").join(file.strip_prefix(root).unwrap_or(file)))
}

/// Those of the committed `pointers` in whose place content belongs. Git LFS replaces only the files
/// that `.gitattributes` gives to it, so any other is a file that merely looks like a pointer.
pub fn standing_for_content<'a>(
    pointers: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<HashSet<PathBuf>> {
    let mut found = HashSet::new();
    let mut by_repository: BTreeMap<PathBuf, Vec<u8>> = BTreeMap::new();
    for file in pointers {
        if pointer::lfs_hash(&files::head(file, pointer::LARGEST_POINTER as u64)).is_none() {
            found.insert(file.clone());
            continue;
        }
        let (Repository { root }, name) = repository_of(file);
        by_repository
            .entry(root)
            .or_default()
            .extend([name.as_os_str().as_encoded_bytes(), &[0]].concat());
    }
    for (root, names) in by_repository {
        let answer =
            Repository::at(&root).ask(&["check-attr", "-z", "--stdin", "filter"], &names)?;
        for [name, _, filter] in Vec::from_iter(git::records(&answer)).as_chunks().0 {
            if *filter == b"lfs" {
                found.insert(root.join(path::from_bytes(name)).components().collect());
            }
        }
    }
    Ok(found)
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

/// Those of the uncommitted `paths` that git ignores, with all that is in them. They may be gone.
pub fn ignored_among(paths: &BTreeSet<PathBuf>) -> Result<BTreeSet<PathBuf>> {
    let mut by_repository: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for file in paths {
        let (Repository { root }, name) = repository_of(file);
        by_repository.entry(root).or_default().push((file, name));
    }
    let mut ignored = BTreeSet::new();
    for (root, files) in by_repository {
        let repository = Repository::at(&root);
        let names =
            files.iter().map(|(_, name)| [name.as_os_str().as_encoded_bytes(), &[0]].concat());
        let by_rule = repository.ignored(&Vec::from_iter(names).concat())?;
        // A rule such as `*.log` covers no folder, and may cover all that is in one.
        let listed =
            BTreeSet::from_iter(repository.work_tree_files()?.iter().map(|it| root.join(it)));
        let is_clean =
            |it: &Path| files::is_real_dir(it) && path::at_or_below(&listed, it).next().is_none();
        for (file, name) in files {
            if by_rule.contains(&name) || is_clean(file) {
                ignored.insert(file.clone());
            }
        }
    }
    Ok(ignored)
}

/// Whether an ignore rule covers `file`. False where git cannot say.
pub fn is_ignored(file: &Path) -> bool {
    let (repository, name) = repository_of(file);
    repository.ask_about(&["check-ignore"], &name).is_ok()
}
