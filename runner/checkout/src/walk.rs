//! Lists the commit's folders in the work tree, to find its files and all that lies beside them.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::clean;
use super::git::{EntryKind, Tree, TreeEntry};
use super::watch::{EntryStat, FolderListing, Watch};
use common::{Result, parallel};
use files::{OrCannot, path};

/// Paths are absolute.
pub struct WalkedFiles<'a> {
    pub found: Vec<CommittedFile<'a>>,
    /// The topmost entries that the commit lacks.
    pub extra: Vec<PathBuf>,
    pub missing: Vec<PathBuf>,
}

/// A committed file that the work tree has.
pub struct CommittedFile<'a> {
    pub file: &'a Path,
    pub entry: &'a TreeEntry,
    pub stat: EntryStat,
    pub key: clean::CleanKey,
}

/// What the commit has in one folder, by name. A folder has no entry.
type CommittedNames<'a> = HashMap<&'a OsStr, Option<&'a (PathBuf, TreeEntry)>>;

/// Splits a committed path at its last slash.
fn split(file: &OsStr) -> (&OsStr, &OsStr) {
    let (bytes, part) = (file.as_bytes(), OsStr::from_bytes);
    match memchr::memrchr(b'/', bytes) {
        Some(slash) => (part(&bytes[..slash]), part(&bytes[slash + 1..])),
        None => (part(b""), file),
    }
}

/// The commit's folders, each after the one above it.
fn folders(tree: &Tree) -> Vec<(&OsStr, CommittedNames<'_>)> {
    let mut folders = HashMap::from([(OsStr::new(""), CommittedNames::new())]);
    for run in tree.0.chunk_by(|(a, _), (b, _)| split(a.as_os_str()).0 == split(b.as_os_str()).0) {
        let (mut folder, _) = split(run[0].0.as_os_str());
        let names = run.iter().map(|entry| (split(entry.0.as_os_str()).1, Some(entry)));
        folders.entry(folder).or_default().extend(names);
        while !folder.is_empty() {
            let name;
            (folder, name) = split(folder);
            if folders.entry(folder).or_default().insert(name, None).is_some() {
                break;
            }
        }
    }
    let mut folders = Vec::from_iter(folders);
    folders.sort_by_key(|(folder, _)| *folder);
    folders
}

/// Each folder's listing goes to `watch`.
pub fn walk<'a>(root: &Path, tree: &'a Tree, watch: &mut Watch) -> Result<WalkedFiles<'a>> {
    let mut reachable = BTreeSet::new();
    let (folders, lost): (Vec<_>, Vec<_>) = folders(tree).into_iter().partition(|(folder, _)| {
        // Behind a link that replaced a folder lies something other than the committed file.
        (folder.is_empty() || reachable.contains(split(folder).0))
            && files::is_real_dir(&root.join(folder))
            && reachable.insert(*folder)
    });
    let lost = lost.iter().flat_map(|(_, contents)| contents.values().flatten());
    let missing = lost.map(|(file, _)| root.join(file)).collect();
    let found = Vec::with_capacity(tree.0.len());
    let mut all = WalkedFiles { found, extra: Vec::new(), missing };

    let list = |(folder, contents): &(&OsStr, CommittedNames<'a>)| -> Result<_> {
        let location = path::join(root, Path::new(folder));
        let is_file = |name: &OsStr| contents.get(name).is_some_and(Option::is_some);
        let mut listing = FolderListing::of(&location, is_file).cannot_at("list", &location)?;
        let (mut found, mut extra) = (Vec::with_capacity(contents.len()), Vec::new());
        for listed in &mut listing.entries {
            match (contents.get(&*listed.name), listed.stat) {
                (Some(Some((file, entry))), Some(stat)) => {
                    let key = clean::key(file, &stat.stamp, &entry.id);
                    found.push(CommittedFile { file, entry, stat, key });
                    // A submodule's folder is watched by its own listing.
                    if entry.kind == EntryKind::Submodule {
                        listed.stat = None;
                    }
                }
                (None, _) if !(folder.is_empty() && listed.name == ".git") => {
                    extra.push(location.join(&listed.name))
                }
                _ => {}
            }
        }
        let mut missing = Vec::new();
        if found.len() < contents.values().flatten().count() {
            let present: BTreeSet<_> = found.iter().map(|entry| entry.file.as_os_str()).collect();
            let files = contents.values().flatten().map(|(file, _)| file);
            let absent = files.filter(|file| !present.contains(file.as_os_str()));
            missing.extend(absent.map(|file| root.join(file)));
        }
        Ok((listing, WalkedFiles { found, extra, missing }))
    };
    for listed in parallel::map(&folders, 16, list) {
        let (listing, part) = listed?;
        watch.add_listing(listing);
        all.found.extend(part.found);
        all.extra.extend(part.extra);
        all.missing.extend(part.missing);
    }
    Ok(all)
}
