//! Copy-on-write views of the host's files: an overlay where that works, otherwise a copy.

mod after;
mod baseline;
mod changes;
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
use files::disk::FileSystem;
use files::{OrCannot, Walk, path};
use model::plan::{Layer, Mount, MountKind, Plan};
use model::written::{WrittenFolder, WrittenFolders, WrittenKind};
use model::{ChangeKind, Workspace};

/// In a layer's own folder: the overlay's upper layer.
const WRITTEN: &str = "written";

/// A shared folder up to this size is copied where an overlay's writes would have to stay in
/// memory.
const SMALL_SHARE_ENTRIES: usize = 2000;
const SMALL_SHARE_BYTES: u64 = 64 << 20;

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
    features: Features,
    mount_points: Vec<PathBuf>,
    injected_files: BTreeSet<PathBuf>,
    cached: Option<PathBuf>,
    cache_for_copies: Option<Cache>,
    /// None until something has to be copied.
    copies: Option<KeptCopies>,
    all: Vec<WritableLayer>,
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

    /// Whether a copy keeps the writes to this shared folder safer than an overlay would. Where the
    /// scratch space cannot hold an upper layer, a kill loses what is still only in memory.
    fn is_better_copied(&self, source: &Path, layer: &Layer) -> bool {
        let holds_overlays = || {
            matches!(FileSystem::at(&self.scratch), FileSystem::Local | FileSystem::Memory)
                && !self.features.lacks_attributes(&self.scratch)
        };
        if !layer.is_shared || holds_overlays() {
            return false;
        }
        let entries = Walk::new(source).at_most(SMALL_SHARE_ENTRIES).list().unwrap_or_default();
        entries.len() < SMALL_SHARE_ENTRIES
            && entries.iter().map(|found| found.metadata.len()).sum::<u64>() <= SMALL_SHARE_BYTES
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

    /// Prepares `source`, and each mount inside it, and returns their steps.
    pub(super) fn add(&mut self, source: &Path, layer: &Layer) -> Result<Vec<(RawPath, Step)>> {
        let inner = self.mounts_inside(source);
        let is_watched = layer.reported_as.is_some();
        let mut use_overlay = source.is_dir()
            && !(is_watched && self.asked == Some(Workspace::Copy))
            && !self.is_better_copied(source, layer);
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

        let covered: BTreeSet<_> = inner.into_iter().filter(|point| !layer.hides(point)).collect();
        let writable = WritableLayer { covered: covered.clone(), ..self.new_layer(source, layer) };
        let step = if use_overlay {
            Step::Overlay(self.add_overlay(writable)?)
        } else {
            Step::bind(&self.add_copy(writable, None, &|_, _| Ok(false))?, true, false)
        };
        let mut steps = vec![(source.into(), step)];
        for point in covered {
            let below = point.strip_prefix(source).unwrap_or(&point);
            let reported_as = layer.reported_as.as_ref().map(|outer| outer.join(below));
            let kept_as = layer.kept_as.as_ref().map(|outer| outer.join(below));
            if point.is_dir() || point.is_file() {
                steps.extend(self.add(&point, &Layer { reported_as, kept_as, ..layer.clone() })?);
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
