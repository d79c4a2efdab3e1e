//! What a layer shows when the suite starts: the host, less what is hidden, under what is supplied.

use std::io;
use std::path::{Path, PathBuf};

use crate::model::plan::Layer;
use crate::util::files::{self, path, tree};

/// The supplied twin of the host's path `host`, if there is one.
pub fn supplied(layer: &Layer, host: &Path) -> Option<PathBuf> {
    layer
        .supplied
        .as_ref()
        .map(|guarded_root| path::under(guarded_root, host))
        .filter(|twin| files::present(twin))
}

/// Where the entry that the suite finds at `host` comes from, if there is any.
pub fn origin(layer: &Layer, host: &Path) -> Option<PathBuf> {
    supplied(layer, host)
        .or_else(|| (!layer.hides(host) && files::present(host)).then(|| host.to_owned()))
}

/// What the suite finds in the folder `host`, as paths of the host.
pub fn children(layer: &Layer, host: &Path) -> io::Result<Vec<PathBuf>> {
    let twin = supplied(layer, host);
    let mut children = twin.as_deref().map_or(Ok(Vec::new()), tree::children)?;
    for child in &mut children {
        *child = host.join(child.file_name().unwrap_or_default());
    }
    if files::is_real_dir(host) && !layer.hides(host) {
        children.extend(
            tree::children(host)?.into_iter().filter(|child| !layer.hidden.contains(child)),
        );
    }
    children.sort();
    children.dedup();
    Ok(children)
}
