//! Finds the name by which a suite asked for a blob.
//!
//! The kernel tells which file was opened, and not by which link. Revisions, repositories and the
//! files of one revision may all share a blob, so a name is known only if just one is left.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{RepositoryPlace, is_hash, is_repository, snapshot_around, store};
use files::{path, tree};

/// The names in snapshots that each file may have been asked for by. Most files have none.
type NamesByFile<'a> = BTreeMap<&'a PathBuf, Vec<PathBuf>>;

/// The repository and the revision, each if all of `names` lie in the same one.
pub fn origin(names: &[PathBuf]) -> (Option<String>, Option<String>) {
    let repository = common_repository(names).and_then(|it| path::name(it).split_once("--"));
    (
        repository.map(|(_, name)| name.replace("--", "/")),
        common_snapshot(names).map(|snapshot| path::name(snapshot).to_owned()),
    )
}

fn repository_of(snapshot: &Path) -> &Path {
    path::parent(path::parent(snapshot))
}

fn common_snapshot(names: &[PathBuf]) -> Option<&Path> {
    let snapshot = snapshot_around(names.first()?)?;
    if names.iter().all(|name| name.starts_with(snapshot)) { Some(snapshot) } else { None }
}

fn common_repository(names: &[PathBuf]) -> Option<&Path> {
    let repository = repository_of(snapshot_around(names.first()?)?);
    if names.iter().all(|name| name.starts_with(repository)) { Some(repository) } else { None }
}

/// Gives each of the `opened` files its names, and leaves out the cache's own bookkeeping. The links
/// are read below the sandbox's `root`, so that those that the suite has added count too.
pub fn names<'a>(root: &Path, opened: &'a BTreeSet<PathBuf>) -> NamesByFile<'a> {
    let mut names = NamesByFile::new();
    let (mut repositories, mut stores) = (BTreeSet::new(), BTreeSet::new());
    for file in opened {
        match RepositoryPlace::of(file) {
            Some(RepositoryPlace { part: "blobs", repository, .. }) => {
                repositories.insert(repository.to_owned());
                names.insert(file, Vec::new());
            }
            Some(RepositoryPlace { part: "snapshots", .. }) => {
                names.insert(file, vec![file.clone()]);
            }
            None if !is_lock(file) && !store::is_bookkeeping(file) => {
                stores.extend(store::around(file));
                names.insert(file, Vec::new());
            }
            _ => {}
        }
    }
    for repository in stores.into_iter().flat_map(|store| store::repositories(root, store)) {
        if store::links(root, &repository).iter().any(|(_, blob)| opened.contains(blob)) {
            repositories.insert(repository);
        }
    }
    for snapshots in repositories.iter().map(|repository| repository.join("snapshots")) {
        let inside = path::under(root, &snapshots);
        for entry in tree::leaves(&inside).unwrap_or_default() {
            let link = snapshots.join(entry.strip_prefix(&inside).unwrap_or(&entry));
            let blob = path::resolve_under(root, &link).real;
            if blob != link
                && let Some(of_blob) = names.get_mut(&blob)
            {
                of_blob.push(link);
            }
        }
    }
    narrow_down(&mut names, root, opened);
    names
}

fn is_lock(file: &Path) -> bool {
    let folder = path::parent(file);
    is_repository(folder) && path::parent(folder).ends_with(".locks")
}

/// Leaves each file only its names in snapshots. If some of those lie in a revision that the suite
/// is seen to have used, only they stay.
pub fn narrow_down(names: &mut NamesByFile, root: &Path, opened: &BTreeSet<PathBuf>) {
    let mut snapshots = BTreeSet::from_iter(opened.iter().filter_map(|it| looked_up(root, it)));
    let mut repositories = BTreeSet::new();
    for of_file in names.values_mut() {
        of_file.retain(|name| snapshot_around(name).is_some());
        // A file that only one revision or repository has is a sign of that one.
        snapshots.extend(common_snapshot(of_file).map(Path::to_owned));
        repositories.extend(common_repository(of_file).map(Path::to_owned));
    }
    for snapshot in &snapshots {
        // Any revision of a repository may be meant only while none is known.
        repositories.remove(repository_of(snapshot));
    }
    let is_used = |name: &PathBuf| {
        snapshot_around(name)
            .is_some_and(|it| snapshots.contains(it) || repositories.contains(repository_of(it)))
    };
    for of_file in names.values_mut().filter(|of_file| of_file.iter().any(is_used)) {
        of_file.retain(is_used);
    }
}

/// The snapshot that the library was looking for when it opened `file`.
fn looked_up(root: &Path, file: &Path) -> Option<PathBuf> {
    let RepositoryPlace { repository, part, below } = RepositoryPlace::of(file)?;
    let revision = match part {
        "refs" => {
            let own = path::under(root, &path::resolve_under(root, file).real);
            path::from_bytes(files::head(&own, 100).trim_ascii())
        }
        "trees" if is_hash(path::name(&below.with_extension(""))) => below.with_extension(""),
        _ => return None,
    };
    if revision.iter().count() == 1 {
        Some(repository.join("snapshots").join(revision))
    } else {
        None
    }
}
