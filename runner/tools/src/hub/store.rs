//! The store in which the repositories of one cache share their large files.
//!
//! A file's name there is its Xet hash, which is no SHA-256. That is in the name of each link to it,
//! `models--OWNER--NAME/blobs/HASH`. The library also lists those links in `XET_HASH.refs`, but calls
//! that a hint, so only the links themselves are read here.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{is_hash, is_repository};
use files::{path, tree};

const MARKER: &str = ".huggingface-shared-blobs";

/// The store of which `file` is a blob.
pub(super) fn around(file: &Path) -> Option<&Path> {
    let (name, folder) = (path::name(file), path::parent(file));
    let store = path::parent(folder);
    let is_blob = is_hash(name) && name[..2] == *path::name(folder) && store.ends_with("blobs");
    if is_blob { Some(store) } else { None }
}

/// Whether `file` is the store's marker, or a blob's lock or list of links.
pub(super) fn is_bookkeeping(file: &Path) -> bool {
    let is_beside_blob = file.extension().is_some_and(|it| it == "refs" || it == "lock")
        && around(&file.with_extension("")).is_some_and(|store| store.join(MARKER).is_file());
    is_beside_blob || file.ends_with(MARKER)
}

/// The entries of `folder`, for a process whose root is `root`.
fn children(root: &Path, folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = tree::children_if_any(&path::under(root, folder)).into_iter();
    entries.map(|entry| folder.join(entry.file_name().unwrap_or_default()))
}

/// The repositories that may link into `store`.
pub(super) fn repositories(root: &Path, store: &Path) -> impl Iterator<Item = PathBuf> {
    children(root, path::parent(store)).filter(|folder| is_repository(folder))
}

/// Each link from `repository` into the store beside it, with the blob that it leads to.
pub(super) fn links(root: &Path, repository: &Path) -> Vec<(PathBuf, PathBuf)> {
    let store = repository.with_file_name("blobs");
    let mut links = Vec::new();
    for link in children(root, &repository.join("blobs")) {
        if path::under(root, &link).is_symlink() {
            let blob = path::resolve_under(root, &link).real;
            if around(&blob) == Some(&store) {
                links.push((link, blob));
            }
        }
    }
    links
}

/// A store, of which some repositories need only a part.
pub struct LinkedStore {
    pub folder: PathBuf,
    needed: BTreeSet<PathBuf>,
}

/// The stores outside the real folders `shared` into which the repositories among those link.
pub fn linked_stores(shared: &[PathBuf]) -> Vec<LinkedStore> {
    let mut stores: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for repository in shared.iter().filter(|folder| is_repository(folder)) {
        let store = repository.with_file_name("blobs");
        if !shared.iter().any(|top| store.starts_with(top)) {
            for (_, blob) in links(Path::new("/"), repository) {
                stores.entry(store.clone()).or_default().insert(blob);
            }
        }
    }
    stores.into_iter().map(|(folder, needed)| LinkedStore { folder, needed }).collect()
}

impl LinkedStore {
    /// The outermost entries that hold nothing that is needed, and of which `is_shown` is false.
    pub fn rest(&self, is_shown: impl Fn(&Path) -> bool) -> BTreeSet<PathBuf> {
        let is_kept =
            |it: &PathBuf| path::at_or_below(&self.needed, it).next().is_some() || is_shown(it);
        let (kept, mut rest): (BTreeSet<_>, _) =
            tree::children_if_any(&self.folder).into_iter().partition(is_kept);
        let inside = kept.iter().flat_map(|folder| tree::children_if_any(folder));
        rest.extend(inside.filter(|entry| !is_kept(entry)));
        rest
    }
}
