//! `sealrun cache`.

use common::{Result, status};
use files::cache::{CacheKind, Caches, Listed};
use files::state::Locations;
use files::trash;

fn total<'a>(versions: impl IntoIterator<Item = &'a Listed>) -> u64 {
    versions.into_iter().map(|version| version.size).sum()
}

pub fn status() -> Result<u8> {
    let caches = Caches::at(&Locations::find()?.caches)?;
    let all = caches.list();
    for kind in CacheKind::ALL {
        let size = total(all.iter().filter(|version| version.kind == Some(kind)));
        report::list(&format!("{:>10}  {}", report::size(size), kind.description));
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
