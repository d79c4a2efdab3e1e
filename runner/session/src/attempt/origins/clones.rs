//! The clones that `pip install -e git+URL` makes inside an environment.
//!
//! Their packages list no files, so each clone is held against its own commit.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use crate::preflight::Inputs;
use checkout::{Audit, Repository, Thoroughness};
use common::Result;

/// By the root of each clone.
#[derive(Default)]
pub struct Clones(HashMap<PathBuf, Audit>);

impl Clones {
    /// Whether `file` lies in such a clone, and is neither edited nor untracked there.
    pub fn vouch_for(&mut self, inputs: &Inputs, file: &Path) -> Result<bool> {
        let installations = &inputs.suite.installations;
        let environments = installations.environments();
        let is_in_environment =
            |folder: &&Path| environments.iter().any(|it| folder.starts_with(it) && folder != it);
        let mut folders = file.ancestors().skip(1).take_while(is_in_environment);
        let Some(root) = folders.find(|folder| files::present(&folder.join(".git"))) else {
            return Ok(false);
        };
        let audit = match self.0.entry(root.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                if !installations.editable_sources().iter().any(|source| source.starts_with(root)) {
                    return Ok(false);
                }
                new.insert(Audit::of(&Repository::at(root), Thoroughness::Content)?)
            }
        };
        Ok(!audit.edited.contains(file) && !audit.untracked.contains(file))
    }
}
