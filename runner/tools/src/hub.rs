//! The layout of a Hugging Face cache.
//!
//! ```text
//! models--OWNER--NAME/blobs/HASH                  the content
//! models--OWNER--NAME/snapshots/REVISION/FILE     a link to it
//! models--OWNER--NAME/refs/main                   the revision that this name stands for
//! ```

mod wanted;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub use self::wanted::{WantedRepository, wanted};
use files::{path, tree};

pub fn repository_around(file: &Path) -> Option<&Path> {
    let kinds = ["models--", "datasets--", "spaces--"];
    file.ancestors().find(|folder| kinds.iter().any(|kind| path::name(folder).starts_with(kind)))
}

/// The repository and the revision of a file in a snapshot.
pub fn origin(file: &Path) -> Option<(String, String)> {
    let folder = repository_around(file)?;
    let revision = file.strip_prefix(folder.join("snapshots")).ok()?.iter().next()?;
    Some((path::name(folder).split_once("--")?.1.replace("--", "/"), path::text(revision)))
}

/// Gives each of the `opened` files the names by which a program asks for it. A blob gets those of
/// its links, and the cache's own bookkeeping gets none.
pub fn names(opened: &BTreeSet<PathBuf>) -> Vec<(PathBuf, &PathBuf)> {
    let mut links_by_repository = BTreeMap::new();
    let mut named = Vec::new();
    for file in opened {
        match repository_around(file) {
            Some(folder) if file.starts_with(folder.join("blobs")) => {
                let links = links_by_repository.entry(folder);
                match links.or_insert_with(|| links_to_blobs(folder, opened)).get(file) {
                    Some(links) => named.extend(links.iter().map(|link| (link.clone(), file))),
                    None => named.push((file.clone(), file)),
                }
            }
            Some(folder) if !file.starts_with(folder.join("snapshots")) => {}
            _ => named.push((file.clone(), file)),
        }
    }
    named
}

/// Revisions share blobs. Where the suite looked some revisions up, only their links count.
fn links_to_blobs(folder: &Path, opened: &BTreeSet<PathBuf>) -> BTreeMap<PathBuf, Vec<PathBuf>> {
    let snapshots = folder.join("snapshots");
    let mut looked_up = Vec::new();
    for reference in path::at_or_below(opened, &folder.join("refs")) {
        looked_up.push(snapshots.join(path::from_bytes(files::head(reference, 100).trim_ascii())));
    }
    let mut by_blob: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for link in tree::leaves(&snapshots).unwrap_or_default() {
        by_blob.entry(path::resolve(&link).real).or_default().push(link);
    }
    let is_looked_up = |link: &PathBuf| looked_up.iter().any(|snapshot| link.starts_with(snapshot));
    for links in by_blob.values_mut().filter(|links| links.iter().any(is_looked_up)) {
        links.retain(is_looked_up);
    }
    by_blob
}

pub fn holds_blobs(folder: &Path) -> bool {
    folder.ends_with("blobs") && repository_around(folder) == folder.parent()
}

/// The hash that a blob has for its name: a SHA-256, or git's id for a file that is not in LFS.
pub fn hash_in_name(file: &Path) -> Option<&str> {
    let name = path::name(file);
    let is_hash =
        [40, 64].contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hash && holds_blobs(path::parent(file)) { Some(name) } else { None }
}
