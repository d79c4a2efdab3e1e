//! A private copy of a file or folder, for where an overlay cannot be used.
//!
//! The copy that an earlier run left is refreshed. An entry stays only if `stat` says the same of
//! it, and of its origin, as when it was copied. A folder that has changed stays if it has gained
//! nothing that `stat` does not show, and is then given its mode, owner and times again.
//!
//! [`Walk`] lists one tree, and this compares the copy with several. It goes a level at a time, so
//! it does not recurse either.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;
use std::{fs, io};

use super::attributes::HiddenAttributes;
use super::kept::KeptCopies;
use super::{WritableLayer, baseline};
use crate::threads::lock;
use common::{Result, parallel};
use files::disk::FileSystem;
use files::{FileStamp, Found, OrCannot, Walk, copy, path, stamp, tree};
use model::plan::Layer;

/// Gets the host's path and its copy, for each entry that is not a folder. Returns whether it
/// changed the copy.
pub type Adapt<'a> = &'a (dyn Fn(&Path, &Path) -> io::Result<bool> + Sync);

/// Each entry of a copy, by its path on the host.
pub type Copied = HashMap<PathBuf, CopyStamps>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CopyStamps {
    /// None where the copy is not known to be the same as an origin with this `stat` result.
    pub origin: Option<FileStamp>,
    pub copy: FileStamp,
}

/// The first copy of a file that has several names, once it has been made.
type FirstCopy = Arc<Mutex<Option<PathBuf>>>;

pub struct Copier<'a> {
    layer: &'a WritableLayer,
    kept: &'a KeptCopies,
    adapt: Adapt<'a>,
    begun: SystemTime,
    /// By device and inode.
    hard_links: Mutex<HashMap<(u64, u64), FirstCopy>>,
}

/// One entry that the suite is to find.
struct CopyEntry {
    host: PathBuf,
    origin: PathBuf,
    metadata: Metadata,
    to: PathBuf,
    /// What is there now, for as long as nothing has touched it.
    found: Option<Metadata>,
    /// Whether a change to the origin would show in its `stat` result.
    is_settled: bool,
}

impl<'a> Copier<'a> {
    pub fn new(layer: &'a WritableLayer, kept: &'a KeptCopies, adapt: Adapt<'a>) -> Self {
        Self { layer, kept, adapt, begun: SystemTime::now(), hard_links: Mutex::default() }
    }

    /// Makes the layer's `written` a copy of what it shows, with an empty place for each mount point.
    /// Also returns the bytes that the copy takes on the disk.
    pub fn copy(&self) -> Result<(Copied, u64)> {
        let WritableLayer { source, planned, written, .. } = self.layer;
        let Some(origin) = baseline::origin(planned, source) else {
            tree::remove(written).cannot_at("remove", written)?;
            return Ok((Copied::new(), 0));
        };
        let metadata = fs::symlink_metadata(&origin).cannot_at("copy", source)?;
        let mut top =
            self.entry(source.into(), origin, metadata, written.into(), FileSystem::at(source));
        top.found = fs::symlink_metadata(written).ok();
        let mut level = Vec::from_iter(self.refresh(top).cannot_at("copy", source)?);
        let mut all = Vec::new();
        while !level.is_empty() {
            let (folders, others): (Vec<_>, Vec<_>) =
                level.into_iter().partition(|entry| entry.metadata.is_dir());
            all.extend(others);
            level = Vec::new();
            let filled = parallel::map(&folders, 4, |folder| self.fill(folder));
            for (mut folder, filled) in folders.into_iter().zip(filled) {
                let (children, is_touched) = filled?;
                if is_touched {
                    folder.found = None;
                }
                level.extend(children);
                all.push(folder);
            }
        }
        // Filling a folder moves its mtime, and a later hard link moves a file's ctime.
        let (mut copied, mut size) = (Copied::with_capacity(all.len()), 0);
        for CopyEntry { host, metadata, to, found, is_settled, .. } in all.into_iter().rev() {
            if found.is_none() && metadata.is_dir() {
                copy::attributes(&metadata, &to).cannot_at("copy", &host)?;
            }
            let now =
                found.map_or_else(|| fs::symlink_metadata(&to), Ok).cannot_at("copy", &host)?;
            size += tree::disk_size(&now);
            let origin = if is_settled { Some(FileStamp::of(&metadata)) } else { None };
            copied.insert(host, CopyStamps { origin, copy: FileStamp::of(&now) });
        }
        // The suite's first change must not get the ctime that an entry has now.
        let latest = copied.values().map(|stamps| stamps.copy.changed()).max();
        stamp::wait_for_next_tick(latest.unwrap_or(SystemTime::UNIX_EPOCH));
        Ok((copied, size))
    }

    fn entry(
        &self,
        host: PathBuf,
        origin: PathBuf,
        metadata: Metadata,
        to: PathBuf,
        file_system: FileSystem,
    ) -> CopyEntry {
        // What is supplied lies in sealrun's own folders, where nobody writes.
        let is_settled = origin.as_os_str() != host.as_os_str()
            || stamp::has_settled(file_system, &FileStamp::of(&metadata), self.begun);
        CopyEntry { host, origin, metadata, to, found: None, is_settled }
    }

    /// Refreshes and returns the entries of `folder`. Also returns whether the folder changed.
    fn fill(&self, folder: &CopyEntry) -> Result<(Vec<CopyEntry>, bool)> {
        let CopyEntry { host, to, found, .. } = folder;
        // Unlocking a folder changes it too.
        let mut is_touched = found.as_ref().is_some_and(|found| found.mode() & 0o700 != 0o700);
        let listed = fs::symlink_metadata(to)
            .and_then(|now| tree::unlock(to, &now))
            .and_then(|()| tree::entries(to));
        let mut present: HashMap<_, _> = listed.cannot_at("list", to)?.into_iter().collect();
        let wanted = baseline::entries(&self.layer.planned, host);
        let wanted = unless_out_of_reach(wanted).cannot_at("list", host)?;
        let file_system = FileSystem::at(host);
        let mut children = Vec::with_capacity(wanted.len());
        for (name, (origin, metadata)) in wanted {
            let mut child =
                self.entry(host.join(&name), origin, metadata, to.join(&name), file_system);
            child.found = present.remove(&child.to);
            let child = self.refresh(child).cannot_at("copy", &host.join(&name))?;
            is_touched |= child.as_ref().is_none_or(|child| child.found.is_none());
            children.extend(child);
        }
        for stray in present.keys() {
            is_touched = true;
            tree::remove(stray).cannot_at("remove", stray)?;
        }
        Ok((children, is_touched))
    }

    /// Leaves a folder's content for later. Returns None for what is not copied.
    fn refresh(&self, mut entry: CopyEntry) -> io::Result<Option<CopyEntry>> {
        let is_covered = self.layer.covered.contains(&entry.host);
        let origin_stamp = FileStamp::of(&entry.metadata);
        let is_as_copied = |found: &Metadata| {
            let now = CopyStamps { origin: Some(origin_stamp), copy: FileStamp::of(found) };
            self.kept.earlier.get(&entry.host) == Some(&now)
        };
        if !is_covered && entry.found.as_ref().is_some_and(is_as_copied) {
            entry.is_settled = true;
            return Ok(Some(entry));
        }
        let (to, is_folder) = (&entry.to, entry.metadata.is_dir());
        let is_plain_folder = |found: &Metadata| {
            found.is_dir()
                && tree::unlock(to, found).is_ok()
                && HiddenAttributes::of(to).is_ok_and(|hidden| hidden == self.kept.new_folder)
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
            return Ok(if is_covered { None } else { Some(entry) });
        }
        if entry.is_settled && entry.metadata.is_file() && entry.origin == entry.host {
            entry.is_settled = File::open(&entry.origin)
                .is_ok_and(|origin| stamp::will_show_writes(&origin, &origin_stamp));
        }
        let mut first_copy = FirstCopy::default();
        if entry.metadata.is_file() && entry.metadata.nlink() > 1 {
            let inode = (entry.metadata.dev(), entry.metadata.ino());
            first_copy = lock(&self.hard_links).entry(inode).or_default().clone();
        }
        // A thread that has another name of this file waits here until the first copy is whole.
        let mut first_copy = lock(&first_copy);
        if let Some(first) = &*first_copy {
            fs::hard_link(first, to)?;
        } else if !unless_out_of_reach(copy::entry(&entry.origin, &entry.metadata, to))? {
            return Ok(None);
        } else if (self.adapt)(&entry.host, to)? {
            entry.is_settled = false;
        } else {
            *first_copy = Some(to.clone());
        }
        Ok(Some(entry))
    }
}

/// What the caller may not read, the suite could not have read either. The same goes for what has
/// just been removed, as by a training that runs beside sealrun.
fn unless_out_of_reach<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(T::default()),
        Err(error) if tree::is_absence(&error) => Ok(T::default()),
        other => other,
    }
}

/// The host's paths at which `layer` is still as it was `copied`, with all that lies below them.
pub fn untouched(layer: &WritableLayer, copied: &Copied) -> HashSet<PathBuf> {
    let WritableLayer { planned, written, .. } = layer;
    let is_in_memory = FileSystem::at(written) == FileSystem::Memory;
    // Where a folder cannot be listed, nothing is known to be untouched.
    let Ok(all) = Walk::new(written).list_whole() else { return HashSet::new() };
    let (mut untouched, mut touched) = (HashSet::new(), HashSet::new());
    for Found { path: copy, metadata: now, .. } in all.into_iter().rev() {
        let host = layer.on_host(&copy);
        let is_same = copied.get(&host).is_some_and(|stamps| stamps.copy == FileStamp::of(&now))
            && !(is_in_memory && was_written_through_mapping(planned, &host, &copy, &now));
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
