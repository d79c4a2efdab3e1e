//! Lists all that a run wrote in a layer, for the caches.
//!
//! Unlike the list of changes, this one has the files that were written again with the same content.
//! Build tools go by the mtimes of such files.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::{Made, baseline};
use files::{Found, Walk, path};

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
    let on_host = |written: &Path| {
        path::join(&made.source, written.strip_prefix(&made.written).unwrap_or(written))
    };
    let is_skipped = |written: &Path| {
        let host = on_host(written);
        made.untouched.contains(&host) || made.covered.contains(&host) || host.ends_with(".git")
    };
    if !files::present(&made.written) || is_skipped(&made.written) {
        return Ok(());
    }
    for Found { path: written, metadata: now, .. } in
        Walk::new(&made.written).skipping(is_skipped).list_whole()?
    {
        let host = on_host(&written);
        let is_whiteout = now.file_type().is_char_device() && now.rdev() == 0;
        if is_whiteout || now.is_dir() && made.copied.is_none() && is_opaque(&written, namespace) {
            note(&host, None);
        }
        if now.is_dir()
            && let Some(copied) = &made.copied
            && copied.contains_key(&host)
        {
            for name in baseline::entries(&made.layer, &host)?.into_keys() {
                if !files::present(&written.join(&name)) && copied.contains_key(&host.join(&name)) {
                    note(&host.join(name), None);
                }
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
