//! Reads what a run changed from an overlay's upper folder or from a copy.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Made, Touched, baseline, copy};
use common::Result;
use files::{FileStamp, OrCannot, path, tree};
use model::ChangeKind;

/// What the listing leaves of the folder that it reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leave {
    /// Another run can start on it.
    AsItIs,
    /// The folders with changes in them stay open to their owner.
    Unlocked,
    /// It holds exactly what the run wrote, and no run can use it again.
    Reduced,
}

/// `namespace` is that of an overlay's extended attributes.
pub fn list(
    made: &Made,
    injected_files: &BTreeSet<PathBuf>,
    namespace: &'static str,
    leave: Leave,
) -> Result<Vec<Touched>> {
    let mut walk = Walk { made, injected_files, namespace, leave, touched: Vec::new() };
    let lower = made.copied.is_none().then_some(made.source.as_path());
    walk.entry(&made.written, &made.source, true, lower)
        .cannot_at("list the run's changes to", &made.source)?;
    Ok(walk.touched)
}

struct Walk<'a> {
    made: &'a Made,
    injected_files: &'a BTreeSet<PathBuf>,
    namespace: &'static str,
    leave: Leave,
    touched: Vec<Touched>,
}

impl Walk<'_> {
    fn note(&mut self, host: &Path, kind: ChangeKind) {
        let below = host.strip_prefix(&self.made.source).unwrap_or(host);
        self.touched.push(Touched { path: path::join(self.made.reported_as(), below), kind });
    }

    fn discard(&self, written: &Path) -> io::Result<()> {
        if self.leave == Leave::Reduced { tree::remove(written) } else { Ok(()) }
    }

    /// Where the entry that the suite found at `host` came from.
    fn origin(&self, host: &Path) -> Option<PathBuf> {
        let copied = self.made.copied.as_ref().is_none_or(|stamps| stamps.contains_key(host));
        baseline::origin(&self.made.layer, host).filter(|_| copied)
    }

    fn original(&self, host: &Path) -> Option<Metadata> {
        fs::symlink_metadata(self.origin(host)?).ok()
    }

    fn original_children(&self, host: &Path) -> Vec<PathBuf> {
        let is_folder = self.original(host).is_some_and(|metadata| metadata.is_dir());
        let entries = is_folder.then(|| baseline::entries(&self.made.layer, host).ok()).flatten();
        let was_there = |child: &PathBuf| {
            self.made.copied.as_ref().is_none_or(|copied| copied.contains_key(child))
                && !self.made.covered.contains(child)
        };
        entries.into_iter().flatten().map(|(name, _)| host.join(name)).filter(was_there).collect()
    }

    /// One whiteout or opaque folder stands for many files.
    fn deleted(&mut self, host: &Path) {
        let children = self.original_children(host);
        if children.is_empty() {
            self.note(host, ChangeKind::Deleted);
        }
        children.iter().for_each(|child| self.deleted(child));
    }

    /// Compares `written` with `host`. `reachable` is false below what was not a folder on the
    /// host; `lower` is the host's folder that shows through, unless `written` says otherwise.
    fn entry(
        &mut self,
        written: &Path,
        host: &Path,
        reachable: bool,
        lower: Option<&Path>,
    ) -> io::Result<()> {
        if self.made.untouched.contains(host) {
            return self.discard(written);
        }
        let now = fs::symlink_metadata(written)?;
        let before = self.original(host).filter(|_| reachable);
        if self.injected_files.contains(host) || self.made.covered.contains(host) {
            return self.discard(written);
        }
        if now.is_dir() {
            return self.folder(written, host, (&now, before.as_ref()), lower);
        }
        if now.file_type().is_char_device() && now.rdev() == 0 {
            before.inspect(|_| self.deleted(host));
            return self.discard(written);
        }
        let untouched = || {
            let stats = self.made.copied.as_ref().and_then(|copied| copied.get(host));
            stats.is_some_and(|stats| stats.copy == FileStamp::of(&now))
                && !copy::was_written_through_mapping(&self.made.layer, host, written, &now)
        };
        let is_same = |origin: &Path| tree::same_entry(written, origin).unwrap_or(false);
        match before {
            None => self.note(host, ChangeKind::Added),
            Some(before) if before.is_dir() => {
                self.original_children(host).iter().for_each(|child| self.deleted(child));
                self.note(host, ChangeKind::Modified);
            }
            // Opening a file for writing copies it up, whether or not anything is written.
            Some(_) if untouched() || self.origin(host).is_some_and(|origin| is_same(&origin)) => {
                self.discard(written)?
            }
            Some(_) => self.note(host, ChangeKind::Modified),
        }
        Ok(())
    }

    fn folder(
        &mut self,
        written: &Path,
        host: &Path,
        (now, before): (&Metadata, Option<&Metadata>),
        lower: Option<&Path>,
    ) -> io::Result<()> {
        tree::unlock(written, now)?;
        let was_folder = before.is_some_and(Metadata::is_dir);
        let lower = self.showing_through(written, lower);
        let merged = lower.as_deref() == Some(host);
        if let Some(moved) = lower.as_deref().filter(|_| !merged) {
            self.fill_in(written, moved)?;
        }
        let children = tree::children(written)?;
        let twin = |folder: &Path, child: &Path| folder.join(child.file_name().unwrap_or_default());
        if was_folder && !merged {
            for gone in self
                .original_children(host)
                .iter()
                .filter(|child| children.binary_search(&twin(written, child)).is_err())
            {
                self.deleted(gone);
            }
        }
        for child in &children {
            let below = lower.as_deref().map(|lower| twin(lower, child));
            self.entry(child, &twin(host, child), was_folder, below.as_deref())?;
        }
        let is_empty = fs::read_dir(written)?.next().is_none();
        match before {
            Some(before) if before.mode() != now.mode() => self.note(host, ChangeKind::Modified),
            None if is_empty
                && !self.injected_files.iter().any(|injected| injected.starts_with(host)) =>
            {
                self.note(host, ChangeKind::Added)
            }
            _ if is_empty => self.discard(written)?,
            _ => {}
        }
        if self.leave == Leave::AsItIs {
            files::set_mode(written, now.mode())?;
        }
        Ok(())
    }

    /// The host's folder whose entries were merged into `written`: none for an opaque folder,
    /// and the old place for one that was renamed.
    fn showing_through(&self, written: &Path, usual: Option<&Path>) -> Option<PathBuf> {
        let attribute = |name: &str| {
            let mut value = [0; 4096];
            let length = rustix::fs::lgetxattr(
                written,
                format!("{}.overlay.{name}", self.namespace),
                &mut value[..],
            )
            .ok()?;
            Some(value[..length].to_vec()).filter(|_| self.made.copied.is_none())
        };
        let folder = match attribute("redirect") {
            _ if attribute("opaque").is_some_and(|value| value == b"y") => return None,
            Some(old) => match old.strip_prefix(b"/") {
                Some(from_root) => self.made.source.join(path::from_bytes(from_root)),
                None => usual?.with_file_name(path::from_bytes(&old)),
            },
            None => usual?.to_owned(),
        };
        self.original(&folder).is_some_and(|metadata| metadata.is_dir()).then_some(folder)
    }

    /// Copies in the entries of a renamed folder that still live only at its old place.
    fn fill_in(&self, written: &Path, old: &Path) -> io::Result<()> {
        for child in self.original_children(old) {
            let new = written.join(child.file_name().unwrap_or_default());
            let child = self.origin(&child).unwrap_or(child);
            let metadata = fs::symlink_metadata(&child)?;
            if files::present(&new) {
                continue;
            } else if metadata.is_dir() {
                fs::create_dir(&new)?;
                files::copy::attributes(&metadata, &new)?;
            } else {
                files::copy::entry(&child, &metadata, &new)?;
            }
        }
        Ok(())
    }
}
