//! What pytest's processes say that they loaded.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::model::{Interpreter, Plugin};

#[derive(Deserialize)]
struct Note {
    files: Vec<PathBuf>,
    plugins: Vec<Plugin>,
    interpreter: Interpreter,
}

#[derive(Default)]
pub struct Imports {
    /// The files of the imported modules.
    pub files: BTreeSet<PathBuf>,
    pub plugins: BTreeSet<Plugin>,
    pub interpreters: BTreeSet<Interpreter>,
}

pub fn imports(journals: &Path) -> Imports {
    let mut all = Imports::default();
    for note in super::journal::notes::<Note>(journals, ".loaded") {
        all.files.extend(note.files);
        all.plugins.extend(note.plugins);
        all.interpreters.insert(note.interpreter);
    }
    all
}
