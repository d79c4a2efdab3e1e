//! What is read from the layers once the sandbox is gone, and what becomes of them.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use super::changes::Leave;
use super::{Layers, Touched, WritableLayer, changes, copy};
use common::Result;
use files::disk::FileSystem;
use files::{OrCannot, disk, path, tree};
use model::ChangeKind;
use model::plan::InjectedFile;

impl Layers {
    /// Finds what the run left alone in each copy. Call this after each run, before the rest.
    pub fn examine(&mut self) {
        self.reach_copies();
        for layer in &mut self.all {
            if let Some(copied) = &layer.copied {
                layer.untouched = copy::untouched(layer, copied);
            }
            // One of sealrun's own files that the suite has edited is the suite's from then on.
            self.injected_files.retain(|host, InjectedFile { content, is_rewritten, .. }| {
                let Ok(below) = host.strip_prefix(&layer.source) else { return true };
                let file = layer.written.join(below);
                *is_rewritten
                    || !file.is_file()
                    || files::head(&file, content.len() as u64 + 1) == content.as_bytes()
            });
        }
    }

    /// A copy may lie among folders that the suite can change. One that a link now stands in front of
    /// counts as lost, so that nothing is read or moved through that link.
    fn reach_copies(&mut self) {
        for layer in self.all.iter_mut().filter(|layer| layer.is_copy()) {
            if !tree::unlock_way(&self.scratch, &layer.written) {
                layer.written = self.scratch.join("lost");
            }
        }
    }

    /// The host's files of which the suite had a copy that may differ from them.
    pub fn adapted(&self) -> HashSet<&Path> {
        // No stamp vouches for a file in memory. The caches go by its content, as under an overlay.
        let is_known_by_content = |layer: &&WritableLayer| {
            self.asked.is_none() && FileSystem::at(&layer.source) == FileSystem::Memory
        };
        let layers = self.all.iter().filter(|layer| !is_known_by_content(layer));
        let copied = layers.filter_map(|layer| layer.copied.as_ref()).flatten();
        copied.filter(|(_, stamps)| stamps.origin.is_none()).map(|(host, _)| &**host).collect()
    }

    /// Lists what has changed so far, and leaves the layers fit for another run.
    pub fn changes(&self) -> Result<Vec<Touched>> {
        let list = |layer| changes::list(self, layer, Leave::AsItIs);
        Ok(joined(self.watched().map(list).collect::<Result<_>>()?))
    }

    /// Lists what the run changed, and moves the files that it wrote to the folder `kept`.
    pub fn collect(mut self, kept: &Path) -> Result<Vec<Touched>> {
        // Moving files out of a copy needs disk space for their folders, and reducing it frees space.
        if self.cache_for_copies.is_some() && disk::is_nearly_full(&self.scratch) {
            self.cache_for_copies = None;
        }
        let is_cached = |layer: &WritableLayer| layer.is_copy() && self.cache_for_copies.is_some();
        let mut watched = Vec::from_iter(self.watched());
        watched.sort_by_key(|layer| layer.reported_as());
        let mut touched = Vec::new();
        for layer in &watched {
            let leave = if is_cached(layer) { Leave::Unlocked } else { Leave::Reduced };
            touched.push(changes::list(&self, layer, leave)?);
        }
        for (layer, touched) in watched.iter().zip(&touched) {
            let destination = path::join(kept, layer.reported_as());
            // Where the suite replaced a link to this layer, its replacement is what counts.
            let blocked = |folder: &Path| files::present(folder) && !files::is_real_dir(folder);
            if touched.is_empty()
                || path::upward(&destination, kept).any(blocked)
                || files::present(&destination)
            {
                continue;
            }
            let moved = if is_cached(layer) {
                move_out(layer, touched, kept)
            } else {
                move_if_present(&layer.written, &destination)
            };
            moved.cannot_at("keep the run's files in", &destination)?;
        }
        self.release();
        Ok(joined(touched))
    }

    /// Hands the copies on to later runs, which undo whatever this one did to them.
    pub fn release(mut self) {
        self.reach_copies();
        let (Some(copies), Some(cache)) = (self.copies, &self.cache_for_copies) else { return };
        // A copy that cannot be kept is made again.
        for layer in self.all.iter().rev().filter(|layer| layer.is_copy()) {
            let place = copies.place_of(&layer.source);
            if layer.written != place {
                let _ = fs::rename(&layer.written, place);
            }
        }
        let _ = copies.put(cache, &self.all);
    }
}

fn joined(of_layers: Vec<Vec<Touched>>) -> Vec<Touched> {
    let mut touched = of_layers.concat();
    touched.sort();
    touched.dedup_by(|a, b| a.path == b.path);
    touched
}

fn move_if_present(from: &Path, to: &Path) -> io::Result<()> {
    if files::present(from) { tree::move_to(from, to) } else { Ok(()) }
}

/// Moves what the run wrote out of a copy, and leaves the rest.
fn move_out(layer: &WritableLayer, touched: &[Touched], kept: &Path) -> io::Result<()> {
    for file in touched.iter().filter(|file| file.kind != ChangeKind::Deleted) {
        let below = file.path.strip_prefix(layer.reported_as()).unwrap_or(&file.path);
        let (from, to) = (path::join(&layer.written, below), path::join(kept, &file.path));
        if files::is_real_dir(&from) {
            fs::create_dir_all(to)?;
        } else {
            move_if_present(&from, &to)?;
        }
    }
    Ok(())
}
