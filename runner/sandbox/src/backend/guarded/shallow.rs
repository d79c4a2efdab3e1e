//! A cheap stand-in for copy-on-write, for caches too large to copy.
//!
//! Folders and small files are copied, and large files are linked. A tool can then take its locks,
//! add entries and delete them, and none of that reaches the host. [`files::Walk`] cannot serve,
//! because whether a folder is entered depends on what has been laid out so far.

use std::collections::VecDeque;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::relocate::is_python_environment;
use files::{Found, Walk, copy, path, tree};
use model::plan::{Layer, Plan};

const SMALL: u64 = 64 << 10;
/// How many entries are laid out under each of the layer's own folders. Folders beyond are linked.
const ENTRIES: usize = 2000;

pub fn copy(plan: &Plan, source: &Path, layer: &Layer) -> io::Result<()> {
    // A Python environment is used by its own path, which its scripts hold.
    let place = plan.copy_of(source);
    if layer.from.is_none() && is_python_environment(source) && !files::present(&place) {
        return symlink(source, place);
    }
    for own in layer.supplied.iter().map(|tree| path::under(tree, source)) {
        lay_out_own(plan, &own, &place)?;
    }
    if let Some(own) = &layer.from {
        return lay_out_own(plan, own, &place);
    }
    let lay_out = |host: &Path, may_descend| lay_out(plan, source, layer, host, may_descend);
    for top in lay_out(source, true)? {
        let mut pending = VecDeque::from([top]);
        let mut done = 0;
        while let Some(next) = pending.pop_front() {
            done += 1;
            pending.extend(lay_out(&next, done + pending.len() < ENTRIES)?);
        }
    }
    Ok(())
}

/// Lays out the files that sealrun itself keeps at `own`, wherever `top` has nothing yet.
fn lay_out_own(plan: &Plan, own: &Path, top: &Path) -> io::Result<()> {
    let root = plan.copy_of(Path::new("/"));
    for Found { path: from, metadata, .. } in Walk::new(own).list()? {
        let place = path::join(top, from.strip_prefix(own).unwrap_or(&from));
        if files::present(&place) || !super::is_private(&root, &place) {
            continue;
        } else if metadata.is_dir() {
            fs::create_dir(place)?;
        } else if metadata.is_file() && metadata.len() > SMALL {
            symlink(from, place)?;
        } else {
            copy::entry(&from, &metadata, &place)?;
        }
    }
    Ok(())
}

/// Lays out the entry `host` of the layer, and returns what is in it if that is still to do.
fn lay_out(
    plan: &Plan,
    source: &Path,
    layer: &Layer,
    host: &Path,
    may_descend: bool,
) -> io::Result<Vec<PathBuf>> {
    let place = plan.copy_of(host);
    if layer.hides(host) || plan.mounts.watched_around(host) == Some(host) {
        return Ok(Vec::new());
    }
    let Ok(metadata) = fs::symlink_metadata(host) else { return Ok(Vec::new()) };
    let holds_hidden = || layer.hidden.iter().any(|hidden| hidden.starts_with(host));
    if metadata.is_dir() && !place.is_symlink() && (may_descend || place.is_dir() || holds_hidden())
    {
        fs::create_dir_all(&place)?;
        return Ok(tree::children_if_any(host));
    }
    if files::present(&place) {
        return Ok(Vec::new());
    }
    if metadata.is_symlink() {
        let target = path::locate(&path::parent(host).join(fs::read_link(host)?));
        let is_inner = target.starts_with(source);
        symlink(if is_inner { plan.copy_of(&target) } else { target }, &place)?;
    } else if !(metadata.is_file() && metadata.len() <= SMALL)
        || copy::entry(host, &metadata, &place).is_err()
    {
        tree::remove(&place)?;
        symlink(host, &place)?;
    }
    Ok(Vec::new())
}
