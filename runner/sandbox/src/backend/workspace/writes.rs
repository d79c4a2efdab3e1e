//! Lists all that a run wrote in a layer, for the caches.
//!
//! Unlike the list of changes, this one has the files that were written again with the same content.
//! Build tools go by the mtimes of such files.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Made, baseline};
use files::tree;

pub struct Write {
    pub host: PathBuf,
    /// Where the entry is now. None if what was at `host` has been deleted.
    pub entry: Option<(PathBuf, Metadata)>,
    /// Whether the layer's changes are reported.
    pub is_watched: bool,
}

/// Adds the writes to `found`, with each folder before what is in it.
pub fn list(made: &Made, namespace: &str, found: &mut Vec<Write>) -> io::Result<()> {
    let is_watched = made.layer.reported_as.is_some();
    let mut note = |host: &Path, entry| found.push(Write { host: host.into(), entry, is_watched });
    let Ok(top) = fs::symlink_metadata(&made.written) else { return Ok(()) };
    let mut pending = vec![(made.source.clone(), made.written.clone(), top)];
    while let Some((host, written, now)) = pending.pop() {
        if made.untouched.contains(&host) || made.covered.contains(&host) || host.ends_with(".git")
        {
            continue;
        }
        let is_whiteout = now.file_type().is_char_device() && now.rdev() == 0;
        if is_whiteout || now.is_dir() && made.copied.is_none() && is_opaque(&written, namespace) {
            note(&host, None);
        }
        if now.is_dir() {
            for (child, metadata) in tree::entries(&written)? {
                pending.push((host.join(child.file_name().unwrap_or_default()), child, metadata));
            }
            if let Some(copied) = made.copied.as_ref().filter(|copied| copied.contains_key(&host)) {
                let names = baseline::entries(&made.layer, &host)?.into_keys();
                let gone = names.filter(|name| !files::present(&written.join(name)));
                let gone =
                    gone.map(|name| host.join(name)).filter(|gone| copied.contains_key(gone));
                gone.for_each(|gone| note(&gone, None));
            }
        }
        if !is_whiteout {
            note(&host, Some((written, now)));
        }
    }
    Ok(())
}

/// Whether this folder of an overlay's upper layer hides the one below it.
fn is_opaque(folder: &Path, namespace: &str) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(folder, format!("{namespace}.overlay.opaque"), &mut value[..])
        .is_ok_and(|_| value == *b"y")
}
