//! The mtime of each of an output's files, and what the host had in its place.
//!
//! Files with equal bytes share an inode, and so cannot have their own mtimes.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use crate::run_note::RunNote;
use crate::runs::id_of;
use crate::{HoldingRules, KeptFile};
use files::{FileStamp, path};

const TIMES: &str = "times";
/// In the folder of a run of format 1: a `stat` result and a name for each file that it replaced.
const ORIGINALS_OF_FORMAT_1: &str = "originals";
/// In the folder of a run on another machine: each name that it wrote and had not been sent.
pub const UNSEEN: &str = "unseen";
/// No file has this `stat` result.
const NO_FILE: [u8; 48] = [0; 48];

struct NotedTimes {
    mtime: (i64, i64),
    original: [u8; 48],
}

pub struct Times(HashMap<PathBuf, NotedTimes>);

/// Tells whether a file of the host is the one that a run's file was made from.
struct Originals<'a> {
    checkout: &'a Path,
    rules: &'a HoldingRules,
    /// From the start of the run until now, by the disk's own clock where that is known.
    since_start: RangeInclusive<SystemTime>,
    of_format_1: Option<HashMap<PathBuf, [u8; 48]>>,
    unseen: HashSet<PathBuf>,
}

impl Originals<'_> {
    fn of(&self, name: &Path) -> Option<[u8; 48]> {
        // In its private home and `/tmp`, the suite did not see the host's files.
        let mut shared = self.rules.shared.iter().map(Path::new);
        let top = if name.is_absolute() {
            shared.find(|shared| name.starts_with(shared))?
        } else {
            self.checkout
        };
        let file = self.checkout.join(name);
        let file_stamp = FileStamp::at(&file)?;
        // If the clock has been set back since, the times say nothing.
        let is_untouched = !self.since_start.is_empty()
            && !self.since_start.contains(&file_stamp.changed())
            && !self.unseen.contains(name)
            && !self.was_moved(&file, top);
        let is_as_noted = |noted: &HashMap<_, _>| noted.get(name) == Some(&file_stamp.bytes());
        let is_original = is_untouched && self.of_format_1.as_ref().is_none_or(is_as_noted);
        if is_original { Some(file_stamp.bytes()) } else { None }
    }

    /// Whether a folder around `file` has been renamed since the start. That leaves no trace on the
    /// file, and it changes the folder's ctime without its mtime.
    fn was_moved(&self, file: &Path, top: &Path) -> bool {
        let folders = path::upward(path::parent(file), top).filter(|folder| *folder != top);
        folders.filter_map(|folder| fs::metadata(folder).ok()).any(|folder| {
            let changed = FileStamp::of(&folder).changed();
            self.since_start.contains(&changed) && folder.modified().is_ok_and(|it| it != changed)
        })
    }
}

impl Times {
    /// Notes the `files` that `run` wrote, which must still have their own mtimes.
    pub(super) fn note(
        &mut self,
        files: &[KeptFile],
        run: &Path,
        checkout: &Path,
        rules: &HoldingRules,
    ) {
        let started = RunNote::written_at(run).or_else(|| id_of(run).started());
        let now = tempfile::tempfile_in(run).and_then(|file| file.metadata()?.modified());
        let since_start = started.unwrap_or(UNIX_EPOCH)..=now.unwrap_or_else(|_| SystemTime::now());
        let note = fs::read(run.join(ORIGINALS_OF_FORMAT_1)).ok();
        let of_format_1 = note.map(|note| records(&note).collect());
        let unseen = fs::read(run.join(UNSEEN)).unwrap_or_default();
        let unseen = records::<0>(&unseen).map(|(name, _)| name).collect();
        let originals = Originals { checkout, rules, since_start, of_format_1, unseen };
        for KeptFile { name, metadata, .. } in files {
            let mtime = (metadata.mtime(), metadata.mtime_nsec());
            let original = originals.of(name).unwrap_or(NO_FILE);
            self.0.insert(name.clone(), NotedTimes { mtime, original });
        }
    }

    /// In seconds and nanoseconds.
    pub fn mtime(&self, name: &Path) -> Option<(i64, i64)> {
        self.0.get(name).map(|noted| noted.mtime)
    }

    /// Whether the host's file, of which `stat` now says this, is the one that the run started
    /// with.
    pub fn is_original(&self, name: &Path, now: &FileStamp) -> bool {
        self.0.get(name).is_some_and(|noted| noted.original == now.bytes())
    }

    /// Without the file, `take` is only more careful.
    pub(super) fn read(output: &Path) -> Self {
        let noted = |(name, bytes): (PathBuf, [u8; 64])| {
            let number = |index: usize| i64::from_le_bytes(bytes.as_chunks().0[index]);
            let original = bytes.last_chunk().copied().unwrap_or(NO_FILE);
            (name, NotedTimes { mtime: (number(0), number(1)), original })
        };
        Self(records(&fs::read(output.join(TIMES)).unwrap_or_default()).map(noted).collect())
    }

    pub(super) fn write(&self, output: &Path) -> io::Result<()> {
        let mut bytes = Vec::new();
        for (name, NotedTimes { mtime, original }) in &self.0 {
            bytes.extend([mtime.0.to_le_bytes(), mtime.1.to_le_bytes()].as_flattened());
            bytes.extend(original);
            bytes.extend(name.as_os_str().as_encoded_bytes());
            bytes.push(0);
        }
        files::write_atomically(&output.join(TIMES), &bytes)
    }
}

/// Reads records that each have `N` bytes, and then a name that a NUL ends.
fn records<const N: usize>(mut rest: &[u8]) -> impl Iterator<Item = (PathBuf, [u8; N])> {
    std::iter::from_fn(move || {
        let (fixed, after) = rest.split_first_chunk()?;
        let end = memchr::memchr(0, after)?;
        rest = &after[end + 1..];
        Some((path::from_bytes(&after[..end]), *fixed))
    })
}
