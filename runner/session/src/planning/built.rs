//! Works the files that `setup.command` made into the suite's mounts.

use std::fs;
use std::path::Path;

use files::{path, tree};
use model::plan::{Abilities, Layer, Mount, MountKind, Mounts};
use model::setup::BuiltFiles;

pub fn show(built: &BuiltFiles, home: &Path, abilities: Abilities, mounts: &mut Mounts) {
    for (target, layer) in mounts.layers() {
        let source = layer.from.clone().unwrap_or_else(|| target.to_owned());
        layer.hidden.extend(path::at_or_below(&built.deleted, &source).cloned());
        if built.place_of(&source).is_some() {
            layer.supplied.splice(..0, built.relocated.iter().chain([&built.tree]).cloned());
        }
    }
    show_in_home(built, home, abilities, mounts);
}

/// The private home is a plain folder, so each part that was built in it gets a mount of its own.
/// Only the folders that lead to other mounts are entered, so [`files::Walk`] cannot serve.
fn show_in_home(built: &BuiltFiles, home: &Path, abilities: Abilities, mounts: &mut Mounts) {
    let mut pending = vec![home.to_owned()];
    while let Some(folder) = pending.pop() {
        let covering = mounts.covering(&folder);
        if !covering.is_some_and(|mount| matches!(mount.kind, MountKind::Private(_))) {
            continue;
        }
        for source in tree::children_if_any(&path::under(&built.tree, &folder)) {
            let target = folder.join(source.file_name().unwrap_or_default());
            if mounts.at_or_below(&target).next().is_some() {
                pending.push(target);
                continue;
            }
            let kind = match fs::read_link(&source) {
                Ok(text) if abilities.keeps_paths => MountKind::Symlink(text),
                _ => MountKind::Layer(Layer {
                    from: Some(source),
                    supplied: Vec::from_iter(built.relocated.clone()),
                    ..Layer::default()
                }),
            };
            mounts.push(Mount { target, kind });
        }
    }
}
