//! Makes a copy of the checkout, and the host's store, as the client describes them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::copy::{CheckoutCopy, below};
use crate::messages::{Blob, BlobPosition, EntryContent, TreeDescription, TreeFile};
use crate::notes;
use crate::wire::RawText;
use checkout::{RepositoryCopy, RepositoryState};
use common::Result;
use files::{OrCannot, hashes, path, tree};
use golden::{Store, Version};

/// A file that the client describes, and its place in the copy.
struct PlacedFile {
    place: PathBuf,
    file: TreeFile,
}

/// Returns what must be sent first. Once that is nothing, the copy is ready.
pub fn update(copy: &CheckoutCopy, description: &TreeDescription) -> Result<Vec<BlobPosition>> {
    let _lock = copy.lock()?;
    copy.require_claim()?;
    let (inbox, root) = (&copy.inbox, copy.root());
    let TreeDescription { client_root, repositories, file_lists, ignored, versions } = description;
    let states = repositories.iter().map(|repository| &repository.state);
    let lists = states.chain(file_lists).chain([ignored]).chain(versions.iter().map(|it| &it.1));
    let packs = repositories.iter().flat_map(|repository| &repository.pack);
    let lacking = inbox.lacks(lists.clone().chain(packs))?;
    if !lacking.is_empty() {
        return Ok(lacking);
    }

    let mut files = Vec::new();
    for list in file_lists {
        for mut file in inbox.json::<Vec<TreeFile>>(list)? {
            file.relocate(client_root.path(), root);
            files.push(PlacedFile { place: below(root, &file.name)?, file });
        }
    }
    let store = copy.context.store()?;
    let _hold = store.prepare()?;
    let versions = versions.iter().map(|(name, blob)| Ok((name, inbox.json(blob)?)));
    let versions = versions.collect::<Result<Vec<(&String, Version)>>>()?;
    let objects = objects_lacking(&store, &versions)?;
    let mut lacking = inbox.lacks(&objects)?;
    lacking.extend(contents_lacking(copy, &store, &files, &objects)?);
    if !lacking.is_empty() {
        return Ok(lacking);
    }
    for Blob { sha256, .. } in &objects {
        store.receive_file(&inbox.place(sha256)?, sha256)?;
    }
    for (name, version) in versions {
        store.receive_version(name, version)?;
    }

    check_out(copy, description, &files)?;
    // A file that was in place may have gone with a folder around it.
    let lacking = contents_lacking(copy, &store, &files, &BTreeSet::new())?;
    if lacking.is_empty() {
        put_in_place(copy, &files)?;
        inbox.keep_only(&lists.map(|blob| blob.sha256.as_str()).collect());
    }
    Ok(lacking)
}

/// A corrupt object is as good as none, since the client can replace it.
fn objects_lacking(store: &Store, versions: &[(&String, Version)]) -> Result<BTreeSet<Blob>> {
    let mut lacking = BTreeSet::new();
    for (name, version) in versions {
        version.check_received(name)?;
        lacking.extend(Blob::all_of(version).filter(|Blob { sha256, .. }| {
            !hashes::of(&store.object(sha256)).is_ok_and(|found| found == *sha256)
        }));
    }
    Ok(lacking)
}

/// What the work tree needs, and neither the inbox nor the store has. The `coming` blobs are asked for
/// already.
fn contents_lacking(
    copy: &CheckoutCopy,
    store: &Store,
    files: &[PlacedFile],
    coming: &BTreeSet<Blob>,
) -> Result<Vec<BlobPosition>> {
    let outdated = files.iter().filter(|it| !it.is_in_place(copy.root()));
    let blobs = outdated.filter_map(|it| it.file.blob()).filter(|blob| !coming.contains(blob));
    let blobs = BTreeSet::from_iter(blobs);
    for Blob { sha256, .. } in &blobs {
        // If the store lacks it, or it is on its way already, the client sends it.
        let _ = store.fetch(sha256, &copy.inbox.place(sha256)?);
    }
    copy.inbox.lacks(blobs)
}

/// Brings each repository to its commit, and takes away all that neither it nor `files` has.
fn check_out(
    copy: &CheckoutCopy,
    description: &TreeDescription,
    files: &[PlacedFile],
) -> Result<()> {
    let top = copy.root();
    let own = files.iter().filter(|it| !matches!(it.file.content, EntryContent::Committed));
    let submodules = description.repositories.iter().skip(1).map(|it| &it.folder);
    let names = BTreeSet::from_iter(own.map(|it| &it.file.name).chain(submodules));
    let list = copy.folder.join("placed.json");
    let earlier: BTreeSet<RawText> = notes::read(&list)?.unwrap_or_default();
    for name in earlier.iter().filter(|name| !names.contains(name)) {
        RepositoryCopy::remove(top, name.path())?;
    }
    if !earlier.iter().eq(names.iter().copied()) {
        notes::write(&list, &names)?;
    }
    let spared = names.iter().map(|name| top.join(name.path())).collect();
    let ignored = copy.inbox.json::<Vec<RawText>>(&description.ignored)?;
    for repository in &description.repositories {
        let root = below(top, &repository.folder)?;
        if !path::upward(&root, top).all(files::is_real_dir) {
            tree::make_way(&root, top).cannot_at("create", &root)?;
        }
        let state: RepositoryState = copy.inbox.json(&repository.state)?;
        let pack = repository.pack.as_ref().map(|it| copy.inbox.place(&it.sha256)).transpose()?;
        let mirror = RepositoryCopy::at(&root);
        mirror.receive(&state, pack.as_deref())?;
        let names = ignored.iter().map(|name| name.path().strip_prefix(repository.folder.path()));
        mirror.ignore(names.flatten())?;
        move_strays_aside(copy, mirror.check_out(&state.commit, &spared)?, &spared)?;
    }
    Ok(())
}

/// The suite must not see a file that the client lacks. It is not removed either, because a suite at the
/// `guarded` level may have written it there.
fn move_strays_aside(
    copy: &CheckoutCopy,
    extra: BTreeSet<PathBuf>,
    wanted: &BTreeSet<PathBuf>,
) -> Result<()> {
    let aside = copy.folder.join("strays").join(path::name(copy.job_id.as_ref()));
    let mut undecided = Vec::from_iter(extra);
    while let Some(entry) = undecided.pop() {
        if files::is_real_dir(&entry) && path::at_or_below(wanted, &entry).next().is_some() {
            // A submodule's own audit finds its strays.
            if !files::present(&entry.join(".git")) {
                undecided.extend(tree::children(&entry).cannot_at("list", &entry)?);
            }
        } else if !wanted.contains(&entry)
            && files::present(&entry)
            && fs::remove_dir(&entry).is_err()
        {
            let place = aside.join(entry.strip_prefix(copy.root()).unwrap_or(&entry));
            tree::move_to(&entry, &place).cannot_at("move", &entry)?;
        }
    }
    Ok(())
}

fn put_in_place(copy: &CheckoutCopy, files: &[PlacedFile]) -> Result<()> {
    let mut new = Vec::new();
    for PlacedFile { place, file } in files.iter().filter(|it| !it.is_in_place(copy.root())) {
        match file.content {
            EntryContent::Deleted => RepositoryCopy::remove(copy.root(), file.name.path())?,
            _ => new.push((file, place.clone(), copy.root().to_owned())),
        }
    }
    copy.inbox.put_in_place(&new)?;
    files.iter().try_for_each(|it| it.set_attributes().cannot_at("write", &it.place))
}

impl PlacedFile {
    fn is_in_place(&self, root: &Path) -> bool {
        let Self { place, file } = self;
        let is_reached = || path::upward(path::parent(place), root).all(files::is_real_dir);
        let found = || if is_reached() { fs::symlink_metadata(place).ok() } else { None };
        match &file.content {
            EntryContent::Committed => true,
            // A folder there is for the files that have taken a deleted one's place.
            EntryContent::Deleted => found().is_none_or(|found| found.is_dir()),
            EntryContent::Folder => found().is_some_and(|found| found.is_dir()),
            EntryContent::Link(text) => {
                is_reached() && fs::read_link(place).is_ok_and(|found| found.as_os_str() == text.0)
            }
            EntryContent::File { blob, .. } => {
                found().is_some_and(|found| found.is_file() && found.len() == blob.size)
                    && hashes::of(place).is_ok_and(|sha256| sha256 == blob.sha256)
            }
        }
    }

    /// What is right already is left alone, so that all that is known of the file stays valid.
    fn set_attributes(&self) -> std::io::Result<()> {
        let Self { place, file: TreeFile { content, mtime, .. } } = self;
        let found = tree::if_present(fs::symlink_metadata(place))?;
        let Some(found) = found.filter(|found| !found.is_dir()) else { return Ok(()) };
        match content {
            EntryContent::Deleted => return Ok(()),
            EntryContent::File { mode, .. } if found.mode() & 0o777 != *mode => {
                files::set_mode(place, mode & 0o777)?
            }
            _ => {}
        }
        if (found.mtime(), found.mtime_nsec()) != *mtime {
            tree::set_mtime(place, mtime.0, mtime.1)?;
        }
        Ok(())
    }
}
