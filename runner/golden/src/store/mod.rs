//! The content-addressed store, shared by every clone.
//!
//! ```text
//! store.json                    the format's version
//! objects/ab/cdef...            file contents, by SHA-256
//! versions/NAME/DIGEST.json     one saved state of an artifact
//! versions/NAME/runs/ID.json    which version a run left
//! ```
//!
//! It needs no links or extended attributes, so it works on a mounted Drive. Every file arrives
//! whole by a rename, and objects before the version that names them, so a command that dies
//! leaves at most some unused files for `gc`.

mod archive;
mod exchange;
mod gc;
mod objects;
mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::scan::Scan;
use common::{Result, Sha256, parallel};
use files::{OrCannot, copy, privacy};

pub use gc::Sweep;
pub use versions::{Reason, Rewrite, Version};

pub const SCHEMA: u32 = 1;
/// Saving a file of up to this size is mostly waiting for the disk.
const SMALL: u64 = 256 << 10;

pub struct Store {
    pub root: PathBuf,
    /// The objects that this process has just written or read whole.
    checked: Mutex<BTreeSet<Sha256>>,
}

/// Keeps `gc` away while it lives.
pub struct Hold {
    _lock: Option<File>,
}

impl Store {
    /// Nothing is created until something is saved.
    pub fn open(root: &Path) -> Result<Self> {
        let marker = root.join("store.json");
        match fs::read(&marker) {
            Ok(json) => super::check_schema(&json, SCHEMA, &marker)?,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error).cannot_at("read", &marker),
        }
        Ok(Self { root: root.to_owned(), checked: Mutex::default() })
    }

    /// The content of `store.json`.
    pub(super) fn marker() -> Vec<u8> {
        super::to_json(&serde_json::json!({ "schema": SCHEMA }))
    }

    fn lock_file(&self) -> Option<File> {
        files::open_lock(&self.root.join("lock")).ok()
    }

    /// A store that is absent, read-only or without locks is not held; `gc` allows for the last.
    pub fn hold(&self) -> Hold {
        Hold { _lock: self.lock_file().filter(|lock| lock.lock_shared().is_ok()) }
    }

    /// Makes the store if need be, and holds it.
    pub fn prepare(&self) -> Result<Hold> {
        privacy::create(&self.root).cannot_at("create the store", &self.root)?;
        let hold = self.hold();
        let marker = self.root.join("store.json");
        if !marker.exists() {
            files::write_durably(&marker, &Self::marker())
                .cannot_at("create the store", &self.root)?;
        }
        Ok(hold)
    }

    /// Saves what `scan` found as a version of `name`, and returns its digest.
    pub fn save(&self, name: &str, scan: &Scan, reason: Reason) -> Result<Sha256> {
        let _hold = self.prepare()?;
        let distinct: BTreeMap<_, _> =
            scan.listing.files().map(|(entry, size, sha256)| (sha256, (entry, size))).collect();
        let (large, small): (Vec<_>, Vec<_>) =
            distinct.into_iter().partition(|(_, (_, size))| *size > SMALL);
        let put = |&(sha256, (entry, _)): &(&Sha256, (&str, u64))| {
            if self.is_intact(sha256) {
                return Ok(());
            }
            let (file, source) = scan.open_entry(entry).cannot(format_args!("read {entry}"))?;
            self.put_file(file, &source, sha256)
        };
        large.iter().try_for_each(put)?;
        parallel::map_on(copy::SYNCING_THREADS, &small, put).into_iter().collect::<Result<()>>()?;
        self.record(name, Version::of(scan, reason))
    }
}
