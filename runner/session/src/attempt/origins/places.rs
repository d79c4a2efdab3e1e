//! What follows from where in the sandbox a file lies.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::preflight::Inputs;
use files::FileStamp;
use model::Origin;
use model::plan::{MountKind, Plan};
use project::TOOLS;
use tools::packages::UsedFile;

/// The origin that follows from why the sandbox shows `file`. `strays` lie among dependencies, and
/// belong to no package.
pub fn origin(
    inputs: &Inputs,
    plan: &Plan,
    file: &Path,
    strays: &BTreeSet<PathBuf>,
) -> Option<Origin> {
    let Inputs { invocation, artifacts, tree, .. } = inputs;
    if artifacts.locations().iter().any(|artifact| file.starts_with(artifact)) {
        return Some(Origin::Golden);
    }
    let Ok(name) = file.strip_prefix(invocation.root()) else {
        let is_own = invocation.context.locations.all().iter().any(|own| file.starts_with(own));
        return if is_own || is_shown(plan, file) { Some(Origin::System) } else { None };
    };
    if name.iter().any(|part| part == ".git") {
        return Some(Origin::System);
    }
    let holds_packages =
        |folder: &Path| tree.dependencies.contains(folder) && TOOLS.holds_dependencies(folder);
    let is_stray = file.ancestors().any(|part| strays.contains(part));
    if !is_stray && file.ancestors().any(holds_packages) { Some(Origin::Package) } else { None }
}

/// Outside the checkout and `host.share`, a plan shows only the system, toolchains, the GPU's
/// libraries, git's folders and sealrun's own files.
fn is_shown(plan: &Plan, file: &Path) -> bool {
    use MountKind::{
        Device, File, Layer, Mask, Memory, Output, Private, Proc, ReadOnly, Symlink, Terminals,
    };
    match plan.mounts.covering(file).map(|mount| &mount.kind) {
        Some(ReadOnly(_) | Device(_) | File(_) | Layer(_) | Output(_) | Proc) => true,
        // Where nothing can be mounted, the suite finds a file at the source of its mount.
        Some(Private(_) | Memory | Mask | Symlink(_) | Terminals) | None => {
            let holds_it =
                |kind: &MountKind| matches!(kind, ReadOnly(source) if file.starts_with(source));
            plan.mounts.iter().any(|mount| holds_it(&mount.kind))
        }
    }
}

/// Whether `file` lies in a folder that the suite got empty.
pub fn is_private(plan: &Plan, file: &UsedFile) -> bool {
    let kind = plan.mounts.covering(&file.host).map(|mount| &mount.kind);
    // Where nothing can be hidden, the host's own home and `/tmp` can be reached too.
    (plan.abilities.can_hide || file.is_copy)
        && matches!(kind, Some(MountKind::Private(_) | MountKind::Memory | MountKind::Output(_)))
}

/// Whether the run itself wrote what it used.
pub fn was_written(inputs: &Inputs, plan: &Plan, file: &UsedFile) -> bool {
    if is_private(plan, file) {
        return true;
    }
    if !plan.abilities.can_hide && !file.is_copy {
        let started = inputs.invocation.folder.started_on_disk();
        return file.metadata.as_ref().is_none_or(|now| FileStamp::of(now).changed() >= started);
    }
    match plan.mounts.covering(&file.host).map(|mount| &mount.kind) {
        Some(MountKind::Layer(layer)) if layer.from.is_none() => {
            !plan.mounts.show(&file.host) || !file.is_as_on_host() && !was_replaced_after_use(file)
        }
        _ => file.metadata.is_none(),
    }
}

/// A test may load a library of the host's, and only then remove it or build another.
fn was_replaced_after_use(file: &UsedFile) -> bool {
    let is_mapped_content = |place: &Path| files::sha256(place).ok() == file.sha256;
    file.sha256.is_some() && is_mapped_content(&file.host) && !is_mapped_content(&file.place)
}
