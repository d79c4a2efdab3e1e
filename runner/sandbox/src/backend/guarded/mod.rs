//! Lays the plan out in a folder, for the level `guarded`, where nothing can be mounted.
//!
//! The checkout is copied whole, caches are copied in part, and the rest of the private home is
//! links to the host.

mod relocate;
mod shallow;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::channel::{RawPath, Setup};
use super::steps::Prepared;
use super::workspace::Layers;
use common::{Error, Result};
use files::{OrCannot, cleanup, path, tree};
use model::plan::{Mount, MountKind, Plan, RootFolder};
use model::{Level, Workspace, plan};

/// Suites write to these by name, whatever `TMPDIR` says.
const SHARED: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

pub fn prepare(
    plan: &Plan,
    root_folder: &RootFolder,
    workspace: Option<Workspace>,
) -> Result<Prepared> {
    if workspace == Some(Workspace::Overlay) {
        return Err(Error::host("cannot use an overlay: this host allows no mounts")
            .cure("use `--workspace copy`"));
    }
    let root = &root_folder.root;
    let mut layers = Layers::new(plan, path::parent(root), Some(Workspace::Copy), false)?;
    let notice = "the run used a copy of the checkout, at another path: this host allows no mounts";
    layers.notices.push(notice.into());
    let (watched, others): (Vec<_>, Vec<_>) =
        plan.mounts.iter().partition(|mount| mount.is_watched());
    for Mount { target, kind } in watched {
        let MountKind::Layer(layer) = kind else { continue };
        let place = plan.copy_of(target);
        let adapt = |host: &Path, copy: &Path| relocate::adapt(plan, host, copy);
        layers.add_copy(layers.new_layer(target, layer), Some(place), &adapt)?;
    }
    for mount in others {
        lay_out(plan, root, mount).cannot_at("copy", &mount.target)?;
    }
    for injected in &plan.injected_files {
        let file = plan.copy_of(&injected.path);
        if is_private(root, &file) {
            // An injected file is only a backup for something that a mount provides too.
            let _ = fs::create_dir_all(path::parent(&file))
                .and_then(|()| tree::remove(&file))
                .and_then(|()| fs::write(&file, &injected.content));
        }
    }

    // `TMPDIR` must be short, because the path of a socket may have only 107 bytes.
    let temporary = cleanup::suite_folder_in(Path::new("/tmp"))
        .or_else(|_| cleanup::suite_folder_in(root))
        .cannot_at("make a temporary folder in", root)?;
    let writable = writable(plan, root_folder, temporary.path());
    let setup = Setup {
        level: Level::Guarded,
        network: true,
        limits: plan.limits,
        root_folder: root.into(),
        writable: writable.into_iter().map(RawPath::from).collect(),
        ..Setup::default()
    };
    let launch = relocate::launch(plan, temporary.path());
    let private = vec![(plan.home.clone(), plan.copy_of(&plan.home))];
    Ok(Prepared { setup, launch, engine: plan.engine, layers, private, temporary: Some(temporary) })
}

/// Whether making `place` would stay in the root folder, and not go through a link to the host.
fn is_private(root: &Path, place: &Path) -> bool {
    !path::upward(path::parent(place), root).any(Path::is_symlink)
}

fn lay_out(plan: &Plan, root: &Path, mount: &Mount) -> io::Result<()> {
    let Mount { target, kind } = mount;
    let place = plan.copy_of(target);
    let is_own = target.starts_with(plan::OWN);
    // A relative path from the checkout's copy, as in git's `alternates`, may go through such a link.
    let leads_to_layer = matches!(kind, MountKind::Symlink(_))
        && plan.mounts.at_or_below(&path::resolve(target).real).any(Mount::is_layer);
    // Elsewhere the suite uses the host's own path.
    let is_reached = is_own || target.starts_with(&plan.home) || mount.is_layer() || leads_to_layer;
    let is_copied = plan.mounts.watched_around(target).is_some();
    if !is_reached || is_copied || !is_private(root, &place) {
        return Ok(());
    }
    fs::create_dir_all(path::parent(&place))?;
    match kind {
        MountKind::Layer(layer) => shallow::copy(plan, target, layer),
        MountKind::Private(_) => fs::create_dir_all(&place),
        _ if files::present(&place) => Ok(()),
        MountKind::ReadOnly(source) | MountKind::Output(source) | MountKind::Device(source) => {
            symlink(source, &place)
        }
        MountKind::File(content) => fs::write(&place, content),
        MountKind::Symlink(text) if is_own => symlink(text, &place),
        MountKind::Symlink(_) => {
            let real = path::resolve(target).real;
            let is_layered = plan.mounts.is_layered(&real);
            symlink(if is_layered { plan.copy_of(&real) } else { real }, &place)
        }
        _ => Ok(()),
    }
}

/// What the suite may write to, as it could in namespaces.
fn writable(plan: &Plan, root_folder: &RootFolder, temporary: &Path) -> Vec<PathBuf> {
    // `cuInit` names its threads in /proc.
    let mut paths = Vec::from(["/proc", "/dev/ptmx", "/dev/pts"].map(PathBuf::from));
    paths.extend([root_folder.root.clone(), temporary.to_owned()]);
    paths.extend(plan.mounts.iter().filter_map(|mount| match &mount.kind {
        MountKind::Output(source) | MountKind::Device(source) => Some(source.clone()),
        _ => None,
    }));
    // A rule covers all below its folder, and none can take that back.
    let layers = plan.mounts.iter().filter(|mount| mount.is_layer());
    let protected: Vec<_> =
        layers.map(|mount| &mount.target).chain(&root_folder.protected).collect();
    let shared = SHARED.iter().map(|folder| path::resolve(Path::new(folder)).real);
    paths.extend(shared.filter(|folder| !protected.iter().any(|path| path.starts_with(folder))));
    paths
}
