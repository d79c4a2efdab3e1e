//! Lists all that a run wrote in a layer, for the caches.
//!
//! Unlike the list of changes, this one has the files that were written again with the same content.
//! Build tools go by the mtimes of such files.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use super::overlay::Features;
use super::{Layers, WritableLayer, baseline, overlay};
use files::{Found, Walk};

pub struct Write {
    pub host: PathBuf,
    /// Where the entry is now. None if what was at `host` has been deleted.
    pub entry: Option<(PathBuf, Metadata)>,
    /// Whether the layer's changes are reported.
    pub is_watched: bool,
}

impl Layers {
    /// All that the run wrote, in any layer, apart from sealrun's own files.
    pub fn writes(&self) -> io::Result<Vec<Write>> {
        let mut found = Vec::new();
        for layer in &self.all {
            list(layer, self.features, &mut found)?;
        }
        found.retain(|write| !self.injected_files.contains(&write.host));
        Ok(found)
    }
}

/// Adds the writes to `found`, with each folder before what is in it.
fn list(layer: &WritableLayer, features: Features, found: &mut Vec<Write>) -> io::Result<()> {
    let is_watched = layer.planned.reported_as.is_some();
    let mut note = |host: &Path, entry| found.push(Write { host: host.into(), entry, is_watched });
    let is_skipped = |written: &Path| {
        let host = layer.on_host(written);
        layer.untouched.contains(&host) || layer.covered.contains(&host) || host.ends_with(".git")
    };
    if !files::present(&layer.written) || is_skipped(&layer.written) {
        return Ok(());
    }
    let entries = Walk::new(&layer.written).skipping(is_skipped).list_whole()?;
    for Found { path: written, metadata: now, .. } in entries {
        let host = layer.on_host(&written);
        let is_whiteout = overlay::is_whiteout(&now);
        if is_whiteout || now.is_dir() && !layer.is_copy() && features.is_opaque(&written) {
            note(&host, None);
        }
        if now.is_dir()
            && let Some(copied) = &layer.copied
            && copied.contains_key(&host)
        {
            for name in baseline::entries(&layer.planned, &host)?.into_keys() {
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
