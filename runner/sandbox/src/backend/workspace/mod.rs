//! Copy-on-write views of the host's files: an overlay where that works, otherwise a copy.

mod after;
mod baseline;
mod changes;
mod choice;
mod copy;
mod kept;
pub(super) mod mirror;
pub(super) mod overlay;
mod writes;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use self::copy::{Adapt, Copied, Copier};
use self::kept::KeptCopies;
use self::overlay::Features;
pub use self::writes::Write;
use super::channel::{Overlay, RawPath, Step};
use common::{Error, Result};
use files::cache::Cache;
use files::{OrCannot, path};
use model::plan::{Layer, Mount, MountKind, Plan};
use model::written::{WrittenFolder, WrittenFolders, WrittenKind};
use model::{ChangeKind, Workspace};

/// In a layer's own folder: the overlay's upper layer.
const WRITTEN: &str = "written";

/// One change, by its path relative to the checkout.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Touched {
    pub path: PathBuf,
    pub kind: ChangeKind,
}

/// The layers of one sandbox.
#[derive(Default)]
pub struct Layers {
    scratch: PathBuf,
    asked: Option<Workspace>,
    is_overlay_refused: bool,
    features: Features,
    mount_points: Vec<PathBuf>,
    injected_files: BTreeSet<PathBuf>,
    cached: Option<PathBuf>,
    cache_for_copies: Option<Cache>,
    /// None until something has to be copied.
    copies: Option<KeptCopies>,
    all: Vec<WritableLayer>,
    /// The artifacts under training that lie in an overlay whose folders cannot be renamed.
    pub(super) to_copy_up: Vec<PathBuf>,
    pub(super) notices: Vec<String>,
}

/// A layer that takes the suite's writes.
#[derive(Default)]
pub(super) struct WritableLayer {
    /// The host's file or folder.
    source: PathBuf,
    planned: Layer,
    /// Mount points inside it, which are layers of their own.
    covered: BTreeSet<PathBuf>,
    /// The overlay's upper folder, or the copy.
    written: PathBuf,
    /// For a copy, what it was like at the start.
    copied: Option<Copied>,
    /// The host's paths at which [`Layers::examine`] found the copy still as it was at the start.
    untouched: HashSet<PathBuf>,
}

impl WritableLayer {
    fn is_copy(&self) -> bool {
        self.copied.is_some()
    }

    fn reported_as(&self) -> &Path {
        self.planned.reported_as.as_deref().unwrap_or(Path::new(""))
    }

    fn relative<'a>(&self, host: &'a Path) -> &'a Path {
        host.strip_prefix(&self.source).unwrap_or(host)
    }

    fn on_host(&self, written: &Path) -> PathBuf {
        path::join(&self.source, written.strip_prefix(&self.written).unwrap_or(written))
    }
}

/// The suite's `file` as its layer knows it, which is by the folder that the layer's files are from.
fn in_source(plan: &Plan, file: &Path) -> PathBuf {
    match plan.mounts.covering(file) {
        Some(Mount { target, kind: MountKind::Layer(Layer { from: Some(from), .. }) }) => {
            path::join(from, file.strip_prefix(target).unwrap_or(file))
        }
        _ => file.to_owned(),
    }
}

/// The layer for the `part` of the folder `source` that is mounted by itself.
fn inner_layer(outer: &Layer, source: &Path, part: &Path) -> Layer {
    let below = part.strip_prefix(source).unwrap_or(part);
    let reported_as = outer.reported_as.as_ref().map(|name| name.join(below));
    let kept_as = outer.kept_as.as_ref().map(|name| name.join(below));
    Layer { reported_as, kept_as, ..outer.clone() }
}

impl Layers {
    pub(super) fn new(
        plan: &Plan,
        scratch: &Path,
        asked: Option<Workspace>,
        privileged: bool,
    ) -> Result<Self> {
        Ok(Self {
            scratch: scratch.to_owned(),
            asked,
            features: Features::all(privileged),
            mount_points: files::mounts::points().cannot("read the mount table")?,
            injected_files: plan
                .injected_files
                .iter()
                .map(|it| in_source(plan, &it.path))
                .collect(),
            cached: plan.cached.clone(),
            cache_for_copies: plan.copies.clone().map(Cache),
            ..Self::default()
        })
    }

    /// The same, for after the kernel has refused an overlay. No part of the checkout is one.
    pub(super) fn without_overlays(mut self) -> Self {
        // Each run makes both attempts, and the copy of the first one lacks the environment.
        if self.holds_overlays()
            && let Some(Cache(folder)) = &mut self.cache_for_copies
        {
            folder.set_extension("whole");
        }
        Self { asked: Some(Workspace::Copy), is_overlay_refused: true, ..self }
    }

    /// The layers whose changes are reported.
    fn watched(&self) -> impl Iterator<Item = &WritableLayer> {
        self.all.iter().filter(|layer| layer.planned.reported_as.is_some())
    }

    /// The layers whose writes are kept: those of the checkout, and perhaps those outside it.
    pub(super) fn written(&self, with_outside: bool) -> WrittenFolders {
        let mut written = WrittenFolders::default();
        for layer in &self.all {
            let name = match (&layer.planned.reported_as, &layer.planned.kept_as) {
                (Some(name), _) => name,
                (None, Some(name)) if with_outside => name,
                (None, _) => continue,
            };
            let own = self.injected_files.iter().chain(&layer.covered);
            let own = own.filter_map(|host| host.strip_prefix(&layer.source).ok());
            written.own.extend(own.map(|below| layer.written.join(below)));
            for (host, stamps) in layer.copied.iter().flatten() {
                written.copied.insert(stamps.copy.key(&path::join(name, layer.relative(host)), ""));
            }
            let kind = if layer.is_copy() { WrittenKind::Copy } else { WrittenKind::OnlyWrites };
            let (folder, name) = (layer.written.clone(), name.clone());
            written.folders.push(WrittenFolder { folder, name, kind });
        }
        written
    }

    /// `Copy` if any folder of the checkout had to be copied.
    pub fn workspace(&self) -> Workspace {
        let copied = self.watched().any(|layer| layer.is_copy() && layer.source.is_dir());
        if copied { Workspace::Copy } else { Workspace::Overlay }
    }

    /// A layer that shows the cached files too. It is not in use until it has been added.
    pub(super) fn new_layer(&self, source: &Path, planned: &Layer) -> WritableLayer {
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
    pub(super) fn add(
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
    pub(super) fn add_copy(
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
