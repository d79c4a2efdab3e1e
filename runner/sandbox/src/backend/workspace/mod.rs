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
pub use self::writes::Write;
use super::channel::{Overlay, RawPath, Step};
use super::privileges;
use common::{Error, Result};
use files::cache::Cache;
use files::disk::FileSystem;
use files::{OrCannot, Walk, path};
use model::plan::{Layer, Plan};
use model::written::{WrittenFolder, WrittenFolders, WrittenKind};
use model::{ChangeKind, Workspace};

/// In a layer's own folder: the overlay's upper layer.
pub const WRITTEN: &str = "written";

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
            cache_for_copies: plan.copies.clone().map(files::cache::Cache),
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

    /// The layers whose writes are kept: those of the checkout, and perhaps those outside it.
    pub(super) fn written(&self, with_outside: bool) -> WrittenFolders {
        let mut written = WrittenFolders::default();
        for made in &self.made {
            let name = match (&made.layer.reported_as, &made.layer.kept_as) {
                (Some(name), _) => name,
                (None, Some(name)) if with_outside => name,
                (None, _) => continue,
            };
            let own = self.injected_files.iter().chain(&made.covered);
            let own = own.filter_map(|host| host.strip_prefix(&made.source).ok());
            written.own.extend(own.map(|below| made.written.join(below)));
            for (host, stats) in made.copied.iter().flatten() {
                let below = host.strip_prefix(&made.source).unwrap_or(host);
                written.copied.insert(stats.copy.key(&path::join(name, below), ""));
            }
            let kind =
                if made.copied.is_some() { WrittenKind::Copy } else { WrittenKind::OnlyWrites };
            let (folder, name) = (made.written.clone(), name.clone());
            written.folders.push(WrittenFolder { folder, name, kind });
        }
        written
    }

    /// Whether a copy keeps the writes to this shared folder safer than an overlay would. Where the
    /// scratch space cannot hold an upper layer, a kill loses what is still only in memory.
    fn is_better_copied(&self, source: &Path, layer: &Layer) -> bool {
        if !layer.is_shared {
            return false;
        }
        let holds_overlays =
            matches!(FileSystem::at(&self.scratch), FileSystem::Local | FileSystem::Memory)
                && !overlay::lacks_attributes(&self.scratch, self.privileged);
        if holds_overlays {
            return false;
        }
        let entries = Walk::new(source).at_most(SMALL_SHARE_ENTRIES).list().unwrap_or_default();
        entries.len() < SMALL_SHARE_ENTRIES
            && entries.iter().map(|found| found.metadata.len()).sum::<u64>() <= SMALL_SHARE_BYTES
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
        let use_overlay = source.is_dir()
            && !(is_watched && self.asked == Some(Workspace::Copy))
            && !self.is_better_copied(source, layer);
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
            let (keeps_writes, is_shared) = (layer.kept_as.is_some(), layer.is_shared);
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
                keeps_writes,
                is_shared,
            })
        } else {
            let copy = self.copy(source, layer, covered.clone(), None, &|_, _| Ok(false))?;
            Step::Bind { source: copy.into(), writable: true, devices: false }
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
        let (earlier, new_folder) = (&copies.earlier, &copies.new_folder);
        let copier = Copier { layer: &layer, covered: &covered, adapt, earlier, new_folder };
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
