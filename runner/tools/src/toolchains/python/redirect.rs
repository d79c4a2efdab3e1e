//! Leads editable installs to the copy of the checkout, where that has a path of its own.

use std::path::Path;

use common::text::python_literal;
use model::plan::{self, Mount, MountKind, Variables};

/// What the record calls this addition.
pub const NAME: &str = "a sitecustomize that leads editable installs to the copy of the checkout";
const FOLDER: &str = "/run/sealrun/redirect";

pub fn mount(original: &Path, copy: &Path) -> Mount {
    let paths = format!("ORIGINAL, COPY = {}, {}", python_literal(original), python_literal(copy));
    let code = include_str!("redirect.py").replacen("ORIGINAL, COPY = \"\", \"\"", &paths, 1);
    Mount::new(Path::new(FOLDER).join("sitecustomize.py"), MountKind::File(code))
}

pub fn add_variables(env: &mut Variables) {
    plan::prepend(env, "PYTHONPATH", Path::new(FOLDER));
}
