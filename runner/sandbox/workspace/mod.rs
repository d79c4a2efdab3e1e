//! Copy-on-write views of the host's files: an overlay where that works, otherwise a copy.

mod baseline;
mod changes;
mod copy;
pub(super) mod overlay;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use super::channel::{Overlay, RawPath, Step};
use super::privileges;
use crate::model::plan::{Layer, Plan};
use crate::model::{ChangeKind, Workspace};
use crate::util::error::{Error, OrCannot, Result};
use crate::util::files::{self, FileStat, path};

/// In a layer's own folder: the overlay's upper layer, or the copy.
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
    made: usize,
    watched: Vec<Watched>,
    notices: Vec<String>,
}

/// A layer whose changes are reported.
struct Watched {
    /// The host's file or folder.
    source: PathBuf,
    layer: Layer,
    reported_as: PathBuf,
    /// Mount points inside it, which are layers of their own.
    covered: BTreeSet<PathBuf>,
    /// The overlay's upper folder, or the copy.
    written: PathBuf,
    /// For a copy, what each host path's twin was like at the start.
    copied: Option<HashMap<PathBuf, FileStat>>,
}

/// Real root keeps an overlay's bookkeeping in `trusted.*` attributes; others use `user.*`.
fn has_trusted_attributes(privileged: bool) -> bool {
    privileged && privileges::in_initial_namespace()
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
            injected_files: plan
                .injected_files
                .iter()
                .map(|injected| injected.path.clone())
                .collect(),
            made: 0,
            watched: Vec::new(),
            notices: Vec::new(),
        })
    }

    pub(super) fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Each folder that takes the suite's writes to the checkout, with its path in that, and
    /// whether it is a copy.
    pub fn written(&self) -> impl Iterator<Item = (&Path, &Path, bool)> {
        self.watched
            .iter()
            .map(|layer| (&*layer.written, &*layer.reported_as, layer.copied.is_some()))
    }

    /// `Copy` if any folder of the checkout had to be copied.
    pub fn workspace(&self) -> Workspace {
        let copied =
            self.watched.iter().any(|layer| layer.copied.is_some() && layer.source.is_dir());
        if copied { Workspace::Copy } else { Workspace::Overlay }
    }

    /// Prepares `source`, and each mount inside it, and returns their steps.
    pub(super) fn add(&mut self, source: &Path, layer: &Layer) -> Result<Vec<(RawPath, Step)>> {
        let folder = self.scratch.join(format!("layer-{}", self.made));
        self.made += 1;
        fs::create_dir(&folder).cannot_at("create", &folder)?;
        let inner = self.mounts_inside(source);
        let hidden =
            || layer.hidden.iter().filter(|hidden| hidden.starts_with(source)).map(RawPath::from);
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
        let written = folder.join(WRITTEN);
        let (step, copied) = if use_overlay && obstacle.is_none() {
            let overlay = Overlay {
                source: source.into(),
                folder: folder.into(),
                hidden: hidden().collect(),
                supplied: layer.supplied.as_ref().map(RawPath::from),
                is_watched,
            };
            (Step::Overlay(overlay), None)
        } else {
            let file_stats = copy::make(source, layer, &covered, &written, &|_, _| Ok(()))?;
            (
                Step::Bind { source: (&written).into(), writable: true, devices: false },
                Some(file_stats),
            )
        };
        let mut steps = vec![(source.into(), step)];
        if let Some(reported_as) = layer.reported_as.clone() {
            let (source, layer, covered) = (source.to_owned(), layer.clone(), covered.clone());
            self.watched.push(Watched { source, layer, reported_as, covered, written, copied });
        }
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
        adapt: copy::Adapt,
    ) -> Result<()> {
        let covered = BTreeSet::new();
        self.watched.push(Watched {
            source: source.to_owned(),
            layer: layer.clone(),
            reported_as: layer.reported_as.clone().unwrap_or_default(),
            copied: Some(copy::make(source, layer, &covered, &written, adapt)?),
            covered,
            written,
        });
        Ok(())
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

    /// Lists what has changed so far, and leaves the layers fit for another run. The sandbox must
    /// be gone.
    pub fn changes(&self) -> Result<Vec<Touched>> {
        self.list(false)
    }

    fn list(&self, reduce: bool) -> Result<Vec<Touched>> {
        let trusted = has_trusted_attributes(self.privileged);
        let mut touched = Vec::new();
        for layer in &self.watched {
            touched.extend(changes::list(layer, &self.injected_files, trusted, reduce)?);
        }
        touched.sort();
        touched.dedup_by(|a, b| a.path == b.path);
        Ok(touched)
    }

    /// Lists what the run changed, and moves the files that it wrote to the folder `kept`.
    /// The sandbox must be gone.
    pub fn collect(mut self, kept: &Path) -> Result<Vec<Touched>> {
        let touched = self.list(true)?;
        self.watched.sort_by(|a, b| a.reported_as.cmp(&b.reported_as));
        for layer in &self.watched {
            let destination = path::join(kept, &layer.reported_as);
            // Where the suite replaced a link to this layer, its replacement is what counts.
            let blocked = |folder: &Path| files::present(folder) && !files::is_real_dir(folder);
            if files::present(&layer.written) && !path::upward(&destination, kept).any(blocked) {
                move_into(&layer.written, &destination)
                    .cannot_at("keep the run's files in", &destination)?;
            }
        }
        Ok(touched)
    }
}

fn move_into(from: &Path, to: &Path) -> std::io::Result<()> {
    if !files::present(to) {
        fs::create_dir_all(path::parent(to))?;
        fs::rename(from, to)?;
    }
    Ok(())
}
