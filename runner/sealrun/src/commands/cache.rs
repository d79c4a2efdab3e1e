//! `sealrun cache`.

use std::collections::BTreeMap;

use common::{Result, status};
use files::cache::{Caches, Listed};
use files::state::Locations;
use files::trash;

const KINDS: [(&str, &str); 5] = [
    ("bytecode", "bytecode that sealrun compiled"),
    ("written", "caches that runs wrote"),
    ("kernels", "compiled GPU kernels"),
    ("model", "artifacts that the store supplied"),
    ("copy", "copies of checkouts"),
];

fn total(versions: &[Listed]) -> u64 {
    versions.iter().map(|version| version.size).sum()
}

pub fn status() -> Result<u8> {
    let caches = Caches::at(&Locations::find()?.caches)?;
    let (all, mut sizes) = (caches.list(), BTreeMap::<_, u64>::new());
    all.iter().for_each(|version| *sizes.entry(&*version.kind).or_default() += version.size);
    for (kind, meaning) in KINDS {
        report::list(&format!(
            "{:>10}  {meaning}",
            report::size(sizes.get(kind).copied().unwrap_or(0))
        ));
    }
    let (used, limit) = (report::size(total(&all)), report::size(caches.limit));
    report::list(&format!(
        "{used:>10}  in all, of at most {limit}, in {}",
        caches.folder.display()
    ));
    Ok(status::DONE)
}

pub fn clear() -> Result<u8> {
    let locations = Locations::find()?;
    let caches = Caches::at(&locations.caches)?;
    project::drop_caches_of_runs(&locations.runs);
    let (before, left) = (total(&caches.list()), caches.clear());
    trash::empty();
    report::say(&format!(
        "removed {} of caches",
        report::size(before.saturating_sub(total(&left)))
    ));
    if !left.is_empty() {
        let size = report::size(total(&left));
        report::say(&format!(
            "a run is using the other {size}; clear them again once it has ended"
        ));
    }
    Ok(status::DONE)
}
