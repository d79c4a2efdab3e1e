//! The mounts of a plan. An artifact's links may make thousands, so they are found by their paths.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub target: PathBuf,
    pub kind: MountKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MountKind {
    /// The host's file or folder at this source.
    ReadOnly(PathBuf),
    /// A folder that sealrun made for this run and reads afterwards.
    Output(PathBuf),
    /// The host's own device, socket or shared memory. What the suite writes there reaches the host.
    Device(PathBuf),
    /// The host's file or folder at the same path, copy-on-write.
    Layer(Layer),
    /// An empty writable folder on disk, with this mode.
    Private(u32),
    /// An empty writable folder in memory.
    Memory,
    /// Covers a file or folder that another mount shows.
    Mask,
    File(String),
    Symlink(PathBuf),
    Proc,
    Terminals,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layer {
    /// Where the files are, if not at the same path on the host.
    pub from: Option<PathBuf>,
    /// Absolute paths that are absent in the sandbox.
    pub hidden: BTreeSet<PathBuf>,
    /// Trees that mirror the host's root, and whose entries replace the host's. The first is on top.
    pub supplied: Vec<PathBuf>,
    /// The path in the checkout under which changes are reported.
    pub reported_as: Option<PathBuf>,
    /// For a layer outside the checkout, the absolute path under which its writes are kept.
    pub kept_as: Option<PathBuf>,
    /// Whether such a layer shows a path of `host.share`.
    pub is_shared: bool,
    pub parts: Parts,
}

/// The folders of a checkout that decide how much of it is copied. Some may not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parts {
    /// Installed dependencies, which a mount shows wherever one can.
    pub environments: BTreeSet<PathBuf>,
    /// What the suite has no reason to move or remove, so that a mount may show it if it is large.
    pub stationary: BTreeSet<PathBuf>,
    /// Folders of data or of build products. A mount may show a large one where the alternative is an
    /// overlay of the whole checkout.
    pub data: BTreeSet<PathBuf>,
    /// The artifacts that the suite is meant to replace, whatever their size.
    pub retrained: BTreeSet<PathBuf>,
}

impl Layer {
    pub fn hides(&self, path: &Path) -> bool {
        path.ancestors().any(|part| self.hidden.contains(part))
    }
}

impl Mount {
    pub fn new(target: impl Into<PathBuf>, kind: MountKind) -> Self {
        Self { target: target.into(), kind }
    }

    pub fn is_layer(&self) -> bool {
        matches!(self.kind, MountKind::Layer(_))
    }

    /// Whether its changes are reported, as those of the checkout and of what artifacts' links lead to.
    pub fn is_watched(&self) -> bool {
        matches!(&self.kind, MountKind::Layer(layer) if layer.reported_as.is_some())
    }
}

/// Of several mounts on one path, the last one is on top.
#[derive(Clone, Debug, Default)]
pub struct Mounts(BTreeMap<PathBuf, Vec<Mount>>);

impl Mounts {
    /// In mounting order: a folder comes before what is inside it.
    pub fn iter(&self) -> impl Iterator<Item = &Mount> {
        self.0.values().flatten()
    }

    pub fn push(&mut self, mount: Mount) {
        self.0.entry(mount.target.clone()).or_default().push(mount);
    }

    /// Puts `mount` in place of those on its path.
    pub fn replace(&mut self, mount: Mount) {
        self.0.insert(mount.target.clone(), vec![mount]);
    }

    /// The layer that is on top at `target`, if one is.
    pub fn layer_at(&mut self, target: &Path) -> Option<&mut Layer> {
        match &mut self.0.get_mut(target)?.last_mut()?.kind {
            MountKind::Layer(layer) => Some(layer),
            _ => None,
        }
    }

    /// Each layer, with its path.
    pub fn layers(&mut self) -> impl Iterator<Item = (&Path, &mut Layer)> {
        self.0.values_mut().flatten().filter_map(|Mount { target, kind }| match kind {
            MountKind::Layer(layer) => Some((target.as_path(), layer)),
            _ => None,
        })
    }

    /// Those of them whose changes are not reported.
    pub fn outside_layers(&mut self) -> impl Iterator<Item = (&Path, &mut Layer)> {
        self.layers().filter(|(_, layer)| layer.reported_as.is_none())
    }

    /// The mounts on `path` and on the folders around it, from the innermost out.
    pub fn around(&self, path: &Path) -> impl Iterator<Item = &Mount> {
        path.ancestors().filter_map(|part| self.0.get(part)).flat_map(|stack| stack.iter().rev())
    }

    pub fn at_or_below(&self, path: &Path) -> impl Iterator<Item = &Mount> {
        let from = self.0.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        from.take_while(move |(target, _)| target.starts_with(path)).flat_map(|(_, stack)| stack)
    }

    /// The mount that decides what is at `path`.
    pub fn covering(&self, path: &Path) -> Option<&Mount> {
        self.around(path).next()
    }

    pub fn is_layered(&self, path: &Path) -> bool {
        self.covering(path).is_some_and(Mount::is_layer)
    }

    /// The innermost layer around `path` whose changes are reported.
    pub fn watched_around(&self, path: &Path) -> Option<&Path> {
        self.around(path).find(|mount| mount.is_watched()).map(|mount| &*mount.target)
    }

    /// Whether the suite finds the host's own content at the real path `path`.
    pub fn show(&self, path: &Path) -> bool {
        self.covering(path).is_some_and(|mount| match &mount.kind {
            MountKind::ReadOnly(source) | MountKind::Device(source) => *source == mount.target,
            MountKind::Layer(layer) => layer.from.is_none() && !layer.hides(path),
            MountKind::Proc => true,
            _ => false,
        })
    }
}

impl Extend<Mount> for Mounts {
    fn extend<T: IntoIterator<Item = Mount>>(&mut self, mounts: T) {
        for mount in mounts {
            self.push(mount);
        }
    }
}
