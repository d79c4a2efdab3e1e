//! The content-addressed store. It uses no links, locks or extended attributes, so it works on a
//! mounted Drive; every file arrives whole by a rename, objects before the version that needs them.
//!
//! ```text
//! store.json                   the format's version
//! objects/ab/cdef...           file contents, by SHA-256
//! versions/NAME/DIGEST.json    one saved state of an artifact
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::listing::Listing;
use super::scan::{Attributes, Scan};
use crate::digest;
use crate::error::{Context, Error, Result};
use crate::files::{self, path, tree};

const SCHEMA: u32 = 1;

pub struct Store {
    pub root: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// By `golden add`, or before a run because the manifest named it.
    Added,
    /// What `restore` was about to overwrite.
    Rescued,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Version {
    schema: u32,
    pub saved: String,
    pub reason: Reason,
    /// Where the artifact was.
    pub from: String,
    pub entries: Listing,
    pub attributes: BTreeMap<String, Attributes>,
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
        Ok(Self { root: root.to_owned() })
    }

    fn object(&self, sha256: &str) -> PathBuf {
        self.root.join("objects").join(&sha256[..2]).join(&sha256[2..])
    }

    fn versions_of(&self, name: &str) -> PathBuf {
        self.root.join("versions").join(name)
    }

    fn version_file(&self, name: &str, digest: &str) -> PathBuf {
        self.versions_of(name).join(format!("{digest}.json"))
    }

    pub fn knows(&self, name: &str) -> bool {
        self.versions_of(name).is_dir()
    }

    /// The files of `listing` that have no object of the right size. This does not read them.
    pub fn lacks<'a>(&self, listing: &'a Listing) -> Vec<&'a str> {
        let is_there = |size, sha256| {
            fs::metadata(self.object(sha256)).is_ok_and(|object| object.len() == size)
        };
        listing
            .files()
            .filter(|(_, size, sha256)| !is_there(*size, sha256))
            .map(|(name, ..)| name)
            .collect()
    }

    pub fn is_intact(&self, sha256: &str) -> bool {
        digest::sha256_file(&self.object(sha256)).is_ok_and(|found| found == sha256)
    }

    /// Saves what `scan` found, and returns its digest. A corrupt object is replaced.
    pub fn save(&self, name: &str, scan: &Scan, reason: Reason) -> Result<String> {
        let marker = self.root.join("store.json");
        if !marker.exists() {
            files::write_durably(
                &marker,
                &super::to_json(&serde_json::json!({ "schema": SCHEMA })),
            )
            .cannot_at("create the store", &self.root)?;
        }
        for (entry, _, sha256) in scan.listing.files() {
            if !self.is_intact(sha256) {
                self.put(&scan.sources[entry].0, sha256)?;
            }
        }
        let digest = scan.listing.digest();
        let earlier = self.version(name, &digest).ok().flatten();
        if earlier.as_ref().is_some_and(|earlier| {
            reason == Reason::Rescued
                || earlier.attributes == scan.attributes && earlier.reason == reason
        }) {
            return Ok(digest);
        }
        let version = Version {
            schema: SCHEMA,
            saved: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            reason,
            from: scan
                .sources
                .get(super::listing::ROOT)
                .map(|(real, _)| path::text(real))
                .unwrap_or_default(),
            entries: scan.listing.clone(),
            attributes: scan.attributes.clone(),
        };
        let file = self.version_file(name, &digest);
        files::write_durably(&file, &super::to_json(&version)).cannot_at("write", &file)?;
        Ok(digest)
    }

    fn put(&self, source: &Path, sha256: &str) -> Result<()> {
        let object = self.object(sha256);
        let copy = || -> io::Result<bool> {
            fs::create_dir_all(path::parent(&object))?;
            let mut staged = files::temporary_in(path::parent(&object))?;
            if digest::sha256_copy(File::open(source)?, &mut staged)?.0 != sha256 {
                return Ok(false);
            }
            // A Drive has no modes.
            let _ = files::set_mode(staged.path(), 0o444);
            files::persist_durably(staged, &object).map(|()| true)
        };
        if copy().cannot(format_args!(
            "save {} in the store {}",
            source.display(),
            self.root.display()
        ))? {
            return Ok(());
        }
        Err(Error::refused(format!("{} changed while it was being saved", source.display()))
            .cure("wait until it has been written, and try again"))
    }

    /// Copies an object to `out`. False if it is missing or corrupt; `out` is then to be dropped.
    pub fn fetch(&self, sha256: &str, out: impl Write) -> io::Result<bool> {
        match File::open(self.object(sha256)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            object => Ok(digest::sha256_copy(object?, out)?.0 == sha256),
        }
    }

    pub fn version(&self, name: &str, digest: &str) -> Result<Option<Version>> {
        let file = self.version_file(name, digest);
        let json = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            json => json.cannot_at("read", &file)?,
        };
        super::check_schema(&json, SCHEMA, &file)?;
        let version = serde_json::from_slice::<Version>(&json).ok();
        let is_sound = |version: &Version| {
            version.entries.check().is_ok() && version.entries.digest() == digest
        };
        version.filter(is_sound).map(Some).ok_or_else(|| {
            Error::refused(format!("{} is corrupt", file.display()))
                .cure("delete it; a manifest that names this version can still be restored")
        })
    }

    /// The digests of every saved version of `name`.
    pub fn digests(&self, name: &str) -> Vec<String> {
        let files = tree::children_if_any(&self.versions_of(name));
        let digests = files.iter().filter_map(|file| path::name(file).strip_suffix(".json"));
        digests.filter(|digest| digest::is_sha256(digest)).map(str::to_owned).collect()
    }
}
