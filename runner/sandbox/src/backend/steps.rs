//! Turns the plan's mounts into steps, making the folders and files that they need.

use std::fs;
use std::path::{Path, PathBuf};

use super::AvailableIsolation;
use super::channel::{Launch, RawPath, Setup, Step};
use super::one_mount::OneMount;
use super::workspace::Layers;
use common::Result;
use files::{OrCannot, path};
use model::plan::{MountKind, Plan};
use model::{Engine, Workspace, plan};

/// A sandbox's folders, which outlast its processes.
pub struct Prepared {
    pub(super) setup: Setup,
    pub(super) launch: Launch,
    pub(super) engine: Engine,
    pub layers: Layers,
    /// Each private folder, such as the home, and the folder that holds its files.
    pub(super) private: Vec<(PathBuf, PathBuf)>,
    /// The suite's `TMPDIR`, where it has no `/tmp` of its own.
    pub(super) temporary: Option<files::cleanup::TemporaryFolder>,
}

impl Prepared {
    /// Where this process finds what the suite has at `inside`, in a private folder.
    pub fn private_place(&self, inside: &Path) -> Option<PathBuf> {
        let mut innermost_first = self.private.iter().rev();
        innermost_first.find_map(|(folder, own)| Some(own.join(inside.strip_prefix(folder).ok()?)))
    }
}

/// `is_overlay_refused` says that an earlier attempt has failed for an overlay of the checkout.
pub fn prepare(
    plan: &Plan,
    &AvailableIsolation { level, privileged, .. }: &AvailableIsolation,
    scratch: &Path,
    workspace: Option<Workspace>,
    is_overlay_refused: bool,
) -> Result<Prepared> {
    let root_folder = scratch.join("root");
    fs::create_dir_all(&root_folder).cannot_at("create", &root_folder)?;
    let mut layers = Layers::new(plan, scratch, workspace, privileged)?;
    if is_overlay_refused {
        layers = layers.without_overlays();
    }
    let mut one_mount = OneMount::new(scratch);
    let mut steps: Vec<(RawPath, Step)> = Vec::new();
    let mut private = Vec::new();
    for (number, mount) in plan.mounts.iter().enumerate() {
        let place = scratch.join(number.to_string());
        let step = match &mount.kind {
            MountKind::ReadOnly(source) => Step::bind(source, false, false),
            MountKind::Output(source) => Step::bind(source, true, false),
            // A device on a read-only mount can be written to, but not renamed or chmodded. Only
            // what holds its own content needs a writable mount.
            MountKind::Device(source) => {
                Step::bind(source, source.is_dir() || source.is_file(), true)
            }
            MountKind::Layer(layer) => {
                let source = layer.from.as_ref().unwrap_or(&mount.target);
                let added = layers.add(source, layer, one_mount.place_for(&plan.mounts, mount))?;
                if added.iter().all(|(point, _)| **point != **source) {
                    one_mount.join(&mount.target);
                }
                for (point, step) in added {
                    let below = point.strip_prefix(source).unwrap_or(&point);
                    steps.push((path::join(&mount.target, below).into(), step));
                }
                continue;
            }
            MountKind::Private(mode) => {
                let joined = one_mount.place_for(&plan.mounts, mount);
                let place = joined.clone().unwrap_or(place);
                fs::create_dir_all(&place)
                    .and_then(|()| files::set_mode(&place, *mode))
                    .cannot_at("create", &place)?;
                private.push((mount.target.clone(), place.clone()));
                if joined.is_some() {
                    one_mount.join(&mount.target);
                    continue;
                }
                Step::bind(&place, true, false)
            }
            // Writing it into the root saves a file on disk and a mount. An OCI spec cannot do that.
            MountKind::File(content)
                if plan.engine == Engine::Native && mount.target.starts_with(plan::OWN) =>
            {
                Step::File(content.clone())
            }
            MountKind::File(content) => {
                fs::write(&place, content).cannot_at("write", &place)?;
                Step::bind(&place, false, false)
            }
            MountKind::Memory => Step::Memory,
            MountKind::Mask => Step::Mask,
            MountKind::Symlink(text) => Step::Symlink(text.into()),
            MountKind::Proc => Step::Proc,
            MountKind::Terminals => Step::Terminals,
        };
        steps.push(((&mount.target).into(), step));
    }
    let root_on_disk = one_mount.finish(&mut steps).cannot_at("write in", scratch)?;
    // A layer adds a step for each mount point inside it, and those may lie deeper than later
    // mounts. `/proc` comes first of its depth, because an overlay names its folders through it.
    steps.sort_by_key(|(target, step)| (target.components().count(), !matches!(step, Step::Proc)));
    let injected =
        plan.injected_files.iter().map(|file| ((&file.path).into(), file.content.clone()));
    let ports = plan.openings.ports.iter().map(|port| port.get());
    let setup = Setup {
        level,
        privileged,
        network: plan.network,
        ports: ports.chain(plan.openings.proxy_port()).collect(),
        limits: plan.limits,
        root_folder: root_folder.into(),
        root_on_disk,
        steps,
        injected_files: injected.collect(),
        ..Setup::default()
    };
    let launch = Launch {
        command: plan.command.clone(),
        cwd: (&plan.cwd).into(),
        env: plan.env.clone().into_iter().collect(),
        ..Launch::default()
    };
    Ok(Prepared { setup, launch, engine: plan.engine, layers, private, temporary: None })
}
