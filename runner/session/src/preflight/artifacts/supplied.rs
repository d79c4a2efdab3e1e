//! The tree of what the store supplies. It is written once, and serves later runs for as long as
//! `stat` says the same of each file in it.

use std::path::PathBuf;

use crate::request::Invocation;
use common::Result;
use files::cache::{CacheKind, CacheVersion, INDEX, TREE};
use files::{cache, tree};
use golden::{Store, Supply};

pub struct Supplied {
    /// It mirrors the host's root.
    pub root: PathBuf,
    /// None where the tree lasts only as long as this run.
    _kept: Option<CacheVersion>,
}

impl Supplied {
    pub fn lay_out(invocation: &Invocation, supplies: &[Supply], store: &Store) -> Result<Self> {
        let description: String = supplies.iter().map(Supply::description).collect();
        let cache = invocation.caches.get(CacheKind::MODEL, &[description.as_bytes()]);
        let state =
            |root: &PathBuf| Some([&cache::boot_id()[..], &tree::fingerprint(root).ok()?].concat());
        let is_intact = |kept: &CacheVersion| {
            kept.index().is_some_and(|index| Some(index) == state(&kept.tree()))
                && supplies.iter().all(|supply| supply.has_folder_modes(&kept.tree()))
        };
        if let Some(kept) = cache.as_ref().and_then(|cache| cache.open()).filter(is_intact) {
            tracing::debug!("the supplied artifacts are laid out already");
            return Ok(Self { root: kept.tree(), _kept: Some(kept) });
        }

        let folder = invocation.folder.scratch().join("supplied");
        let root = folder.join(TREE);
        // Part of a model is worse than none, so an error here stops every kind of run.
        supplies.iter().try_for_each(|supply| supply.write(store, &root))?;
        let kept = cache.and_then(|cache| {
            cache::write_sealed(&folder.join(INDEX), state(&root)?);
            cache.put(&folder, tree::total_disk_size(&root).ok()?).ok()
        });
        Ok(Self { root: kept.as_ref().map_or(root, CacheVersion::tree), _kept: kept })
    }
}
