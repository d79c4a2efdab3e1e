//! Finds what lies in a folder of dependencies, and belongs to no package.

use std::path::{Path, PathBuf};

use files::{path, tree};

/// The entries of a `node_modules` that are no packages. Package managers and build tools keep their
/// own files there under names that start with a dot.
pub fn in_dependencies(folder: &Path) -> Vec<PathBuf> {
    if !folder.ends_with("node_modules") {
        return Vec::new();
    }
    let mut entries = Vec::new();
    for entry in tree::children_if_any(folder) {
        if path::name(&entry).starts_with('@') && entry.is_dir() {
            entries.extend(tree::children_if_any(&entry));
        } else {
            entries.push(entry);
        }
    }
    entries.retain(|entry| {
        !path::name(entry).starts_with('.') && !entry.join("package.json").exists()
    });
    entries
}
