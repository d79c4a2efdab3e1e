//! Lists all that a run wrote in a layer, for the caches and for the layer of a build.
//!
//! Unlike the list of changes, this one has the files that were written again with the same content.
//! Build tools go by the mtimes of such files.

use std::io;
use std::path::Path;

use super::changes::Leave;
use super::mirror::MemoryOverlay;
use super::overlay::Features;
use super::{Layers, WRITTEN, WritableLayer, baseline, changes, overlay};
use crate::{Write, descriptor_path};
use common::Result;
use files::{Found, OrCannot, Walk};

impl Layers {
    /// All that the run wrote, in any layer, apart from sealrun's own files.
    pub fn writes(&self) -> io::Result<Vec<Write>> {
        let mut found = Vec::new();
        for layer in &self.all {
            list(layer, self.features, |host| host.ends_with(".git"), &mut found)?;
        }
        found.retain(|write| !self.injected_files.contains_key(&write.host));
        Ok(found)
    }

    /// Like [`Self::writes`], and whole: laid over what the layers showed at the start, these give
    /// what they show now. No run can use the layers afterwards.
    pub(crate) fn products(&self) -> Result<Vec<Write>> {
        let mut products = Vec::new();
        for layer in self.all.iter().filter(|layer| files::present(&layer.written)) {
            // This unlocks the folders, and fills in those that were renamed.
            changes::list(self, layer, Leave::Unlocked)?;
            let mut found = Vec::new();
            list(layer, self.features, |_| false, &mut found).cannot_at("list", &layer.source)?;
            for write in found.into_iter().filter(|it| !self.injected_files.contains_key(&it.host))
            {
                let before = baseline::origin(&layer.planned, &write.host);
                match (&write.entry, before) {
                    // The kernel makes a new folder opaque too.
                    (None, None) => continue,
                    (Some((_, now)), Some(before))
                        if now.is_dir() != files::is_real_dir(&before) =>
                    {
                        products.push(Write { host: write.host.clone(), entry: None, ..write });
                    }
                    _ => {}
                }
                products.push(write);
            }
        }
        Ok(products)
    }

    /// Has these layers read from their upper folders in memory.
    pub(crate) fn read_in_memory(&mut self, overlays: &[MemoryOverlay]) {
        for MemoryOverlay { overlay, tmpfs } in overlays {
            let on_disk = overlay.folder.join(WRITTEN);
            for layer in self.all.iter_mut().filter(|layer| layer.written == on_disk) {
                layer.written = descriptor_path(tmpfs).join(WRITTEN);
            }
        }
    }
}

/// Adds the writes to `found`, with each folder before what is in it.
fn list(
    layer: &WritableLayer,
    features: Features,
    is_unwanted: fn(&Path) -> bool,
    found: &mut Vec<Write>,
) -> io::Result<()> {
    let is_watched = layer.planned.reported_as.is_some();
    let mut note = |host: &Path, entry| found.push(Write { host: host.into(), entry, is_watched });
    let is_skipped = |written: &Path| {
        let host = layer.on_host(written);
        layer.untouched.contains(&host) || layer.covered.contains(&host) || is_unwanted(&host)
    };
    // A folder that was renamed shows nothing of what had its new name before.
    let is_replaced = |folder: &Path| {
        features.is_opaque(folder) || features.attribute(folder, "redirect").is_some()
    };
    if !files::present(&layer.written) || is_skipped(&layer.written) {
        return Ok(());
    }
    let entries = Walk::new(&layer.written).skipping(is_skipped).list_whole()?;
    for Found { path: written, metadata: now, .. } in entries {
        let host = layer.on_host(&written);
        let is_whiteout = overlay::is_whiteout(&now);
        if is_whiteout || now.is_dir() && !layer.is_copy() && is_replaced(&written) {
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
