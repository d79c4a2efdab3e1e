//! Finds and opens the evidence that a command line names.

use std::path::{Path, PathBuf};

use common::{Error, Result};
use evidence::Evidence;
use files::state::Locations;
use project::{Context, TOOLS};
use verdict::record::Record;
use verdict::recorded::contradiction;

/// Where to unpack. A reviewer's machine may have no home to write in.
pub fn scratch() -> PathBuf {
    let runs = Locations::find().ok().map(|locations| locations.runs);
    let is_usable = |runs: &PathBuf| {
        files::privacy::create(runs).is_ok()
            && rustix::fs::access(runs, rustix::fs::Access::WRITE_OK).is_ok()
    };
    let temporary = || std::env::temp_dir().join(format!("sealrun-{}", uzers::get_effective_uid()));
    runs.filter(is_usable).unwrap_or_else(temporary)
}

/// `sources`, with each folder that only holds evidence replaced by what it holds.
pub fn several(sources: &[PathBuf]) -> Vec<PathBuf> {
    let expand = |source: &PathBuf| {
        let mut inner = files::tree::children_if_any(source);
        inner.retain(|child| Evidence::is_at(child));
        if inner.is_empty() || Evidence::is_at(source) { vec![source.clone()] } else { inner }
    };
    sources.iter().flat_map(expand).collect()
}

/// Opens a folder, an archive, or one of this checkout's runs by its id. It must be intact, and its
/// facts must bear its verdict out.
pub fn open(source: &Path) -> Result<Evidence> {
    let by_id = || {
        let runs = Context::here().ok()?.runs().finished();
        runs.into_iter().find(|run| Path::new(run.id().as_str()) == source)
    };
    let run = if source.exists() { None } else { by_id() };
    let evidence =
        Evidence::open(&run.map_or_else(|| source.into(), |run| run.evidence()), &scratch())?;
    require_consistent(&evidence.record, source)?;
    Ok(evidence)
}

pub fn require_consistent(record: &Record, source: &Path) -> Result<()> {
    if record.complete
        && let Some(cause) = contradiction(&record.recorded(TOOLS.language.wording()))
    {
        let source = source.display();
        let message = format!("the record in {source} calls itself complete, but {cause}");
        return Err(Error::refused(message).cure("verify again"));
    }
    Ok(())
}

/// `source`, or else this checkout's latest run.
pub fn open_or_latest(source: Option<&Path>) -> Result<Evidence> {
    if let Some(source) = source {
        return open(source);
    }
    match Context::here()?.runs().finished().first() {
        Some(latest) => open(&latest.evidence()),
        None => Err(Error::refused("this checkout has no runs yet")
            .cure("start one with `sealrun run`, or name a folder of evidence")),
    }
}
