//! Keeps what the mutants have shown, so that the same content is not tried again, and gets the same
//! findings.

use std::fs;

use super::change::ChangedFiles;
use super::extra_attempts::Abandoned;
use super::mutants::MutantComparer;
use files::cache::{self, Cache, CacheKind, INDEX};
use model::comparison::MutantComparison;

fn cache(change: &ChangedFiles, search: &MutantComparer) -> Option<Cache> {
    let (session, run) = (search.attempts.session, search.attempts.of_change);
    let own = fs::metadata(std::env::current_exe().ok()?).ok()?;
    let terms = session.invocation.rules().terms?;
    let old_tests =
        Vec::from_iter(search.changed.old.iter().map(|it| (it.id.function(), it.outcome)));
    // The record does not say what a flag such as `--env` has set.
    if !terms.departures.is_empty() {
        return None;
    }
    let setting = serde_json::json!([
        terms.digest,
        terms.project,
        run.loaded,
        run.reads,
        session.gpu().devices
    ]);
    let key = format!(
        "{} {setting} {old_tests:?} {:?}",
        change.digest_of_all(),
        (own.len(), own.modified().ok()?)
    );
    session.invocation.caches.get(CacheKind::MUTANTS, &[key.as_bytes()])
}

/// What an earlier search of the same content found, or else what this one does.
pub fn or_search(
    change: &ChangedFiles,
    search: &MutantComparer,
) -> Result<MutantComparison, Abandoned> {
    let cache = if search.obstacle().is_none() { cache(change, search) } else { None };
    let index = cache.as_ref().and_then(|cache| cache.open()?.index());
    let kept = index.and_then(|index| serde_json::from_slice::<MutantComparison>(&index).ok());
    // The usual budget is the suite's time, which is never quite the same.
    let has_had_enough = |kept: &MutantComparison| {
        !kept.summary.has_run_out_of_time()
            || kept.summary.budget_seconds >= 0.9 * search.budget.as_secs_f64()
    };
    if let Some(mut kept) = kept.filter(has_had_enough) {
        report::say("sealrun: these tests were compared on mutants before, with the same content");
        kept.summary.budget_seconds = search.budget.as_secs_f64();
        return Ok(kept);
    }
    let found = search.run()?;
    if let (Some(cache), Ok(json)) = (cache, serde_json::to_vec(&found)) {
        let (folder, size) = (search.attempts.folder(), json.len() as u64);
        cache::write_sealed(&folder.join(INDEX), json);
        // A cache that cannot be kept only costs time.
        let _ = cache.put(&folder, size);
    }
    Ok(found)
}
