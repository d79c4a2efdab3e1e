//! Reads what a run changed from an overlay's upper folder or from a copy.
//!
//! [`files::Walk`] cannot do this: two trees are compared, and a renamed folder gains entries before
//! it is listed. A suite can nest 2,000 folders, so the work waits on a list and nothing recurses.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Layers, Touched, WritableLayer, baseline, copy, overlay};
use common::Result;
use files::{FileStamp, OrCannot, path, tree};
use model::ChangeKind;

/// The state in which the listing leaves the folder that it reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leave {
    /// Another run can start on it.
    AsItIs,
    /// The folders with changes in them stay open to their owner.
    Unlocked,
    /// It holds exactly what the run wrote, and no run can use it again.
    Reduced,
}

pub fn list(layers: &Layers, layer: &WritableLayer, leave: Leave) -> Result<Vec<Touched>> {
    let (written, host) = (layer.written.clone(), layer.source.clone());
    let top = WrittenEntry { written, lower: Some(host.clone()), host, may_have_existed: true };
    let pending = vec![CompareTask::Entry(top)];
    let finder = ChangeFinder { layers, layer, leave, pending, touched: Vec::new() };
    finder.run().cannot_at("list the run's changes to", &layer.source)
}

struct ChangeFinder<'a> {
    layers: &'a Layers,
    layer: &'a WritableLayer,
    leave: Leave,
    /// The last task is done first.
    pending: Vec<CompareTask>,
    touched: Vec<Touched>,
}

enum CompareTask {
    Entry(WrittenEntry),
    /// All that is in this folder has been compared.
    EndOfFolder(ComparedFolder),
}

struct ComparedFolder {
    entry: WrittenEntry,
    mode: u32,
    mode_before: Option<u32>,
}

struct WrittenEntry {
    written: PathBuf,
    host: PathBuf,
    /// False below what was not a folder on the host.
    may_have_existed: bool,
    /// The host's folder that shows through, unless the attributes of `written` say otherwise.
    lower: Option<PathBuf>,
}

impl ChangeFinder<'_> {
    fn run(mut self) -> io::Result<Vec<Touched>> {
        while let Some(task) = self.pending.pop() {
            match task {
                CompareTask::Entry(entry) => self.compare(entry)?,
                CompareTask::EndOfFolder(folder) => self.end_folder(folder)?,
            }
        }
        Ok(self.touched)
    }

    fn note(&mut self, host: &Path, kind: ChangeKind) {
        let path = path::join(self.layer.reported_as(), self.layer.relative(host));
        self.touched.push(Touched { path, kind });
    }

    /// Notes every file and empty folder that was at or below these paths, since one whiteout or
    /// opaque folder stands for many files.
    fn note_deleted(&mut self, mut gone: Vec<PathBuf>) {
        while let Some(host) = gone.pop() {
            let children = self.layer.original_children(&host);
            if children.is_empty() {
                self.note(&host, ChangeKind::Deleted);
            }
            gone.extend(children);
        }
    }

    fn discard(&self, written: &Path) -> io::Result<()> {
        if self.leave == Leave::Reduced { tree::remove(written) } else { Ok(()) }
    }

    fn compare(&mut self, entry: WrittenEntry) -> io::Result<()> {
        let (layer, WrittenEntry { written, host, .. }) = (self.layer, &entry);
        if layer.untouched.contains(host) {
            return self.discard(written);
        }
        let now = fs::symlink_metadata(written)?;
        if self.layers.injected_files.contains_key(host) || layer.covered.contains(host) {
            return self.discard(written);
        }
        let before = if entry.may_have_existed { layer.original(host) } else { None };
        if now.is_dir() {
            return self.begin_folder(entry, &now, before);
        }
        if overlay::is_whiteout(&now) {
            if before.is_some() {
                self.note_deleted(vec![host.clone()]);
            }
            return self.discard(written);
        }
        match before {
            None => self.note(host, ChangeKind::Added),
            Some(before) if before.is_dir() => {
                self.note_deleted(layer.original_children(host));
                self.note(host, ChangeKind::Modified);
            }
            // Opening a file for writing copies it up, whether or not anything is written.
            Some(_) if self.is_unchanged(written, host, &now) => self.discard(written)?,
            Some(_) => self.note(host, ChangeKind::Modified),
        }
        Ok(())
    }

    fn is_unchanged(&self, written: &Path, host: &Path, now: &Metadata) -> bool {
        let stamps = self.layer.copied.as_ref().and_then(|copied| copied.get(host));
        let is_untouched = stamps.is_some_and(|stamps| stamps.copy == FileStamp::of(now))
            && !copy::was_written_through_mapping(&self.layer.planned, host, written, now);
        let is_same = |origin: PathBuf| tree::same_entry(written, &origin).unwrap_or(false);
        is_untouched || self.layer.origin(host).is_some_and(is_same)
    }

    fn begin_folder(
        &mut self,
        folder: WrittenEntry,
        now: &Metadata,
        before: Option<Metadata>,
    ) -> io::Result<()> {
        let WrittenEntry { written, host, .. } = &folder;
        tree::unlock(written, now)?;
        let was_folder = before.as_ref().is_some_and(Metadata::is_dir);
        let lower = self.showing_through(written, folder.lower.as_deref());
        let is_merged = lower.as_ref() == Some(host);
        if !is_merged && let Some(old_place) = &lower {
            self.fill_in(written, old_place)?;
        }
        let children = tree::children(written)?;
        if was_folder && !is_merged {
            let mut gone = self.layer.original_children(host);
            gone.retain(|child| children.binary_search(&same_name_in(written, child)).is_err());
            self.note_deleted(gone);
        }
        let host = host.clone();
        let mode_before = before.map(|before| before.mode());
        let compared = ComparedFolder { entry: folder, mode: now.mode(), mode_before };
        self.pending.push(CompareTask::EndOfFolder(compared));
        for child in children.into_iter().rev() {
            self.pending.push(CompareTask::Entry(WrittenEntry {
                host: same_name_in(&host, &child),
                lower: lower.as_ref().map(|lower| same_name_in(lower, &child)),
                written: child,
                may_have_existed: was_folder,
            }));
        }
        Ok(())
    }

    fn end_folder(&mut self, folder: ComparedFolder) -> io::Result<()> {
        let WrittenEntry { written, host, .. } = &folder.entry;
        let is_empty = fs::read_dir(written)?.next().is_none();
        let holds_injected = self.layers.injected_files.keys().any(|file| file.starts_with(host));
        match folder.mode_before {
            Some(before) if before != folder.mode => self.note(host, ChangeKind::Modified),
            None if is_empty && !holds_injected => self.note(host, ChangeKind::Added),
            _ if is_empty => self.discard(written)?,
            _ => {}
        }
        if self.leave == Leave::AsItIs { files::set_mode(written, folder.mode) } else { Ok(()) }
    }

    /// The host's folder whose entries were merged into `written`: none for a copy or an opaque
    /// folder, and the old place for a folder that was renamed.
    fn showing_through(&self, written: &Path, usual: Option<&Path>) -> Option<PathBuf> {
        if self.layer.is_copy() || self.layers.features.is_opaque(written) {
            return None;
        }
        let folder = match self.layers.features.attribute(written, "redirect") {
            Some(old) => match old.strip_prefix(b"/") {
                Some(from_root) => self.layer.source.join(path::from_bytes(from_root)),
                None => usual?.with_file_name(path::from_bytes(&old)),
            },
            None => usual?.to_owned(),
        };
        if self.layer.original(&folder)?.is_dir() { Some(folder) } else { None }
    }

    /// Copies in the entries of a renamed folder that still live only at its old place.
    fn fill_in(&self, written: &Path, old_place: &Path) -> io::Result<()> {
        for child in self.layer.original_children(old_place) {
            let new = same_name_in(written, &child);
            let child = self.layer.origin(&child).unwrap_or(child);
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

fn same_name_in(folder: &Path, entry: &Path) -> PathBuf {
    folder.join(entry.file_name().unwrap_or_default())
}

impl WritableLayer {
    /// False for what a copy left out.
    fn includes(&self, host: &Path) -> bool {
        self.copied.as_ref().is_none_or(|copied| copied.contains_key(host))
    }

    /// Where the entry that the suite found at `host` came from.
    fn origin(&self, host: &Path) -> Option<PathBuf> {
        if self.includes(host) { baseline::origin(&self.planned, host) } else { None }
    }

    fn original(&self, host: &Path) -> Option<Metadata> {
        fs::symlink_metadata(self.origin(host)?).ok()
    }

    fn original_children(&self, host: &Path) -> Vec<PathBuf> {
        if !self.original(host).is_some_and(|metadata| metadata.is_dir()) {
            return Vec::new();
        }
        let names = baseline::entries(&self.planned, host).unwrap_or_default().into_keys();
        let children = names.map(|name| host.join(name));
        children.filter(|child| self.includes(child) && !self.covered.contains(child)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_trees_are_compared_on_a_small_stack() {
        let folder = files::temporary_folder_in(&std::env::temp_dir()).expect("a folder");
        let (source, written) = (folder.path().join("s"), folder.path().join("w"));
        let chain = |name: &str| PathBuf::from_iter([name; 1500]);
        for (top, name) in [(&source, "a"), (&written, "b")] {
            let mut place = top.clone();
            for _ in 0..=1500 {
                fs::create_dir(&place).expect("a path that is short enough");
                place.push(name);
            }
        }
        // A file in the upper layer replaces the whole chain of the host's folders.
        fs::write(written.join("a"), "").expect("a file");
        let layer = WritableLayer { source, written, ..WritableLayer::default() };
        let thread = std::thread::Builder::new().stack_size(256 << 10);
        let listing = thread.spawn(move || list(&Layers::default(), &layer, Leave::AsItIs));
        let touched = listing.expect("a thread").join().expect("no panic").expect("a listing");
        let expected = [
            Touched { path: chain("a"), kind: ChangeKind::Deleted },
            Touched { path: "a".into(), kind: ChangeKind::Modified },
            Touched { path: chain("b"), kind: ChangeKind::Added },
        ];
        assert_eq!(touched, expected);
    }
}
