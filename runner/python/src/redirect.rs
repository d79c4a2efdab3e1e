//! Leads editable installs to the copy of the checkout, where that has a path of its own.

use std::path::Path;

use crate::layout::path_literal;
use model::plan::{self, Mount, MountKind, Variables};
use tools::language::Additions;

const FOLDER: &str = "/run/sealrun/redirect";

pub fn add(original: &Path, copy: &Path, env: &mut Variables, additions: &mut Additions) {
    let paths = format!("ORIGINAL, COPY = {}, {}", path_literal(original), path_literal(copy));
    let code = include_str!("redirect.py").replacen("ORIGINAL, COPY = \"\", \"\"", &paths, 1);
    additions
        .mounts
        .push(Mount::new(Path::new(FOLDER).join("sitecustomize.py"), MountKind::File(code)));
    let description = "a sitecustomize that leads editable installs to the copy of the checkout";
    additions.descriptions.push(description.into());
    plan::prepend(env, "PYTHONPATH", Path::new(FOLDER));
}
