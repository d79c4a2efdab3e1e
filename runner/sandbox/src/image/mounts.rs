//! Fits an image's files around the sandbox's other mounts.
//!
//! A read-only folder has no room for a new mount point. So a folder of the image that lacks one is
//! shown entry by entry, in a folder of the sandbox's own.

use std::fs;
use std::path::Path;

use files::{path, tree};
use model::plan::{Layer, Mount, MountKind, Mounts};

/// The mounts that show the image at `root` wherever `mounts` put nothing, and in the `home`.
pub fn around(mounts: &Mounts, root: &Path, home: &Path) -> Vec<Mount> {
    let mut added = Vec::new();
    let mut pending = vec![Path::new("/").to_owned()];
    while let Some(folder) = pending.pop() {
        for source in tree::children_if_any(&path::under(root, &folder)) {
            let target = folder.join(source.file_name().unwrap_or_default());
            let inside: Vec<_> = mounts.at_or_below(&target).collect();
            let is_taken = inside.iter().any(|mount| mount.target == target);
            let is_folder = files::is_real_dir(&source);
            let kind = match inside.first() {
                _ if target == Path::new("/dev") || is_taken && !home.starts_with(&target) => {
                    continue;
                }
                None => match fs::read_link(&source) {
                    Ok(text) => MountKind::Symlink(text),
                    // Programs expect to write in their caches.
                    Err(_) if target.starts_with(home) => {
                        MountKind::Layer(Layer { from: Some(source), ..Layer::default() })
                    }
                    Err(_) => MountKind::ReadOnly(source),
                },
                Some(_) if !is_folder => continue,
                Some(_)
                    if !home.starts_with(&target)
                        && inside.iter().all(|inner| has_room(root, inner)) =>
                {
                    MountKind::ReadOnly(source)
                }
                Some(_) => {
                    pending.push(target);
                    continue;
                }
            };
            added.push(Mount { target, kind });
        }
    }
    added
}

/// Whether the image has a plain file for `mount` to cover. That is so in `/etc`, which would be
/// slow to show entry by entry.
fn has_room(root: &Path, mount: &Mount) -> bool {
    matches!(mount.kind, MountKind::File(_))
        && path::resolve_under(root, &mount.target).links.is_empty()
        && path::under(root, &mount.target).is_file()
}
