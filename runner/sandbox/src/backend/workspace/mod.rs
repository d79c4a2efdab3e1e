//! Copy-on-write views of the host's files: an overlay where that works, otherwise a copy.

mod adding;
mod after;
mod attributes;
mod baseline;
mod changes;
mod choice;
mod copy;
mod kept;
pub(super) mod mirror;
pub(super) mod overlay;
mod writes;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use self::copy::Copied;
use self::kept::KeptCopies;
use self::overlay::Features;
use crate::Touched;
use common::Result;
use files::cache::Cache;
use files::{OrCannot, path};
use model::Workspace;
use model::plan::{InjectedFile, Layer, Mount, MountKind, Plan};
use model::written::{WrittenFolder, WrittenFolders, WrittenKind};

/// In a layer's own folder: the overlay's upper layer.
const WRITTEN: &str = "written";

/// The layers of one sandbox.
#[derive(Default)]
pub struct Layers {
    scratch: PathBuf,
    asked: Option<Workspace>,
    is_overlay_refused: bool,
    features: Features,
    mount_points: Vec<PathBuf>,
    /// sealrun's own files in the layers, by the host's path.
    injected_files: BTreeMap<PathBuf, InjectedFile>,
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
                .map(|it| (in_source(plan, &it.path), it.clone()))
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
            let own = self.injected_files.keys().chain(&layer.covered);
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
}
