//! Passes versions and their files to a store on another machine, and takes them from one.

use std::fs::File;
use std::path::Path;

use super::{Rewrite, Store, Version};
use crate::Project;
use common::{Error, Result, Sha256};
use files::{OrCannot, path};

impl Version {
    /// This version without its path on this machine, which is private.
    pub fn for_sending(mut self) -> Self {
        self.from.clear();
        self
    }

    /// Fails unless this version of the artifact `name`, which another machine sent, is safe to store.
    pub fn check_received(&self, name: &str) -> Result<()> {
        Project::check_name(name)?;
        if self.is_sound() {
            return Ok(());
        }
        Err(Error::refused(format!("the other machine's description of `{name}` is not valid")))
    }
}

impl Store {
    /// Keeps a copy of `file`, which must have this hash. The caller has prepared the store.
    pub fn receive_file(&self, file: &Path, sha256: &Sha256) -> Result<()> {
        self.put_file(File::open(file).cannot_at("read", file)?, file, sha256)
    }

    /// Keeps `version`, whose files the store has.
    pub fn receive_version(&self, name: &str, version: Version) -> Result<Sha256> {
        version.check_received(name)?;
        let _hold = self.prepare()?;
        match &self.lacks(&version.entries)[..] {
            [] => self.record(name, version),
            lacking => Err(self.lacking(name, lacking)),
        }
    }

    /// Keeps what a run on another machine left of the artifact, which lies at `location` here.
    pub fn receive_rewrite(
        &self,
        name: &str,
        location: &Path,
        mut version: Version,
        mut rewrite: Rewrite,
    ) -> Result<()> {
        version.from = path::text(location);
        version.reason = super::Reason::Rewritten;
        rewrite.location = path::text(location);
        rewrite.digest = self.receive_version(name, version)?;
        let file = self.rewrite_file(name, &rewrite.run);
        files::write_durably(&file, &crate::to_json(&rewrite)).cannot_at("write", &file)
    }
}
