//! Makes each layer of a plan an overlay, a copy, or a copy with overlays in it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::copy::{Adapt, Copier};
use super::kept::KeptCopies;
use super::overlay::{self, Features};
use super::{Layers, WRITTEN, WritableLayer};
use crate::backend::channel::{Overlay, RawPath, Step};
use common::{Error, Result};
use files::{OrCannot, path};
use model::Workspace;
use model::plan::Layer;

/// The layer for the `part` of the folder `source` that is mounted by itself.
fn inner_layer(outer: &Layer, source: &Path, part: &Path) -> Layer {
    let below = part.strip_prefix(source).unwrap_or(part);
    let reported_as = outer.reported_as.as_ref().map(|name| name.join(below));
    let kept_as = outer.kept_as.as_ref().map(|name| name.join(below));
    Layer { reported_as, kept_as, ..outer.clone() }
}

impl Layers {
    /// A layer that shows the cached files too. It is not in use until it has been added.
    pub(in crate::backend) fn new_layer(&self, source: &Path, planned: &Layer) -> WritableLayer {
        let mut planned = planned.clone();
        if let Some(cached) = &self.cached
            && planned.from.is_none()
            && path::under(cached, source).is_dir()
        {
            planned.supplied.push(cached.clone());
        }
        WritableLayer { source: source.to_owned(), planned, ..WritableLayer::default() }
    }

    /// Prepares `source`, and each mount inside it, and returns their steps. If a `place` is given and
    /// the folder is copied, the copy lies there and needs no step.
    pub(in crate::backend) fn add(
        &mut self,
        source: &Path,
        layer: &Layer,
        place: Option<PathBuf>,
    ) -> Result<Vec<(RawPath, Step)>> {
        let inner = self.mounts_inside(source);
        let points = BTreeSet::from_iter(inner.iter().filter(|it| !layer.hides(it)).cloned());
        let mut writable =
            WritableLayer { covered: points.clone(), ..self.new_layer(source, layer) };
        let is_watched = layer.reported_as.is_some();
        let is_checkout = layer.reported_as.as_deref() == Some(Path::new(""));
        let of_small = if is_checkout { self.parts_of_small(&writable) } else { None };
        let mut use_overlay = source.is_dir()
            && of_small.is_none()
            && !(is_watched && self.asked == Some(Workspace::Copy))
            && !self.copies_share(&writable, place.is_some());
        if use_overlay
            && let Some(cause) = overlay::obstacle(source, &inner, self.features, is_watched)
        {
            if !is_watched {
                self.notices.push(format!("{} was read-only: {cause}", source.display()));
                let mut steps = vec![(source.into(), Step::bind(source, false, false))];
                let hidden = path::at_or_below(&layer.hidden, source);
                steps.extend(hidden.map(|path| (path.into(), Step::Mask)));
                return Ok(steps);
            }
            if self.asked.is_some() {
                return Err(Error::host(format!("cannot use an overlay: {cause}"))
                    .cure("use `--workspace copy`"));
            }
            self.notices.push(format!("the run used a copy of {}: {cause}", source.display()));
            use_overlay = false;
        }

        let mut steps = Vec::new();
        if use_overlay {
            if is_checkout && self.features != Features::Trusted {
                self.to_copy_up = self.folders_to_copy_up(&writable);
            }
            steps.push((source.into(), Step::Overlay(self.add_overlay(writable)?)));
        } else {
            let environments = layer.parts.environments.iter();
            let parts = of_small.unwrap_or_else(|| self.overlaid(&writable, environments));
            writable.covered.extend(parts.iter().cloned());
            let place = if source.is_dir() { place } else { None };
            let copy = self.add_copy(writable, place.clone(), &|_, _| Ok(false))?;
            if place.is_none() {
                steps.push((source.into(), Step::bind(&copy, true, false)));
            }
            for part in parts {
                let overlay = self.new_layer(&part, &inner_layer(layer, source, &part));
                steps.push((part.into(), Step::Overlay(self.add_overlay(overlay)?)));
            }
        }
        for point in points {
            if point.is_dir() || point.is_file() {
                steps.extend(self.add(&point, &inner_layer(layer, source, &point), None)?);
            } else {
                steps.push((point.into(), Step::Mask));
            }
        }
        Ok(steps)
    }

    fn add_overlay(&mut self, layer: WritableLayer) -> Result<Overlay> {
        let folder = self.scratch.join(format!("layer-{}", self.all.len()));
        fs::create_dir(&folder).cannot_at("create", &folder)?;
        let WritableLayer { source, planned, .. } = &layer;
        let overlay = Overlay {
            source: source.into(),
            folder: (&folder).into(),
            hidden: path::at_or_below(&planned.hidden, source).map(RawPath::from).collect(),
            supplied: planned.supplied.iter().map(RawPath::from).collect(),
            features: self.features,
            is_watched: planned.reported_as.is_some(),
            keeps_writes: planned.kept_as.is_some(),
            is_shared: planned.is_shared,
        };
        self.all.push(WritableLayer { written: folder.join(WRITTEN), ..layer });
        Ok(overlay)
    }

    /// Makes the layer a copy, and returns where that is. It is at `place` if one is given.
    pub(in crate::backend) fn add_copy(
        &mut self,
        mut layer: WritableLayer,
        place: Option<PathBuf>,
        adapt: Adapt,
    ) -> Result<PathBuf> {
        let copies = match &mut self.copies {
            Some(copies) => copies,
            None => self.copies.insert(
                KeptCopies::take(self.cache_for_copies.as_ref(), self.scratch.join("copies"))
                    .cannot_at("write in", &self.scratch)?,
            ),
        };
        let mut written = copies.place_of(&layer.source);
        if let Some(place) = place {
            fs::create_dir_all(path::parent(&place)).cannot_at("create", &place)?;
            // If the earlier copy is missing or cannot be moved, a new one is made.
            let _ = fs::rename(written, &place);
            written = place;
        }
        layer.written = written.clone();
        let (copied, size) = Copier::new(&layer, copies, adapt).copy()?;
        copies.count(&layer.source, size);
        self.all.push(WritableLayer { copied: Some(copied), ..layer });
        Ok(written)
    }

    /// The outermost mount points below `source`.
    fn mounts_inside(&self, source: &Path) -> Vec<PathBuf> {
        let mut outermost: Vec<PathBuf> = Vec::new();
        for point in &self.mount_points {
            let is_below = point.starts_with(source) && point != source;
            let is_nested = outermost.last().is_some_and(|outer| point.starts_with(outer));
            if is_below && !is_nested && files::present(point) {
                outermost.push(point.clone());
            }
        }
        outermost
    }
}
