//! What a language knows of where the files in its installations came from.

use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};

use crate::commit::Commit;
use crate::language::ProjectView;
use common::{Result, Sha256};
use files::{FileStamp, OrCannot, hashes};
use model::{Flaw, Loaded, Origin};

pub trait Packages {
    /// The folders that hold installed files, in which it matters which ones the suite opens.
    fn installed_folders(&self) -> Vec<InstalledFolder>;

    /// Says for each of the `files` where it came from, or None if it lies in no installation. Adds
    /// to `loaded` which packages they belong to, and which of them were edited.
    fn trace(
        &self,
        project: &ProjectView,
        commit: &dyn Commit,
        files: &[&UsedFile],
        loaded: &mut Loaded,
    ) -> Result<Vec<Option<Traced>>>;
}

pub struct InstalledFolder {
    pub top: PathBuf,
    /// The folders in it that belong to something else.
    pub apart: Vec<PathBuf>,
}

/// A file that a process of the suite opened, imported or mapped.
pub struct UsedFile {
    pub host: PathBuf,
    /// Where this process can read it as the suite left it.
    pub place: PathBuf,
    /// Where it finds the host's root in the same way.
    pub root: PathBuf,
    /// None if it is gone.
    pub metadata: Option<Metadata>,
    /// Whether the suite had it at another path than the host does, in a copy.
    pub is_copy: bool,
    /// Whether `setup.command` made it.
    pub was_built: bool,
    pub is_mapped: bool,
    /// What it hashed to when it was mapped.
    pub sha256: Option<Sha256>,
}

impl UsedFile {
    /// Where this process can read the host's `other` path, which lies near this file.
    pub fn place_near(&self, other: &Path) -> PathBuf {
        files::path::under(&self.root, other)
    }

    /// None if it is gone, and was not hashed in time.
    pub fn hash(&self) -> Result<Option<Sha256>> {
        let (None, Some(metadata)) = (&self.sha256, &self.metadata) else {
            return Ok(self.sha256.clone());
        };
        if let Some(known) = hashes::known(&self.host, metadata) {
            return Ok(Some(known));
        }
        // A hash that was read through an overlay can be remembered only much later.
        let is_untouched =
            FileStamp::at(&self.host).is_some_and(|own| own == FileStamp::of(metadata));
        let file = File::open(if is_untouched { &self.host } else { &self.place });
        let hashed = file.and_then(|file| hashes::of_open(&self.host, &file));
        Ok(Some(hashed.cannot_at("read", &self.host)?.0))
    }

    /// Whether the suite left it as the host has it. A copy has the size and the mtime of its original.
    pub fn is_as_on_host(&self) -> bool {
        let look = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        let on_host = fs::metadata(&self.host).ok();
        on_host.is_some() && on_host.as_ref().map(look) == self.metadata.as_ref().map(look)
    }
}

/// Where a file came from, and how it fails what that origin holds it to.
#[derive(Clone)]
pub struct Traced {
    pub origin: Origin,
    pub flaw: Option<Flaw>,
    /// The source with which a flawed file should agree.
    pub source: Option<PathBuf>,
    /// The entry of the language's own settings that would accept a flawed file.
    pub entry: Option<String>,
}

impl Traced {
    pub fn to(origin: Origin) -> Self {
        Self { origin, flaw: None, source: None, entry: None }
    }

    pub fn flawed(origin: Origin, flaw: Flaw, source: Option<PathBuf>) -> Self {
        Self { origin, flaw: Some(flaw), source, entry: None }
    }
}
