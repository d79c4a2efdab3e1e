//! Finds the hash that a cache states for one of its files.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{RepositoryPlace, is_hash, snapshot_around, store};
use common::{Error, Result};
use files::{Walk, path};
use model::plan::Mounts;

#[derive(Clone, Debug, PartialEq)]
pub struct StatedHash {
    /// A SHA-256, or git's id for a file that is not in LFS.
    pub hash: String,
    /// The file of which the cache says so. For a blob of the shared store, that is a link to it.
    pub file: PathBuf,
}

/// Reads each store's links and each revision's list once. They are read on the host, where the
/// suite cannot have changed them.
pub struct StatedHashes<'a> {
    mounts: &'a Mounts,
    /// For each store, the links to each of its blobs.
    links: HashMap<PathBuf, HashMap<PathBuf, Vec<PathBuf>>>,
    /// By snapshot.
    lists: HashMap<PathBuf, HashMap<PathBuf, ListedFile>>,
}

/// `trees/REVISION.json`, which the library writes when it downloads a whole revision.
#[derive(Deserialize)]
struct RevisionList {
    files: HashMap<PathBuf, ListedFile>,
}

#[derive(Deserialize)]
struct ListVersion {
    format_version: u32,
}

#[derive(Deserialize)]
struct ListedFile {
    /// For a file in LFS, this is the id of its pointer.
    blob_id: String,
    lfs_sha256: Option<String>,
}

impl<'a> StatedHashes<'a> {
    /// Only the repositories that `mounts` show have a say about the shared store.
    pub fn new(mounts: &'a Mounts) -> Self {
        Self { mounts, links: HashMap::new(), lists: HashMap::new() }
    }

    /// All that is stated for `file`, which is nothing for most files.
    pub fn of(&mut self, file: &Path) -> Result<Vec<StatedHash>> {
        let in_name =
            |it: &Path| StatedHash { hash: path::name(it).to_owned(), file: it.to_owned() };
        let mut stated = Vec::new();
        if let Some(snapshot) = snapshot_around(file) {
            let list = match self.lists.entry(snapshot.to_owned()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(list_of(snapshot)?),
            };
            if let Some(listed) = file.strip_prefix(snapshot).ok().and_then(|name| list.get(name)) {
                let hash = listed.lfs_sha256.as_ref().unwrap_or(&listed.blob_id);
                stated.push(StatedHash { hash: hash.clone(), file: file.to_owned() });
            }
        } else if let Some(store) = store::around(file) {
            let links = self.links.entry(store.to_owned());
            let links = links.or_insert_with(|| links_into(store, self.mounts));
            stated.extend(links.get(file).into_iter().flatten().map(|link| in_name(link)));
        } else if RepositoryPlace::of(file)
            .is_some_and(|it| it.part == "blobs" && it.below.iter().count() == 1)
        {
            stated.push(in_name(file));
        }
        stated.retain(|it| is_hash(&it.hash));
        Ok(stated)
    }
}

fn links_into(store: &Path, mounts: &Mounts) -> HashMap<PathBuf, Vec<PathBuf>> {
    let (host, mut by_blob) = (Path::new("/"), HashMap::<_, Vec<_>>::new());
    for repository in store::repositories(host, store) {
        for (link, blob) in store::links(host, &repository) {
            if mounts.show(&link) {
                by_blob.entry(blob).or_default().push(link);
            }
        }
    }
    by_blob
}

/// A list that is damaged must not pass for one that has no hash for the file.
fn list_of(snapshot: &Path) -> Result<HashMap<PathBuf, ListedFile>> {
    let lists = path::parent(snapshot).with_file_name("trees");
    let file = lists.join(format!("{}.json", path::name(snapshot)));
    if files::is_absent(&file) {
        return Ok(HashMap::new());
    }
    let damaged = |cause| {
        Error::refused(format!("Hugging Face's list {} is damaged: {cause}", file.display()))
            .cure("download that revision again with `hf download`, which writes the list anew")
    };
    let text = files::read_unicode(&file)?;
    let ListVersion { format_version } = serde_json::from_str(&text).map_err(damaged)?;
    if format_version != 1 {
        return Ok(HashMap::new());
    }
    Ok(serde_json::from_str::<RevisionList>(&text).map_err(damaged)?.files)
}

/// If `folder` is a part of a repository, the folders in which lie the files that it has hashes for.
pub fn folders_with_hashes(folder: &Path) -> Vec<PathBuf> {
    let Some(place) = RepositoryPlace::of(folder).filter(|it| it.below.as_os_str().is_empty())
    else {
        return Vec::new();
    };
    match place.part {
        "blobs" => {
            let links = store::links(Path::new("/"), place.repository);
            let in_store = links.iter().map(|(_, blob)| path::parent(blob));
            in_store.chain([folder]).map(Path::to_owned).collect()
        }
        "snapshots" if place.repository.join("trees").is_dir() => {
            let all = Walk::new(folder).only_folders().list().into_iter().flatten();
            all.map(|found| found.path).collect()
        }
        _ => Vec::new(),
    }
}
