//! The layout of a Hugging Face cache.
//!
//! ```text
//! models--OWNER--NAME/blobs/HASH                  the content, or a link into the shared store
//! models--OWNER--NAME/snapshots/REVISION/FILE     a link to that; where there are no links, a copy
//! models--OWNER--NAME/refs/main                   the revision that this name stands for
//! models--OWNER--NAME/trees/REVISION.json         the files of a revision, with their hashes
//! models--OWNER--NAME/.no_exist/REVISION/FILE     says that the server has no such file
//! blobs/XX/XET_HASH                               the store that all the repositories share
//! ```

mod hashes;
mod names;
mod store;
#[cfg(test)]
mod tests;
mod wanted;

use std::path::Path;

pub use self::hashes::{StatedHash, StatedHashes, folders_with_hashes};
pub use self::names::{names, narrow_down, origin};
pub use self::store::{LinkedStore, linked_stores};
pub use self::wanted::{WantedRepository, wanted};
use files::path;

const KINDS: [&str; 4] = ["model", "dataset", "space", "kernel"];
const PARTS: [&str; 5] = ["blobs", "snapshots", "refs", "trees", ".no_exist"];

fn is_repository(folder: &Path) -> bool {
    path::name(folder).split_once("s--").is_some_and(|(kind, _)| KINDS.contains(&kind))
}

/// Where a file or a folder lies in a repository.
struct RepositoryPlace<'a> {
    repository: &'a Path,
    /// One of [`PARTS`].
    part: &'a str,
    below: &'a Path,
}

impl<'a> RepositoryPlace<'a> {
    fn of(file: &'a Path) -> Option<Self> {
        let is_part =
            |it: &&Path| PARTS.contains(&path::name(it)) && is_repository(path::parent(it));
        // A repository's own files may have any names, so the outermost one counts.
        let part = file.ancestors().filter(is_part).last()?;
        let below = file.strip_prefix(part).ok()?;
        Some(Self { repository: path::parent(part), part: path::name(part), below })
    }
}

pub fn repository_around(file: &Path) -> Option<&Path> {
    match RepositoryPlace::of(file) {
        Some(place) => Some(place.repository),
        None => file.ancestors().find(|folder| is_repository(folder)),
    }
}

/// Whether `file` lies in a repository, or is a blob of the shared store.
pub fn is_in_cache(file: &Path) -> bool {
    repository_around(file).is_some() || store::around(file).is_some()
}

/// The folder `snapshots/REVISION` that `file` lies in.
fn snapshot_around(file: &Path) -> Option<&Path> {
    let place = RepositoryPlace::of(file).filter(|place| place.part == "snapshots")?;
    let levels = place.below.iter().count();
    if levels > 1 { file.ancestors().nth(levels - 1) } else { None }
}

/// Whether `text` has the form of a SHA-256 or of git's id for a file.
fn is_hash(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
