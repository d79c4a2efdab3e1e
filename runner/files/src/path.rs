//! Finds where a path really leads. The functions that need no disk are offered here too.

use std::fs;
use std::path::{Component, Path, PathBuf};

pub use common::path::*;

/// Where a path really leads, and the symbolic links on the way there.
pub struct Resolved {
    pub real: PathBuf,
    /// Each link's own real location, and its text.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// Like `realpath -m`: the end of the path need not exist.
pub fn resolve(path: &Path) -> Resolved {
    resolve_under(Path::new("/"), &std::path::absolute(path).unwrap_or_else(|_| path.to_owned()))
}

/// Resolves the absolute `path` as a process whose root is `root` would, and in its terms.
pub fn resolve_under(root: &Path, path: &Path) -> Resolved {
    let mut resolved = Resolved { real: PathBuf::from("/"), links: Vec::new() };
    follow(root, path, &mut resolved);
    resolved
}

fn follow(root: &Path, path: &Path, state: &mut Resolved) {
    const KERNEL_LINK_LIMIT: usize = 40;
    for component in path.components() {
        match component {
            Component::RootDir => state.real = PathBuf::from("/"),
            Component::ParentDir => {
                state.real.pop();
            }
            Component::Normal(name) => {
                let next = state.real.join(name);
                match fs::read_link(under(root, &next)) {
                    Ok(text) if state.links.len() < KERNEL_LINK_LIMIT => {
                        state.links.push((next, text.clone()));
                        follow(root, &text, state);
                    }
                    _ => state.real = next,
                }
            }
            Component::CurDir | Component::Prefix(_) => {}
        }
    }
}

/// The real location of `path` itself: links above it are followed, one at its end is not.
pub fn locate(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => resolve(&Path::new(".").join(folder)).real.join(name),
        _ => resolve(path).real,
    }
}
