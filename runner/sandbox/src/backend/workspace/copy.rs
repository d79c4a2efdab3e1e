//! A private copy of a file or folder, for where an overlay cannot be used.
//!
//! The copy that an earlier run left is put right. An entry stays only if `stat` says the same of
//! it, and of its origin, as when it was copied. A folder that has changed stays if it has gained
//! nothing that `stat` does not show, and is then given its mode, owner and times again.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;
use std::{fs, io};

use super::baseline;
use common::{Result, parallel};
use files::attributes::HiddenAttributes;
use files::disk::FileSystem;
use files::{FileStamp, Found, OrCannot, Walk, copy, path, stamp, tree};
use model::plan::Layer;

/// Gets the host's path and its copy, for each entry that is not a folder. Returns whether it
/// changed the copy.
pub type Adapt<'a> = &'a (dyn Fn(&Path, &Path) -> io::Result<bool> + Sync);

/// Each entry of a copy, by its path on the host.
pub type Copied = HashMap<PathBuf, Stats>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stats {
    /// None where the copy is not known to be the same as an origin with this `stat` result.
    pub origin: Option<FileStamp>,
    pub copy: FileStamp,
}

/// The first copy of a file that has several names, once it has been made.
type FirstName = Arc<Mutex<Option<PathBuf>>>;

pub struct Copier<'a> {
    pub layer: &'a Layer,
    /// Mount points, which get an empty place.
    pub covered: &'a BTreeSet<PathBuf>,
    pub adapt: Adapt<'a>,
    /// What the earlier copy was like.
    pub earlier: &'a Copied,
    pub new_folder: &'a HiddenAttributes,
}

struct Job<'a> {
    copier: &'a Copier<'a>,
    begun: SystemTime,
    linked: Mutex<HashMap<(u64, u64), FirstName>>,
}

/// One entry that the suite is to find.
struct Entry {
    host: PathBuf,
    origin: PathBuf,
    metadata: Metadata,
    to: PathBuf,
    /// What is there now, for as long as nothing has touched it.
    found: Option<Metadata>,
    /// Whether a change to the origin would show in its `stat` result.
    is_settled: bool,
}

impl Copier<'_> {
    /// Makes `to` a copy of what the layer shows of `source`. Also returns the room that it takes.
    pub fn copy(&self, source: &Path, to: &Path) -> Result<(Copied, u64)> {
        let job = Job { copier: self, begun: SystemTime::now(), linked: Mutex::default() };
        let Some(origin) = baseline::origin(self.layer, source) else {
            return tree::remove(to).cannot_at("remove", to).map(|()| Default::default());
        };
        let metadata = fs::symlink_metadata(&origin).cannot_at("copy", source)?;
        let top = job.entry(source.into(), (origin, metadata), to.into(), FileSystem::at(source));
        let top = Entry { found: fs::symlink_metadata(to).ok(), ..top };
        let mut level = Vec::from_iter(job.put_right(top).cannot_at("copy", source)?);
        let mut all = Vec::new();
        while !level.is_empty() {
            let (folders, others): (Vec<_>, Vec<_>) =
                level.into_iter().partition(|entry| entry.metadata.is_dir());
            all.extend(others);
            level = Vec::new();
            let filled = parallel::map(&folders, 4, |folder| job.fill(folder));
            for (mut folder, filled) in folders.into_iter().zip(filled) {
                let (children, is_touched) = filled?;
                folder.found.take_if(|_| is_touched);
                level.extend(children);
                all.push(folder);
            }
        }
        // Filling a folder moves its mtime, and a later hard link moves a file's ctime.
        let (mut copied, mut room) = (Copied::with_capacity(all.len()), 0);
        for Entry { host, metadata, to, found, is_settled, .. } in all.into_iter().rev() {
            if found.is_none() && metadata.is_dir() {
                copy::attributes(&metadata, &to).cannot_at("copy", &host)?;
            }
            let now =
                found.map_or_else(|| fs::symlink_metadata(&to), Ok).cannot_at("copy", &host)?;
            room += tree::disk_size(&now);
            let origin = is_settled.then(|| FileStamp::of(&metadata));
            copied.insert(host, Stats { origin, copy: FileStamp::of(&now) });
        }
        // The suite's first change must not get the ctime that an entry has now.
        let latest = copied.values().map(|stats| stats.copy.changed()).max();
        stamp::wait_for_next_tick(latest.unwrap_or(SystemTime::UNIX_EPOCH));
        Ok((copied, room))
    }
}

impl Job<'_> {
    fn entry(
        &self,
        host: PathBuf,
        (origin, metadata): (PathBuf, Metadata),
        to: PathBuf,
        file_system: FileSystem,
    ) -> Entry {
        // What is supplied lies in sealrun's own folders, where nobody writes.
        let is_settled = origin.as_os_str() != host.as_os_str()
            || stamp::has_settled(file_system, &FileStamp::of(&metadata), self.begun);
        Entry { host, origin, metadata, to, found: None, is_settled }
    }

    /// Puts right what is directly in `folder`, and returns that. Also says if the folder changed.
    fn fill(&self, folder: &Entry) -> Result<(Vec<Entry>, bool)> {
        let Entry { host, to, found, .. } = folder;
        let is_locked = found.as_ref().is_some_and(|found| found.mode() & 0o700 != 0o700);
        let mut is_touched = is_locked;
        let listed = fs::symlink_metadata(to)
            .and_then(|now| tree::unlock(to, &now))
            .and_then(|()| tree::entries(to));
        let mut present: HashMap<_, _> = listed.cannot_at("list", to)?.into_iter().collect();
        let wanted =
            readable(baseline::entries(self.copier.layer, host)).cannot_at("list", host)?;
        let (file_system, mut children) = (FileSystem::at(host), Vec::with_capacity(wanted.len()));
        for (name, origin) in wanted {
            let mut child = self.entry(host.join(&name), origin, to.join(&name), file_system);
            child.found = present.remove(&child.to);
            let child = self.put_right(child).cannot_at("copy", &host.join(&name))?;
            is_touched |= child.as_ref().is_none_or(|child| child.found.is_none());
            children.extend(child);
        }
        is_touched |= !present.is_empty();
        present.keys().try_for_each(|stray| tree::remove(stray).cannot_at("remove", stray))?;
        Ok((children, is_touched))
    }

    /// Leaves a folder's content for later. None for what is not copied.
    fn put_right(&self, mut entry: Entry) -> io::Result<Option<Entry>> {
        let Copier { covered, earlier, adapt, new_folder, .. } = self.copier;
        let stats = entry.found.as_ref().map(|found| Stats {
            origin: Some(FileStamp::of(&entry.metadata)),
            copy: FileStamp::of(found),
        });
        let is_covered = covered.contains(&entry.host);
        if stats.is_some() && earlier.get(&entry.host) == stats.as_ref() && !is_covered {
            entry.is_settled = true;
            return Ok(Some(entry));
        }
        let (to, is_folder) = (&entry.to, entry.metadata.is_dir());
        let is_plain_folder = |found: &Metadata| {
            found.is_dir()
                && tree::unlock(to, found).is_ok()
                && HiddenAttributes::of(to).is_ok_and(|hidden| hidden == **new_folder)
        };
        match entry.found.take() {
            Some(found) if is_folder && !is_covered && is_plain_folder(&found) => {
                return Ok(Some(entry));
            }
            Some(_) => tree::remove(to)?,
            None => {}
        }
        if is_folder || is_covered {
            if is_folder { fs::create_dir(to) } else { File::create_new(to).map(drop) }?;
            return Ok(Some(entry).filter(|_| !is_covered));
        }
        if entry.is_settled && entry.metadata.is_file() && entry.origin == entry.host {
            let file_stamp = FileStamp::of(&entry.metadata);
            entry.is_settled = File::open(&entry.origin)
                .is_ok_and(|origin| stamp::will_show_writes(&origin, &file_stamp));
        }
        let first = (entry.metadata.is_file() && entry.metadata.nlink() > 1).then(|| {
            let mut linked = self.linked.lock().unwrap_or_else(PoisonError::into_inner);
            linked.entry((entry.metadata.dev(), entry.metadata.ino())).or_default().clone()
        });
        let mut first =
            first.as_ref().map(|first| first.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(twin) = first.as_ref().and_then(|first| first.as_ref()) {
            fs::hard_link(twin, to)?;
        } else if !readable(copy::entry(&entry.origin, &entry.metadata, to))? {
            return Ok(None);
        } else if adapt(&entry.host, to)? {
            entry.is_settled = false;
        } else if let Some(first) = &mut first {
            **first = Some(to.clone());
        }
        Ok(Some(entry))
    }
}

/// What the caller may not read, the suite could not have read either.
fn readable<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(T::default()),
        other => other,
    }
}

/// The host's paths at which the copy `written` of `source` is still as it was `copied`, with all
/// that lies below them.
pub fn untouched(
    layer: &Layer,
    source: &Path,
    written: &Path,
    copied: &Copied,
) -> HashSet<PathBuf> {
    let is_in_memory = FileSystem::at(written) == FileSystem::Memory;
    // Where a folder cannot be listed, nothing is known to be untouched.
    let Ok(all) = Walk::new(written).list_whole() else { return HashSet::new() };
    let (mut untouched, mut touched) = (HashSet::new(), HashSet::new());
    for Found { path: copy, metadata: now, .. } in all.into_iter().rev() {
        let host = path::join(source, copy.strip_prefix(written).unwrap_or(&copy));
        let is_same = copied.get(&host).is_some_and(|stats| stats.copy == FileStamp::of(&now))
            && !(is_in_memory && was_written_through_mapping(layer, &host, &copy, &now));
        if is_same && !(now.is_dir() && touched.contains(&host)) {
            untouched.insert(host);
        } else {
            touched.insert(path::parent(&host).to_owned());
        }
    }
    untouched
}

pub fn was_written_through_mapping(
    layer: &Layer,
    host: &Path,
    copy: &Path,
    now: &Metadata,
) -> bool {
    baseline::origin(layer, host)
        .is_some_and(|origin| tree::differs_only_in_content(copy, now, &origin))
}
