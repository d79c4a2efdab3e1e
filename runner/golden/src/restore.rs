//! Puts a saved version back into the work tree.
//!
//! Nothing is touched until what is there has been saved, and every needed object has been copied
//! out and checked. Nothing is ever written through a link: what lies behind one may be shared
//! with other projects, so a link with damage behind it is replaced by the content itself.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::artifact::Artifact;
use super::listing::{self, Entry, Listing};
use super::scan::{Attributes, Scan};
use super::store::{Reason, Store};
use common::{Error, Result, Sha256};
use files::{OrCannot, copy, names, path, tree};
use model::ChangeKind;

#[derive(Default)]
pub struct Restored {
    pub written: usize,
    pub removed: usize,
    /// The digest under which the overwritten state was saved.
    pub rescued: Option<Sha256>,
}

/// Makes the artifact hold `wanted`. Mutable files are left as they are, unless they are missing.
/// An entry for which `is_spared` holds is left as it is in any case.
pub fn restore(
    artifact: &Artifact,
    wanted: &Listing,
    store: &Store,
    is_spared: &dyn Fn(&str) -> bool,
) -> Result<Restored> {
    let beside = path::parent(&artifact.location);
    fs::create_dir_all(beside).cannot_at("create", beside)?;
    // Two restores wait for each other, where the file system has locks.
    let _lock = File::open(beside).and_then(|folder| folder.lock().map(|()| folder));
    let _hold = store.hold();
    let mut attributes = store.attributes(&artifact.name, wanted);
    attributes.retain(|name, _| !is_spared(name));
    reset_modes(artifact, wanted, &attributes);
    let scan = Scan::of(&artifact.location)?;
    let work = Work::plan(artifact, wanted, &scan, is_spared);
    if work.write.is_empty() && work.remove.is_empty() {
        return Ok(Restored::default());
    }

    require_distinct_names(artifact, wanted, &scan.listing)?;
    let staging = files::temporary_folder_in(beside).cannot_at("write in", beside)?;
    let staged = stage(artifact, wanted, &work.write, store, staging.path())?;
    let holds_content =
        |name: &&str| scan.listing.0.get(*name).is_some_and(|entry| *entry != Entry::Folder);
    let at_risk = work.write.iter().any(|name| scan.listing.0.contains_key(*name))
        || work.remove.iter().any(holds_content);
    let rescued =
        if at_risk { Some(store.save(&artifact.name, &scan, Reason::Rescued)?) } else { None };
    apply(artifact, wanted, &work, &staged, &attributes)
        .cannot_at("restore", &artifact.location)?;
    let count_files = |names: &BTreeSet<&str>, listing: &Listing| {
        names.iter().filter(|name| listing.0.get(**name) != Some(&Entry::Folder)).count()
    };
    let written = count_files(&work.write, wanted);
    Ok(Restored { written, removed: count_files(&work.remove, &scan.listing), rescued })
}

/// On a disk that ignores case, a write or a removal could otherwise reach another entry's file.
fn require_distinct_names(artifact: &Artifact, wanted: &Listing, now: &Listing) -> Result<()> {
    let beside = path::parent(&artifact.location);
    let all = wanted.0.keys().chain(now.0.keys()).map(Path::new);
    let Some((one, other)) = names::find_clash(all, beside).cannot_at("write in", beside)? else {
        return Ok(());
    };
    let (one, other) = (path::text(one), path::text(other));
    let error = Error::host(format!(
        "`{}` was not restored, because this disk takes {one} and {other} for one name",
        artifact.name
    ));
    let stray = [&one, &other].into_iter().find(|name| !wanted.0.contains_key(*name));
    Err(match stray {
        Some(name) => error.cure(format!("move {} aside", artifact.place(name).display())),
        None => error.cure("move the checkout to a case-sensitive disk"),
    })
}

/// A `chmod` is damage too, and one that would keep the rest from being read.
fn reset_modes(artifact: &Artifact, wanted: &Listing, attributes: &BTreeMap<String, Attributes>) {
    for (name, saved) in attributes {
        let place = artifact.place(name);
        let same_type = place.is_dir() == (wanted.0.get(name) == Some(&Entry::Folder));
        if same_type
            && path::resolve(&place).real == place
            && !artifact.allows(Path::new(name), ChangeKind::Modified)
        {
            // A missing file gets its mode when it is written, and a Drive has no modes.
            let _ = files::set_mode(&place, saved.usable_mode());
        }
    }
}

/// The names of the entries that a restore writes and removes.
struct Work<'a> {
    write: BTreeSet<&'a str>,
    remove: BTreeSet<&'a str>,
}

impl<'a> Work<'a> {
    fn plan(
        artifact: &Artifact,
        wanted: &'a Listing,
        scan: &'a Scan,
        is_spared: &dyn Fn(&str) -> bool,
    ) -> Self {
        let now = &scan.listing.0;
        let is_mutable = |name: &str, kind| artifact.allows(Path::new(name), kind);
        let mut write = BTreeSet::new();
        for (name, entry) in &wanted.0 {
            let may_differ = || *entry != Entry::Folder && is_mutable(name, ChangeKind::Modified);
            let is_right = now.get(name).is_some_and(|found| found == entry || may_differ());
            if !is_right && !is_spared(name) {
                write.insert(name.as_str());
            }
        }
        let extra = now.keys().map(String::as_str).filter(|name| !wanted.0.contains_key(*name));
        let (kept, mut remove): (BTreeSet<_>, BTreeSet<_>) =
            extra.partition(|name| is_spared(name) || is_mutable(name, ChangeKind::Added));
        let around_kept: BTreeSet<_> =
            kept.iter().flat_map(|name| Path::new(*name).ancestors()).collect();
        remove.retain(|name| !around_kept.contains(Path::new(name)));

        // A link with damage behind it is replaced, so all that lies behind it is written anew.
        let damaged: BTreeSet<_> =
            write.iter().chain(&remove).flat_map(|name| listing::with_parents(name)).collect();
        let links = scan.links.iter().map(|link| link.entry.as_str());
        let links: BTreeSet<_> = links.filter(|link| damaged.contains(link)).collect();
        let is_behind = |name: &&str| listing::with_parents(name).any(|part| links.contains(part));
        remove.retain(|name| !is_behind(name));
        write.extend(wanted.0.keys().map(String::as_str).filter(is_behind));
        remove.extend(links.iter().filter(|link| !wanted.0.contains_key(**link)));
        Self { write, remove }
    }
}

/// Copies each needed file out of the store, checking its hash.
fn stage<'a>(
    artifact: &Artifact,
    wanted: &'a Listing,
    names: &BTreeSet<&str>,
    store: &Store,
    folder: &Path,
) -> Result<BTreeMap<&'a str, PathBuf>> {
    fs::write(folder.join(".gitignore"), "*\n").cannot_at("write in", folder)?;
    let mut staged = BTreeMap::new();
    let mut lacking = Vec::new();
    let needed = wanted.files().filter(|(name, ..)| names.contains(name));
    for (number, (name, _, sha256)) in needed.enumerate() {
        let copy = folder.join(number.to_string());
        if store.fetch(sha256, &copy).cannot_at("restore", &artifact.place(name))? {
            staged.insert(name, copy);
        } else {
            lacking.push(name);
        }
    }
    if !lacking.is_empty() {
        return Err(store.lacking(&artifact.name, &lacking));
    }
    copy::sync_all(&Vec::from_iter(staged.values().cloned()))
        .cannot_at("restore", &artifact.location)?;
    Ok(staged)
}

fn apply(
    artifact: &Artifact,
    wanted: &Listing,
    work: &Work,
    staged: &BTreeMap<&str, PathBuf>,
    attributes: &BTreeMap<String, Attributes>,
) -> io::Result<()> {
    // Paths order a folder before its content, which names as text do not always do.
    let by_place = |names: &BTreeSet<&'_ str>| -> BTreeMap<PathBuf, String> {
        names.iter().map(|name| (artifact.place(name), (*name).to_owned())).collect()
    };
    let mut touched = BTreeSet::new();
    let mut unlock_parent = |place: &Path| -> io::Result<()> {
        let folder = path::parent(place);
        if folder.starts_with(&artifact.location) && touched.insert(folder.to_owned()) {
            tree::unlock(folder, &fs::symlink_metadata(folder)?)?;
        }
        Ok(())
    };
    // Writes come first: they replace the links through which a removal would otherwise reach.
    for (place, name) in by_place(&work.write) {
        unlock_parent(&place)?;
        let entry = &wanted.0[&name];
        // A rename replaces a file or link in one step.
        if files::is_real_dir(&place) || !matches!(entry, Entry::File { .. }) {
            tree::remove(&place)?;
        }
        match entry {
            Entry::Folder => fs::create_dir(&place)?,
            Entry::Symlink { target } => symlink(target, &place)?,
            Entry::File { .. } => move_file(&staged[name.as_str()], &place)?,
        }
    }
    for place in by_place(&work.remove).into_keys() {
        if path::locate(&place) == place && files::present(&place) {
            unlock_parent(&place)?;
            tree::remove(&place)?;
        }
    }
    for (name, saved) in attributes.iter().rev() {
        let place = artifact.place(name);
        if work.write.contains(name.as_str()) || touched.contains(&place) {
            saved.apply(&place);
        }
    }
    Ok(())
}

fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        // The artifact is a mount point.
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            let moved = files::temporary_in(path::parent(to))?;
            copy::content(&File::open(from)?, moved.as_file())?;
            files::persist_durably(moved, to)
        }
        other => other,
    }
}
