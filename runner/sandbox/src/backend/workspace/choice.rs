//! Decides what is copied, though an overlay could show it.
//!
//! An overlay is a mount of its own, so nothing can be renamed or linked into it, and only root can
//! rename a folder that it started with. A copy has neither limit, but each run must look at every
//! entry of it. So what is small is copied, and an overlay shows the rest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Layers, WritableLayer, baseline, overlay};
use files::disk::{FileSystem, Space};
use files::{Walk, path};
use model::Workspace;
use model::plan::{Layer, Parts};

#[derive(Clone, Copy)]
struct CopyBudget {
    entries: usize,
    bytes: u64,
}

/// The most that is copied for a single run.
const SMALL: CopyBudget = CopyBudget { entries: 2000, bytes: 64 << 20 };
/// The most that is copied of a checkout whose copy later runs can use.
const KEPT: CopyBudget = CopyBudget { entries: 10_000, bytes: 1 << 30 };

/// Whether what `layer` shows at `top` is no larger than `most`, without the folders `apart`.
fn fits(layer: &Layer, top: &Path, apart: &BTreeSet<PathBuf>, most: CopyBudget) -> bool {
    let mut left = most;
    for root in layer.supplied.iter().map(PathBuf::as_path).chain([Path::new("/")]) {
        let is_host = root == Path::new("/");
        let place = path::under(root, top);
        let apart = BTreeSet::from_iter(apart.iter().map(|folder| path::under(root, folder)));
        let is_skipped = |it: &Path| apart.contains(it) || is_host && layer.hidden.contains(it);
        let Ok(found) = Walk::new(&place).skipping(is_skipped).at_most(left.entries).list() else {
            return false;
        };
        let bytes: u64 = found.iter().map(|entry| entry.metadata.len()).sum();
        let is_too_deep = found.iter().any(files::Found::is_too_deep);
        if found.len() >= left.entries || bytes > left.bytes || is_too_deep {
            return false;
        }
        left = CopyBudget { entries: left.entries - found.len(), bytes: left.bytes - bytes };
    }
    true
}

fn overlap(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}

impl WritableLayer {
    /// Whether the suite finds a folder at `place` inside this layer, with no link on the way.
    fn has_plain_folder(&self, place: &Path) -> bool {
        let is_folder = |part: &Path| {
            baseline::origin(&self.planned, part).is_some_and(|origin| files::is_real_dir(&origin))
                && !self.planned.hides(part)
                && (files::is_real_dir(part) || !files::present(part))
        };
        place.starts_with(&self.source)
            && place != self.source
            && path::upward(place, &self.source).all(is_folder)
    }
}

impl Layers {
    /// Whether the scratch space can hold an overlay's upper layer.
    pub(super) fn holds_overlays(&self) -> bool {
        matches!(FileSystem::at(&self.scratch), FileSystem::Local | FileSystem::Memory)
            && !self.features.lacks_attributes(&self.scratch)
    }

    /// The bytes that copies may take. They leave most of the free space to the suite.
    fn spare_bytes(&self) -> u64 {
        Space::at(&self.scratch).map_or(0, |space| space.free / 4)
    }

    /// Whether to copy this shared folder. Where the scratch space cannot hold an upper layer, a kill
    /// would lose what an overlay still had only in memory.
    pub(super) fn copies_share(&self, layer: &WritableLayer, can_join: bool) -> bool {
        let is_of_use = can_join && self.asked != Some(Workspace::Overlay);
        layer.planned.is_shared
            && (is_of_use || !self.holds_overlays())
            && fits(&layer.planned, &layer.source, &BTreeSet::new(), SMALL)
    }

    /// If the checkout is small enough to copy, the folders that overlays are to show in that copy.
    pub(super) fn parts_of_small(&self, checkout: &WritableLayer) -> Option<BTreeSet<PathBuf>> {
        let WritableLayer { source, planned, covered, .. } = checkout;
        if self.asked.is_some() || !self.holds_overlays() {
            return None;
        }
        let is_kept = self.cache_for_copies.is_some()
            && matches!(FileSystem::at(source), FileSystem::Local | FileSystem::Overlay);
        let mut most = if is_kept { KEPT } else { SMALL };
        most.bytes = most.bytes.min(self.spare_bytes());
        let mut uncounted = covered.clone();
        uncounted.extend(self.affordable_trainings(planned));

        let Parts { environments, stationary, data, .. } = &planned.parts;
        let large = |parts, apart: &BTreeSet<PathBuf>| {
            let mut large = Vec::<&PathBuf>::from_iter(parts);
            large.retain(|part| !apart.contains(*part) && checkout.has_plain_folder(part));
            large.retain(|part| !fits(planned, part, apart, SMALL));
            large
        };
        let rest_fits = |overlaid| fits(planned, source, &(overlaid | &uncounted), most);
        let usual =
            self.overlaid(checkout, environments.iter().chain(large(stationary, environments)));
        if rest_fits(&usual) {
            return Some(usual);
        }
        let more = self.overlaid(checkout, usual.iter().chain(large(data, &usual)));
        if more != usual && rest_fits(&more) { Some(more) } else { None }
    }

    /// The artifacts under training for whose copies the disk has space.
    fn affordable_trainings(&self, layer: &Layer) -> Vec<PathBuf> {
        let mut retrained = Vec::from_iter(layer.parts.retrained.iter().cloned());
        let bytes = self.spare_bytes() / retrained.len().max(1) as u64;
        retrained
            .retain(|it| fits(layer, it, &BTreeSet::new(), CopyBudget { entries: 1 << 20, bytes }));
        retrained
    }

    /// Those of them that are folders of the checkout's own overlay.
    pub(super) fn folders_to_copy_up(&self, checkout: &WritableLayer) -> Vec<PathBuf> {
        let mut folders = self.affordable_trainings(&checkout.planned);
        folders.retain(|folder| {
            checkout.has_plain_folder(folder)
                && !checkout.covered.iter().any(|it| overlap(it, folder))
        });
        folders
    }

    /// The outermost of these folders of the checkout that an overlay of their own can show.
    pub(super) fn overlaid<'a>(
        &self,
        checkout: &WritableLayer,
        wanted: impl Iterator<Item = &'a PathBuf>,
    ) -> BTreeSet<PathBuf> {
        let WritableLayer { planned, covered, .. } = checkout;
        if self.is_overlay_refused || !self.holds_overlays() {
            return BTreeSet::new();
        }
        let mut parts = BTreeSet::<PathBuf>::new();
        for part in BTreeSet::from_iter(wanted) {
            let mut others = parts.iter().chain(covered).chain(&planned.parts.retrained);
            if checkout.has_plain_folder(part)
                && !others.any(|other| overlap(other, part))
                && overlay::obstacle(part, &[], self.features, true).is_none()
            {
                parts.insert(part.clone());
            }
        }
        parts
    }
}
