//! Copy-on-write views of the host's files: an overlay where that works, otherwise a copy.

mod after;
mod baseline;
mod changes;
mod copy;
mod kept;
pub(super) mod overlay;
mod writes;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use self::copy::{Adapt, Copied, Copier};
use self::kept::KeptCopies;
pub use self::writes::Write;
use super::channel::{Overlay, RawPath, Step};
use super::privileges;
use crate::model::plan::{Layer, Plan};
use crate::model::{ChangeKind, Workspace};
use crate::util::cache::Cache;
use crate::util::error::{Error, OrCannot, Result};
use crate::util::files::{self, path};

/// In a layer's own folder: the overlay's upper layer.
const WRITTEN: &str = "written";

/// One change, by its path relative to the checkout.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Touched {
    pub path: PathBuf,
    pub kind: ChangeKind,
}

/// The layers of one sandbox.
pub struct Layers {
    scratch: PathBuf,
    asked: Option<Workspace>,
    privileged: bool,
    mount_points: Vec<PathBuf>,
    injected_files: BTreeSet<PathBuf>,
    cached: Option<PathBuf>,
    cache_for_copies: Option<Cache>,
    /// None until something has to be copied.
    copies: Option<KeptCopies>,
    made: Vec<Made>,
    notices: Vec<String>,
}

/// A layer that takes the suite's writes.
struct Made {
    /// The host's file or folder.
    source: PathBuf,
    layer: Layer,
    /// Mount points inside it, which are layers of their own.
    covered: BTreeSet<PathBuf>,
    /// The overlay's upper folder, or the copy.
    written: PathBuf,
    /// For a copy, what it was like at the start.
    copied: Option<Copied>,
    /// What [`Layers::examine`] found still to be so, by its paths on the host.
    untouched: HashSet<PathBuf>,
}

impl Made {
    fn reported_as(&self) -> &Path {
        self.layer.reported_as.as_deref().unwrap_or(Path::new(""))
    }
}

/// Real root keeps an overlay's bookkeeping in `trusted.*` attributes; others use `user.*`.
fn has_trusted_attributes(privileged: bool) -> bool {
    privileged && privileges::in_initial_namespace()
}

fn attribute_namespace(privileged: bool) -> &'static str {
    if has_trusted_attributes(privileged) { "trusted" } else { "user" }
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
            privileged,
            mount_points: files::mounts::points().cannot("read the mount table")?,
            injected_files: plan.injected_files.iter().map(|file| file.path.clone()).collect(),
            cached: plan.cached.clone(),
            cache_for_copies: plan.copies.clone(),
            copies: None,
            made: Vec::new(),
            notices: Vec::new(),
        })
    }

    pub(super) fn notices(&self) -> &[String] {
        &self.notices
    }

    /// The layers whose changes are reported.
    fn watched(&self) -> impl Iterator<Item = &Made> {
        self.made.iter().filter(|made| made.layer.reported_as.is_some())
    }

    /// Each folder that takes the suite's writes to the checkout, with its path in that, and
    /// whether it is a copy.
    pub fn written(&self) -> impl Iterator<Item = (&Path, &Path, bool)> {
        self.watched().map(|made| (&*made.written, made.reported_as(), made.copied.is_some()))
    }

    /// `Copy` if any folder of the checkout had to be copied.
    pub fn workspace(&self) -> Workspace {
        let copied = self.watched().any(|made| made.copied.is_some() && made.source.is_dir());
        if copied { Workspace::Copy } else { Workspace::Overlay }
    }

    fn with_cached(&self, source: &Path, layer: &Layer) -> Layer {
        let has_any = |tree: &PathBuf| layer.from.is_none() && path::under(tree, source).is_dir();
        let mut layer = layer.clone();
        layer.supplied.extend(self.cached.clone().filter(has_any));
        layer
    }

    /// Prepares `source`, and each mount inside it, and returns their steps.
    pub(super) fn add(&mut self, source: &Path, layer: &Layer) -> Result<Vec<(RawPath, Step)>> {
        let inner = self.mounts_inside(source);
        let hidden = || path::at_or_below(&layer.hidden, source).map(RawPath::from);
        let is_watched = layer.reported_as.is_some();
        let use_overlay = source.is_dir() && !(is_watched && self.asked == Some(Workspace::Copy));
        let obstacle = if use_overlay {
            overlay::obstacle(source, &inner, self.privileged, is_watched)
        } else {
            None
        };
        match &obstacle {
            Some(cause) if !is_watched => {
                self.notices.push(format!("{} was read-only: {cause}", source.display()));
                let bind = Step::Bind { source: source.into(), writable: false, devices: false };
                return Ok([(source.into(), bind)]
                    .into_iter()
                    .chain(hidden().map(|path| (path, Step::Mask)))
                    .collect());
            }
            Some(cause) if self.asked.is_some() => {
                return Err(Error::host(format!("cannot use an overlay: {cause}"))
                    .cure("use `--workspace copy`"));
            }
            Some(cause) => {
                self.notices.push(format!("the run used a copy of {}: {cause}", source.display()))
            }
            None => {}
        }

        let covered: BTreeSet<_> = inner.into_iter().filter(|point| !layer.hides(point)).collect();
        let step = if use_overlay && obstacle.is_none() {
            let folder = self.scratch.join(format!("layer-{}", self.made.len()));
            fs::create_dir(&folder).cannot_at("create", &folder)?;
            let layer = self.with_cached(source, layer);
            let supplied = layer.supplied.iter().map(RawPath::from).collect();
            self.made.push(Made {
                source: source.to_owned(),
                layer,
                covered: covered.clone(),
                written: folder.join(WRITTEN),
                copied: None,
                untouched: HashSet::new(),
            });
            let (source, folder) = (source.into(), folder.into());
            Step::Overlay(Overlay {
                source,
                folder,
                hidden: hidden().collect(),
                supplied,
                is_watched,
            })
        } else {
            let copy = self.copy(source, layer, covered.clone(), None, &|_, _| Ok(false))?;
            Step::Bind { source: copy.into(), writable: true, devices: false }
        };
        let mut steps = vec![(source.into(), step)];
        for point in covered {
            let below = point.strip_prefix(source).unwrap_or(&point);
            let reported_as = layer.reported_as.as_ref().map(|outer| outer.join(below));
            if point.is_dir() || point.is_file() {
                steps.extend(self.add(&point, &Layer { reported_as, ..layer.clone() })?);
            } else {
                steps.push((point.into(), Step::Mask));
            }
        }
        Ok(steps)
    }

    /// Copies the watched layer `source`, and all that is mounted inside it, to `written`.
    pub(super) fn add_copy(
        &mut self,
        source: &Path,
        layer: &Layer,
        written: PathBuf,
        adapt: Adapt,
    ) -> Result<()> {
        self.copy(source, layer, BTreeSet::new(), Some(written), adapt).map(drop)
    }

    /// Returns where the copy is, which is at `place` if it must be.
    fn copy(
        &mut self,
        source: &Path,
        layer: &Layer,
        covered: BTreeSet<PathBuf>,
        place: Option<PathBuf>,
        adapt: Adapt,
    ) -> Result<PathBuf> {
        let layer = self.with_cached(source, layer);
        let copies = match &mut self.copies {
            Some(copies) => copies,
            None => self.copies.insert(
                KeptCopies::take(self.cache_for_copies.as_ref(), self.scratch.join("copies"))
                    .cannot_at("write in", &self.scratch)?,
            ),
        };
        let usual = copies.place_of(source);
        // Without the earlier copy, a new one is made.
        let written = place.inspect(|place| drop(fs::rename(&usual, place))).unwrap_or(usual);
        let copier = Copier { layer: &layer, covered: &covered, adapt, earlier: &copies.earlier };
        let (copied, room) = copier.copy(source, &written)?;
        copies.count(source, room);
        self.made.push(Made {
            source: source.to_owned(),
            layer,
            covered,
            written: written.clone(),
            copied: Some(copied),
            untouched: HashSet::new(),
        });
        Ok(written)
    }

    pub(super) fn note(&mut self, notice: String) {
        self.notices.push(notice);
    }

    /// The outermost mount points below `source`.
    fn mounts_inside(&self, source: &Path) -> Vec<PathBuf> {
        let mut outermost: Vec<PathBuf> = Vec::new();
        for point in
            self.mount_points.iter().filter(|point| point.starts_with(source) && *point != source)
        {
            if !outermost.last().is_some_and(|outer| point.starts_with(outer))
                && files::present(point)
            {
                outermost.push(point.clone());
            }
        }
        outermost
    }
}
