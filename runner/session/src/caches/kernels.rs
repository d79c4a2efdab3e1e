//! Keeps the GPU kernels that a run compiled in its private home and `/tmp`, for the next `run`.
//!
//! Those are plain folders, so the kernels are moved into them before the run, and out again after
//! it. A run that is stopped or killed loses them, since it may have left a lock file that the next
//! one would wait for.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::preflight::Inputs;
use files::cache::{Cache, CacheKind, TREE};
use files::{Walk, path, tree};
use model::plan::{MountKind, Plan};
use sandbox::{Prepared, Write};

/// Each of these names a kernel by a hash of its source.
const IN_HOME: [&str; 4] =
    [".triton", ".cache/torch/kernels", ".nv/ComputeCache", ".cupy/kernel_cache"];
/// This one goes by mtimes.
const EXTENSIONS: &str = ".cache/torch_extensions";

fn in_home(inputs: &Inputs, name: &str) -> PathBuf {
    path::resolve(&inputs.suite.identity.home).real.join(name)
}

/// By their paths in the sandbox.
pub fn folders(inputs: &Inputs, with_extensions: bool) -> Vec<PathBuf> {
    let mut folders = Vec::from(IN_HOME.map(|name| in_home(inputs, name)));
    if with_extensions {
        folders.push(in_home(inputs, EXTENSIONS));
    }
    let user = &inputs.suite.identity.name;
    folders.push(Path::new("/tmp").join(format!("torchinductor_{user}")));
    folders
}

/// The files of torch's extensions that the run leaves, in its private home or in a shared folder.
pub fn extension_files(inputs: &Inputs, prepared: &Prepared, writes: &[Write]) -> Vec<PathBuf> {
    let folder = in_home(inputs, EXTENSIONS);
    let own = private_place(prepared, &folder).and_then(|own| Walk::new(&own).list_files().ok());
    let private = own.into_iter().flatten().map(|file| file.path);
    let shared = writes.iter().filter(|it| it.entry.is_some() && it.host.starts_with(&folder));
    private.chain(shared.map(|write| write.host.clone())).collect()
}

/// None behind a link that the suite made, which may lead anywhere on the host.
fn private_place(prepared: &Prepared, folder: &Path) -> Option<PathBuf> {
    prepared.private_place(folder).filter(|own| path::resolve(own).real == *own)
}

fn cache(inputs: &Inputs) -> Option<Cache> {
    inputs.cache(CacheKind::KERNELS, &inputs.gpu.facts.mode.to_string())
}

/// Each folder that lies in a private one: where it is during the run, and where it is in `kept`.
fn places(
    plan: &Plan,
    prepared: &Prepared,
    folders: &[PathBuf],
    kept: &Path,
) -> Vec<(PathBuf, PathBuf)> {
    let both = |folder: &PathBuf| {
        let is_private = matches!(plan.mounts.covering(folder)?.kind, MountKind::Private(_));
        if !is_private || plan.mounts.at_or_below(folder).next().is_some() {
            return None;
        }
        Some((private_place(prepared, folder)?, path::under(&kept.join(TREE), folder)))
    };
    folders.iter().filter_map(both).collect()
}

fn move_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(path::parent(to))?;
    fs::rename(from, to)
}

pub fn restore(inputs: &Inputs, plan: &Plan, prepared: &Prepared) {
    let in_use = inputs.invocation.folder.scratch().join("kernels");
    if cache(inputs).is_some_and(|cache| cache.take(&in_use)) {
        for (own, kept) in places(plan, prepared, &folders(inputs, true), &in_use) {
            if files::is_real_dir(&kept) {
                // Without them, the suite compiles its kernels again.
                let _ = move_folder(&kept, &own);
            }
        }
    }
}

pub fn keep(inputs: &Inputs, plan: &Plan, prepared: &Prepared, folders: &[PathBuf]) {
    let in_use = inputs.invocation.folder.scratch().join("kernels");
    let places = places(plan, prepared, folders, &in_use).into_iter();
    let moved =
        places.filter(|(own, kept)| files::is_real_dir(own) && move_folder(own, kept).is_ok());
    if moved.count() > 0
        && let (Some(cache), Ok(size)) = (cache(inputs), tree::total_disk_size(&in_use))
    {
        let _ = cache.put(&in_use, size);
    }
}
