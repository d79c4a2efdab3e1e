//! What is read from the layers once the sandbox is gone, and what becomes of them.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use super::changes::Leave;
use super::{Layers, Made, Touched, Write, attribute_namespace, changes, copy, writes};
use common::Result;
use files::{OrCannot, disk, path, tree};
use model::ChangeKind;

impl Layers {
    fn namespace(&self) -> &'static str {
        attribute_namespace(self.privileged)
    }

    /// Finds what the run left alone in each copy. Call this after each run, before the rest.
    pub fn examine(&mut self) {
        for made in &mut self.made {
            if let Some(copied) = &made.copied {
                made.untouched = copy::untouched(&made.layer, &made.source, &made.written, copied);
            }
        }
    }

    /// All that the run wrote, in any layer, apart from sealrun's own files.
    pub fn writes(&self) -> io::Result<Vec<Write>> {
        let (mut found, namespace) = (Vec::new(), self.namespace());
        self.made.iter().try_for_each(|made| writes::list(made, namespace, &mut found))?;
        found.retain(|write| !self.injected_files.contains(&write.host));
        Ok(found)
    }

    /// The host's files of which the suite had a copy that may differ from them.
    pub fn adapted(&self) -> HashSet<&Path> {
        let copied = self.made.iter().filter_map(|made| made.copied.as_ref()).flatten();
        copied.filter(|(_, stats)| stats.origin.is_none()).map(|(host, _)| &**host).collect()
    }

    /// Lists what has changed so far, and leaves the layers fit for another run.
    pub fn changes(&self) -> Result<Vec<Touched>> {
        let list =
            |made| changes::list(made, &self.injected_files, self.namespace(), Leave::AsItIs);
        Ok(joined(self.watched().map(list).collect::<Result<_>>()?))
    }

    /// Lists what the run changed, and moves the files that it wrote to the folder `kept`.
    pub fn collect(mut self, kept: &Path) -> Result<Vec<Touched>> {
        // Moving files out of a copy needs room for their folders, and reducing it makes room.
        self.cache_for_copies.take_if(|_| disk::is_nearly_full(&self.scratch));
        let is_kept = |made: &Made| made.copied.is_some() && self.cache_for_copies.is_some();
        let (mut watched, namespace) = (Vec::from_iter(self.watched()), self.namespace());
        watched.sort_by_key(|made| made.reported_as());
        let list = |made: &&Made| {
            let leave = if is_kept(made) { Leave::Unlocked } else { Leave::Reduced };
            changes::list(made, &self.injected_files, namespace, leave)
        };
        let touched: Vec<_> = watched.iter().map(list).collect::<Result<_>>()?;
        for (made, touched) in
            watched.iter().zip(&touched).filter(|(_, touched)| !touched.is_empty())
        {
            let destination = path::join(kept, made.reported_as());
            // Where the suite replaced a link to this layer, its replacement is what counts.
            let blocked = |folder: &Path| files::present(folder) && !files::is_real_dir(folder);
            if path::upward(&destination, kept).any(blocked) || files::present(&destination) {
                continue;
            }
            let moved = match is_kept(made) {
                true => move_out(made, touched, kept),
                false => move_to(&made.written, &destination),
            };
            moved.cannot_at("keep the run's files in", &destination)?;
        }
        self.release();
        Ok(joined(touched))
    }

    /// Hands the copies on to later runs, which put right whatever this one did to them.
    pub fn release(self) {
        let (Some(copies), Some(cache)) = (self.copies, &self.cache_for_copies) else { return };
        // A copy that cannot be kept is made again.
        for made in self.made.iter().rev().filter(|made| made.copied.is_some()) {
            let place = copies.place_of(&made.source);
            if made.written != place {
                let _ = fs::rename(&made.written, place);
            }
        }
        let _ = copies.put(cache, self.made.iter().filter_map(|made| made.copied.as_ref()));
    }
}

fn joined(of_layers: Vec<Vec<Touched>>) -> Vec<Touched> {
    let mut touched = of_layers.concat();
    touched.sort();
    touched.dedup_by(|a, b| a.path == b.path);
    touched
}

fn move_to(from: &Path, to: &Path) -> io::Result<()> {
    if !files::present(from) {
        return Ok(());
    }
    tree::move_to(from, to)
}

/// Moves what the run wrote out of a copy, and leaves the rest.
fn move_out(made: &Made, touched: &[Touched], kept: &Path) -> io::Result<()> {
    for Touched { path: name, .. } in touched.iter().filter(|file| file.kind != ChangeKind::Deleted)
    {
        let below = name.strip_prefix(made.reported_as()).unwrap_or(name);
        let (from, to) = (path::join(&made.written, below), path::join(kept, name));
        if files::is_real_dir(&from) { fs::create_dir_all(to) } else { move_to(&from, &to) }?;
    }
    Ok(())
}
