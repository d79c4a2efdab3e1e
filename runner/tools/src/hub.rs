//! The layout of a Hugging Face cache.
//!
//! ```text
//! models--OWNER--NAME/blobs/HASH                  the content
//! models--OWNER--NAME/snapshots/REVISION/FILE     a link to it
//! models--OWNER--NAME/refs/main                   the revision that this name stands for
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use files::{path, tree};

fn repository_around(file: &Path) -> Option<&Path> {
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
    let (mut links, mut named) = (BTreeMap::new(), Vec::new());
    for file in opened {
        let Some(folder) = repository_around(file) else {
            named.push((file.clone(), file));
            continue;
        };
        if file.starts_with(folder.join("blobs")) {
            let links: &BTreeMap<_, _> =
                links.entry(folder).or_insert_with(|| links_to_blobs(folder, opened));
            let own = links.get(file).cloned().unwrap_or_else(|| vec![file.clone()]);
            named.extend(own.into_iter().map(|link| (link, file)));
        } else if file.starts_with(folder.join("snapshots")) {
            named.push((file.clone(), file));
        }
    }
    named
}

/// Revisions share blobs. Where the suite looked some revisions up, only their links count.
fn links_to_blobs(folder: &Path, opened: &BTreeSet<PathBuf>) -> BTreeMap<PathBuf, Vec<PathBuf>> {
    let references = opened.iter().filter(|file| file.starts_with(folder.join("refs")));
    let revisions = references.map(|file| path::from_bytes(files::head(file, 100).trim_ascii()));
    let chosen: Vec<_> =
        revisions.map(|revision| folder.join("snapshots").join(revision)).collect();
    let mut links: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for link in tree::leaves(&folder.join("snapshots")).unwrap_or_default() {
        links.entry(path::resolve(&link).real).or_default().push(link);
    }
    let is_chosen = |link: &PathBuf| chosen.iter().any(|snapshot| link.starts_with(snapshot));
    links
        .values_mut()
        .filter(|own| own.iter().any(is_chosen))
        .for_each(|own| own.retain(is_chosen));
    links
}
