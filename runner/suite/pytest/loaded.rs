//! What pytest's processes say that they loaded.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;

#[derive(Default, Deserialize)]
pub struct Loaded {
    /// The files of the imported modules.
    pub files: BTreeSet<PathBuf>,
}

pub fn loaded(journals: &Path) -> Loaded {
    let mut all = Loaded::default();
    for one in super::journal::notes::<Loaded>(journals, ".loaded") {
        all.files.extend(one.files);
    }
    all
}
