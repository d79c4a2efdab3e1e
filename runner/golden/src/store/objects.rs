//! File contents, by SHA-256. Each is checked on its way in and on its way out.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;
use std::{fs, io};

use tempfile::NamedTempFile;

use super::{Hold, Store};
use crate::listing::Listing;
use common::{Error, Result, Sha256, digest, parallel};
use files::{OrCannot, copy, hashes, path, progress, tree};

const LARGE: u64 = 8 << 20;

impl Store {
    /// Where the content with this hash is kept.
    pub fn object(&self, sha256: &Sha256) -> PathBuf {
        self.root.join("objects").join(&sha256[..2]).join(&sha256[2..])
    }

    /// Whether there is an object of the right size. This does not read it.
    pub fn has(&self, size: u64, sha256: &Sha256) -> bool {
        fs::metadata(self.object(sha256)).is_ok_and(|object| object.len() == size)
    }

    /// The files of `listing` that have no object of the right size. This does not read them.
    pub fn lacks<'a>(&self, listing: &'a Listing) -> Vec<&'a str> {
        let lacking = listing.files().filter(|(_, size, sha256)| !self.has(*size, sha256));
        lacking.map(|(name, ..)| name).collect()
    }

    /// Saves the large files at `location` whose hashes are not known, several at once. Each is
    /// read once, for both its hash and its copy; a scan and `save` then find the work done.
    pub fn save_large_files(&self, location: &Path) -> Result<Hold> {
        let hold = self.prepare()?;
        let mut large = tree::leaves(&path::resolve(location).real).unwrap_or_default();
        large.retain(|file| {
            let Ok(found) = fs::symlink_metadata(file) else { return false };
            found.is_file() && found.len() >= LARGE && !hashes::is_familiar(file, &found)
        });
        let staging = self.root.join("objects/00");
        let save = |source: &PathBuf| {
            let file = File::open(source)?;
            let before = file.metadata()?;
            fs::create_dir_all(&staging)?;
            let mut staged = files::temporary_in(&staging)?;
            let reading = hashes::Reading::begin(source, &file, &before);
            let sha256 = copy::hashing(file.try_clone()?, staged.as_file_mut(), "saving", source)?;
            reading.remember(&sha256);
            if !self.is_intact(&sha256) {
                self.keep(staged, &sha256)?;
            }
            self.checked.lock().unwrap_or_else(PoisonError::into_inner).insert(sha256);
            io::Result::Ok(())
        };
        // `Self::save` tries again what fails here, if it is needed at all, and reports why.
        parallel::map(&large, 1, save);
        Ok(hold)
    }

    /// Makes `staged`, which has been checked, the object with this hash.
    pub(crate) fn keep(&self, staged: NamedTempFile, sha256: &Sha256) -> io::Result<()> {
        let object = self.object(sha256);
        fs::create_dir_all(path::parent(&object))?;
        // A Drive has no modes.
        let _ = files::set_mode(staged.path(), 0o444);
        files::persist_durably(staged, &object)
    }

    pub fn is_intact(&self, sha256: &Sha256) -> bool {
        if self.checked.lock().unwrap_or_else(PoisonError::into_inner).contains(sha256) {
            return true;
        }
        let object = self.object(sha256);
        let found = File::open(&object)
            .and_then(|file| digest::sha256(progress::reading(file, "checking", &object)));
        found.is_ok_and(|found| found == *sha256)
    }

    /// Keeps what `write` writes, if that has the hash `sha256`, in place of any corrupt object.
    /// `write` returns the hash of what it wrote.
    pub(super) fn put(
        &self,
        sha256: &Sha256,
        write: impl FnOnce(&mut File) -> io::Result<Sha256>,
    ) -> io::Result<bool> {
        let object = self.object(sha256);
        fs::create_dir_all(path::parent(&object))?;
        let mut staged = files::temporary_in(path::parent(&object))?;
        if write(staged.as_file_mut())? != *sha256 {
            return Ok(false);
        }
        self.keep(staged, sha256).map(|()| true)
    }

    pub(super) fn put_file(&self, file: File, source: &Path, sha256: &Sha256) -> Result<()> {
        let name = path::name(source);
        let saved = self.put(sha256, |staged| copy::hashing(file, staged, "saving", source));
        if saved.cannot_at(&format!("save {name} in the store"), &self.root)? {
            return Ok(());
        }
        Err(Error::refused(format!("{name} changed while it was being saved"))
            .cure("wait until it has been written, and try again"))
    }

    /// Copies an object to the new file `to`. False if it is missing or corrupt; `to` is then
    /// useless.
    pub fn fetch(&self, sha256: &Sha256, to: &Path) -> io::Result<bool> {
        let object = match File::open(self.object(sha256)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            object => object?,
        };
        Ok(copy::hashing(object, &mut File::create_new(to)?, "fetching", to)? == *sha256)
    }

    /// The error for files of the artifact `name` that could not be fetched.
    pub fn lacking(&self, name: &str, files: &[&str]) -> Error {
        let (number, store) = (common::count(files.len(), "file"), self.root.display());
        Error::refused(format!(
            "the store {store} has {number} of `{name}` missing or corrupt\n  {}",
            files.join("\n  ")
        ))
        .cure(model::facts::HOW_TO_GET)
    }
}
