//! Turns the plan's mounts into steps, making the folders and files that they need.

use std::fs;
use std::path::{Path, PathBuf};

use super::AvailableIsolation;
use super::channel::{Launch, RawPath, Setup, Step};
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

pub fn prepare(
    plan: &Plan,
    &AvailableIsolation { level, privileged, .. }: &AvailableIsolation,
    scratch: &Path,
    workspace: Option<Workspace>,
) -> Result<Prepared> {
    let root_folder = scratch.join("root");
    fs::create_dir_all(&root_folder).cannot_at("create", &root_folder)?;
    let mut layers = Layers::new(plan, scratch, workspace, privileged)?;
    let mut steps: Vec<(RawPath, Step)> = Vec::new();
    let mut private = Vec::new();
    for (number, mount) in plan.mounts.iter().enumerate() {
        let own = scratch.join(number.to_string());
        let bind = |source: &Path, writable, devices| Step::Bind {
            source: source.into(),
            writable,
            devices,
        };
        let step = match &mount.kind {
            MountKind::ReadOnly(source) => bind(source, false, false),
            MountKind::Output(source) => bind(source, true, false),
            // A device on a read-only mount can be written to, but not renamed or chmodded. Only
            // what holds its own content needs a writable mount.
            MountKind::Device(source) => bind(source, source.is_dir() || source.is_file(), true),
            MountKind::Layer(layer) => {
                let source = layer.from.as_ref().unwrap_or(&mount.target);
                let placed = |(place, step): (RawPath, Step)| {
                    (
                        path::join(&mount.target, place.strip_prefix(source).unwrap_or(&place))
                            .into(),
                        step,
                    )
                };
                steps.extend(layers.add(source, layer)?.into_iter().map(placed));
                continue;
            }
            MountKind::Private(mode) => {
                fs::create_dir(&own)
                    .and_then(|()| files::set_mode(&own, *mode))
                    .cannot_at("create", &own)?;
                private.push((mount.target.clone(), own.clone()));
                bind(&own, true, false)
            }
            // That saves a file on disk and a mount. A spec cannot hold it.
            MountKind::File(content)
                if plan.engine == Engine::Native && mount.target.starts_with(plan::OWN) =>
            {
                Step::File(content.clone())
            }
            MountKind::File(content) => {
                fs::write(&own, content).cannot_at("write", &own)?;
                bind(&own, false, false)
            }
            MountKind::Memory => Step::Memory,
            MountKind::Mask => Step::Mask,
            MountKind::Symlink(text) => Step::Symlink(text.into()),
            MountKind::Proc => Step::Proc,
            MountKind::Terminals => Step::Terminals,
        };
        steps.push(((&mount.target).into(), step));
    }
    // A layer adds a step for each mount point inside it, and those may lie deeper than later
    // mounts.
    steps.sort_by_key(|(target, _)| target.components().count());
    let injected_files = plan
        .injected_files
        .iter()
        .map(|injected| ((&injected.path).into(), injected.content.clone()))
        .collect();
    let (network, root_folder) = (plan.network, root_folder.into());
    let setup = Setup {
        level,
        privileged,
        network,
        ports: plan
            .openings
            .ports
            .iter()
            .map(|port| port.get())
            .chain(plan.openings.proxy_port())
            .collect(),
        limits: plan.limits,
        youki: None,
        root_folder,
        steps,
        injected_files,
        writable: Vec::new(),
    };
    let launch = Launch {
        command: plan.command.clone(),
        cwd: (&plan.cwd).into(),
        env: plan.env.clone().into_iter().collect(),
        interactive: false,
    };
    Ok(Prepared { setup, launch, engine: plan.engine, layers, private, temporary: None })
}
