//! Finds what a suite wrote in its scratch space, and moves that to one of the run's outputs.
//!
//! It goes by a note that the run leaves before its suite starts, so it also works after a kill.
//! The note is a list of words, each ended by a NUL but the last: the host's name, and then for
//! each entry a folder, a name and a kind. A folder may lie inside one that comes later.

use std::collections::{BTreeSet, HashSet};
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::outputs::{Keeping, KeptFile, Output};
use files::disk::FileSystem;
use files::{FileStamp, Found, Walk, disk, path, tree};
use model::written::{WrittenFolder, WrittenFolders, WrittenKind};

const NOTE: &str = "written";
/// In the scratch folder: the keys of the files that were copied there.
const COPIED: &str = "copied";

const KINDS: [(&str, WrittenKind); 3] = [
    ("", WrittenKind::OnlyWrites),
    ("copy", WrittenKind::Copy),
    ("temporary", WrittenKind::Temporary),
];
/// The kind of an entry whose folder is a place of sealrun's own.
const OWN: &str = "own";
/// The kind of the entry whose name is the number of the output.
const OUTPUT: &str = "output";

/// `output` is the number of the output that will get the files.
pub fn note(run: &Path, written: &WrittenFolders, output: u32) -> io::Result<()> {
    if !written.copied.is_empty() {
        let keys = Vec::from_iter(written.copied.iter().copied());
        fs::write(run.join("scratch").join(COPIED), keys.as_flattened())?;
    }
    let bytes = |path: &Path| path.as_os_str().as_encoded_bytes().to_vec();
    let mut words = vec![files::host_id(), Vec::new(), output.to_string().into(), OUTPUT.into()];
    for WrittenFolder { folder, name, kind } in &written.folders {
        let (word, _) = KINDS.iter().find(|(_, known)| known == kind).unwrap_or(&KINDS[0]);
        words.extend([bytes(folder), bytes(name), (*word).into()]);
    }
    for place in &written.own {
        words.extend([bytes(place), Vec::new(), OWN.into()]);
    }
    files::write_atomically(&run.join(NOTE), &words.join(&0))
}

/// What a run's note says of its scratch space.
pub struct Scratch {
    run: PathBuf,
    pub host: Vec<u8>,
    pub output: Output,
    folders: Vec<WrittenFolder>,
    own: BTreeSet<PathBuf>,
}

impl Scratch {
    pub fn of(run: &Path) -> io::Result<Self> {
        let note = match fs::read(run.join(NOTE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            note => note?,
        };
        let mut words = note.split(|byte| *byte == 0);
        let host = words.next().unwrap_or_default().to_vec();
        let words: Vec<_> = words.map(path::from_bytes).collect();
        // The checkout may have been moved since, and its runs with it.
        let id = run.file_name();
        let in_scratch = |folder: &Path| {
            let old_run = folder.ancestors().find(|above| above.file_name() == id)?;
            let below = folder.strip_prefix(old_run).ok()?;
            if below.starts_with("scratch") { Some(run.join(below)) } else { None }
        };
        let mut number = 1;
        let mut folders = Vec::new();
        let mut own = BTreeSet::new();
        for [folder, name, kind] in words.as_chunks::<3>().0 {
            if let Some(folder) = in_scratch(folder) {
                if let Some(&(_, kind)) = KINDS.iter().find(|(word, _)| Path::new(word) == kind) {
                    folders.push(WrittenFolder { folder, name: name.clone(), kind });
                } else {
                    own.insert(folder);
                }
            } else if kind == Path::new(OUTPUT) {
                number = path::name(name).parse().unwrap_or(number);
            }
        }
        Ok(Self { run: run.to_owned(), host, output: Output::in_run(run, number), folders, own })
    }

    pub fn is_of_this_host(&self) -> bool {
        self.host == files::host_id()
    }

    /// False before the first suite starts, and once its files have been kept.
    pub fn has_folders(&self) -> bool {
        !self.folders.is_empty()
    }

    fn is_written_folder(&self, place: &Path) -> bool {
        self.folders.iter().any(|written| written.folder == place)
    }

    /// The folders that no link stands in front of. No process may be using them.
    fn reachable(&self) -> impl Iterator<Item = &WrittenFolder> {
        self.folders.iter().filter(|written| tree::unlock_way(&self.run, &written.folder))
    }

    /// The others of those that lie inside `outer`.
    fn folders_inside(&self, outer: &WrittenFolder) -> Vec<&PathBuf> {
        let folders = self.reachable().map(|written| &written.folder);
        folders.filter(|it| it.starts_with(&outer.folder) && **it != outer.folder).collect()
    }

    /// What the suite wrote in `written`, apart from files that the host has in the same form.
    fn files_in(&self, written: &WrittenFolder, checkout: &Path) -> io::Result<Vec<KeptFile>> {
        let is_copy = written.kind == WrittenKind::Copy;
        // Without these keys, as in format 1, each file of a copy is compared with the host's.
        let read_keys = || fs::read(self.run.join("scratch").join(COPIED)).unwrap_or_default();
        let keys = if is_copy { read_keys() } else { Vec::new() };
        let copied: HashSet<&[u8; 16]> = keys.as_chunks().0.iter().collect();
        let is_in_memory = is_copy && FileSystem::at(&written.folder) == FileSystem::Memory;
        let is_written = |name: &Path, place: &Path, metadata: &Metadata| {
            let on_host = checkout.join(name);
            if is_copy && copied.contains(&FileStamp::of(metadata).key(name, "")) {
                return is_in_memory && tree::differs_only_in_content(place, metadata, &on_host);
            }
            metadata.is_dir() || !tree::same_entry(place, &on_host).unwrap_or(false)
        };
        let keeping = match written.kind {
            WrittenKind::Temporary => Keeping::Temporary,
            WrittenKind::OnlyWrites | WrittenKind::Copy => Keeping::Held,
        };
        let mut found = Vec::new();
        let is_skipped = |place: &Path| self.own.contains(place) || self.is_written_folder(place);
        let walk = Walk::new(&written.folder).skipping(is_skipped);
        for Found { path: place, metadata, .. } in walk.list_files()? {
            let below = place.strip_prefix(&written.folder).unwrap_or(&place);
            let name = path::join(&written.name, below);
            if is_written(&name, &place, &metadata) {
                found.push(KeptFile { name, place, metadata, keeping });
            }
        }
        Ok(found)
    }

    /// Lists what the suite wrote, and changes nothing.
    pub fn files(&self, checkout: &Path) -> io::Result<Vec<KeptFile>> {
        let mut found = Vec::new();
        for written in &self.folders {
            found.extend(self.files_in(written, checkout)?);
        }
        Ok(found)
    }

    /// Removes the suite's `/tmp` if the disk is full, since keeping its other files takes a little
    /// space. Returns whether that cost any file.
    pub fn free_space(&self) -> io::Result<bool> {
        let mut had_files = false;
        for written in self.reachable() {
            if written.kind == WrittenKind::Temporary && disk::is_nearly_full(&self.run) {
                had_files |= self.may_have_files(written);
                match &self.folders_inside(written)[..] {
                    [] => tree::remove(&written.folder)?,
                    inner => remove_all_but(&written.folder, inner)?,
                }
            }
        }
        Ok(had_files)
    }

    fn may_have_files(&self, written: &WrittenFolder) -> bool {
        const LOOKED_AT: usize = 200;
        let walk = Walk::new(&written.folder).skipping(|place| self.is_written_folder(place));
        let entries = walk.at_most(LOOKED_AT).list().unwrap_or_default();
        let is_from_suite = |found: &Found| {
            found.error.is_some() || !found.metadata.is_dir() && !self.own.contains(&found.path)
        };
        entries.len() == LOOKED_AT || entries.iter().any(is_from_suite)
    }

    /// Moves what the suite wrote outside the checkout, apart from its temporary files. No process may
    /// be using the folders.
    pub fn keep_outside(&self, checkout: &Path) -> io::Result<()> {
        let mut outside = self.reachable().filter(|written| written.name.is_absolute());
        outside.try_for_each(|written| self.keep(written, checkout))
    }

    /// Call this last. The other folders may lie in these, and what is left of them is removed.
    pub fn keep_temporary_files(&self) -> io::Result<()> {
        let mut temporary = self.reachable().filter(|it| it.kind == WrittenKind::Temporary);
        temporary.try_for_each(|written| self.keep_temporary(written))
    }

    /// Moves all that the suite wrote, and removes the scratch folder.
    pub fn keep_all(&self, checkout: &Path) -> io::Result<()> {
        let scratch = self.run.join("scratch");
        let copied = scratch.join(COPIED);
        let needed = self.reachable().map(|written| &written.folder).chain([&copied]);
        remove_all_but(&scratch, &Vec::from_iter(needed))?;
        self.reachable().try_for_each(|written| self.keep(written, checkout))?;
        self.keep_temporary_files()?;
        // Without the note, no later command can take the rest of a copy for the suite's files.
        note(&self.run, &WrittenFolders::default(), self.output.number)?;
        tree::remove(&scratch)
    }

    fn keep(&self, written: &WrittenFolder, checkout: &Path) -> io::Result<()> {
        if written.kind == WrittenKind::Temporary {
            return Ok(());
        }
        let mut found = self.files_in(written, checkout)?;
        if found.is_empty() {
            return Ok(());
        }
        if found.iter().any(|file| file.metadata.is_dir()) {
            Walk::new(&written.folder).only_folders().unlocking().list()?;
            found = self.files_in(written, checkout)?;
        }
        for file in found {
            tree::unlock_parent(&file.place)?;
            self.output.move_in(&file.place, &file.name)?;
        }
        Ok(())
    }

    /// Tests leave many files there, so the folder is moved whole.
    fn keep_temporary(&self, written: &WrittenFolder) -> io::Result<()> {
        match fs::symlink_metadata(&written.folder) {
            Err(error) if tree::is_absence(&error) => return Ok(()),
            Ok(metadata) if !metadata.is_dir() => return Ok(()),
            metadata => tree::unlock(&written.folder, &metadata?)?,
        }
        if !self.may_have_files(written) {
            return Ok(());
        }
        self.folders_inside(written).into_iter().try_for_each(|inner| tree::remove(inner))?;
        // A link that the suite made may lead anywhere on the host.
        for own in path::at_or_below(&self.own, &written.folder) {
            if path::locate(own) == *own && !files::is_real_dir(own) {
                // If this fails, the file is only listed among the suite's.
                let _ = fs::remove_file(own);
            }
        }
        tree::move_to(&written.folder, &self.output.place(Keeping::Temporary, &written.name))
    }
}

/// This recurses only along the paths in `kept`, which sealrun chose itself.
fn remove_all_but(folder: &Path, kept: &[&PathBuf]) -> io::Result<()> {
    for child in tree::children_if_any(folder) {
        if kept.contains(&&child) {
            continue;
        }
        if kept.iter().any(|kept| kept.starts_with(&child)) {
            remove_all_but(&child, kept)?
        } else {
            tree::remove(&child)?
        }
    }
    Ok(())
}
