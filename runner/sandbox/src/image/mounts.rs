//! Fits an image's files around the sandbox's other mounts.
//!
//! A read-only folder cannot get a new mount point. So a folder of the image that lacks one is
//! shown entry by entry, in a folder of the sandbox's own. Only such folders are entered, and each
//! is known only once its parent has been looked at, so [`files::Walk`] cannot serve.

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
            let leads_home = home.starts_with(&target);
            if target == Path::new("/dev") || is_taken && !leads_home {
                continue;
            }
            if inside.is_empty() {
                let kind = match fs::read_link(&source) {
                    Ok(text) => MountKind::Symlink(text),
                    // Programs expect to write in their caches.
                    Err(_) if target.starts_with(home) => {
                        MountKind::Layer(Layer { from: Some(source), ..Layer::default() })
                    }
                    Err(_) => MountKind::ReadOnly(source),
                };
                added.push(Mount { target, kind });
            } else if !files::is_real_dir(&source) {
                continue;
            } else if !leads_home && inside.iter().all(|inner| has_mount_point(root, inner)) {
                added.push(Mount::new(target, MountKind::ReadOnly(source)));
            } else {
                pending.push(target);
            }
        }
    }
    added
}

/// Whether the image has a plain file for `mount` to cover. That is so in `/etc`, which would be
/// slow to show entry by entry.
fn has_mount_point(root: &Path, mount: &Mount) -> bool {
    matches!(mount.kind, MountKind::File(_))
        && path::resolve_under(root, &mount.target).links.is_empty()
        && path::under(root, &mount.target).is_file()
}
