//! Keeps the GPU kernels that a run compiled in its private home and `/tmp`, for the next `run`.
//!
//! Those are plain folders, so the kernels are moved into them before the run, and out again after it.
//! A run that is stopped loses them, since it may have left a lock file that the next one would wait for.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::model::plan::{MountKind, Plan};
use crate::sandbox::Prepared;
use crate::session::Session;
use crate::util::cache::{Cache, TREE};
use crate::util::files::{self, path, tree};

/// Each of these names a kernel by a hash of its source.
const IN_HOME: [&str; 4] =
    [".triton", ".cache/torch/kernels", ".nv/ComputeCache", ".cupy/kernel_cache"];
/// This one goes by mtimes.
const EXTENSIONS: &str = ".cache/torch_extensions";

/// By their paths in the sandbox. `has_edited` says that the run changed a source file.
pub fn folders(session: &Session, has_edited: bool) -> Vec<PathBuf> {
    let identity = &session.suite.identity;
    let home = path::resolve(&identity.home).real;
    let in_home = IN_HOME.into_iter().chain((!has_edited).then_some(EXTENSIONS));
    let inductor = Path::new("/tmp").join(format!("torchinductor_{}", identity.name));
    in_home.map(|name| home.join(name)).chain([inductor]).collect()
}

fn cache(session: &Session) -> Option<Cache> {
    session.cache("kernels", &session.gpu.facts.mode.to_string())
}

/// Each folder that lies in a private one: where it is during the run, and where it is in `kept`.
fn places(
    session: &Session,
    plan: &Plan,
    prepared: &Prepared,
    has_edited: bool,
    kept: &Path,
) -> Vec<(PathBuf, PathBuf)> {
    let is_private = |folder: &PathBuf| {
        plan.mounts
            .covering(folder)
            .is_some_and(|mount| matches!(mount.kind, MountKind::Private(_)))
            && plan.mounts.at_or_below(folder).next().is_none()
    };
    let both = |folder: PathBuf| {
        // A link that the suite made may lead anywhere on the host.
        let own = prepared.private_place(&folder).filter(|own| path::resolve(own).real == *own)?;
        Some((own, path::under(&kept.join(TREE), &folder)))
    };
    folders(session, has_edited).into_iter().filter(is_private).filter_map(both).collect()
}

fn move_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(path::parent(to))?;
    fs::rename(from, to)
}

pub fn lend(session: &Session, plan: &Plan, prepared: &Prepared) {
    let lent = session.invocation.folder.scratch().join("kernels");
    if cache(session).is_some_and(|cache| cache.take(&lent)) {
        for (own, kept) in places(session, plan, prepared, false, &lent) {
            if files::is_real_dir(&kept) {
                // Without them, the suite compiles its kernels again.
                let _ = move_folder(&kept, &own);
            }
        }
    }
}

pub fn keep(session: &Session, plan: &Plan, prepared: &Prepared, has_edited: bool) {
    let lent = session.invocation.folder.scratch().join("kernels");
    let places = places(session, plan, prepared, has_edited, &lent).into_iter();
    let moved =
        places.filter(|(own, kept)| files::is_real_dir(own) && move_folder(own, kept).is_ok());
    if moved.count() > 0
        && let (Some(cache), Ok(all)) = (cache(session), tree::all_below(&lent))
    {
        let _ = cache.put(&lent, all.iter().map(|(_, entry)| tree::room(entry)).sum());
    }
}
