//! `sealrun merge`.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use super::named_evidence;
use common::{Error, Result, status};
use evidence::{COVERAGE, Evidence, OutFolder, folder_of_run, seal};
use files::{OrCannot, path};
use model::{Coverage, Part};
use project::TOOLS;
use tools::runners::coverage::Lines;
use verdict::record::{self, Record};

pub fn run(out: &Path, sources: &[PathBuf]) -> Result<u8> {
    let out = path::resolve(out).real;
    let mut sources = named_evidence::several(sources);
    // A glob or a folder may take in what the last merge left.
    let is_earlier = |source: &Path| {
        named_evidence::open(source).is_ok_and(|opened| !opened.record.merged.is_empty())
    };
    sources.retain(|source| !(path::resolve(source).real == out && is_earlier(source)));
    let overlaps = |real: PathBuf| real.starts_with(&out) || out.starts_with(&real);
    if let Some(source) = sources.iter().find(|source| overlaps(path::resolve(source).real)) {
        let message = format!("`--out` would replace, or lie in, {}", source.display());
        return Err(Error::usage(message).cure("name another folder"));
    }
    let out = OutFolder::claim(&out)?;
    let record = join(&sources, &out)?;
    report::summary(&record, &[], &out.path, None);
    Ok(if record.complete { status::DONE } else { status::REFUSED })
}

/// Fills `out` with the evidence of the whole suite.
pub fn join(sources: &[PathBuf], out: &OutFolder) -> Result<Record> {
    let (mut shards, mut unusable) = (Vec::new(), Vec::new());
    for source in sources {
        match named_evidence::open(source) {
            Ok(evidence) => match evidence.record.shard {
                Some(shard) => shards.push((shard, evidence)),
                None => unusable.push(Error::refused(format!("{} is no shard", source.display()))),
            },
            Err(error) => unusable.push(error),
        }
    }
    if shards.is_empty() {
        let causes: String = unusable.iter().map(|error| format!("\n{error}")).collect();
        return Err(Error::refused(format!("there is no shard to merge{causes}"))
            .cure("name the `--out` folders of `sealrun verify --shard I/N`"));
    }

    let staging =
        files::temporary_folder_in(&named_evidence::scratch()).cannot("make a temporary folder")?;
    let mut parts = Vec::new();
    for (shard, evidence @ Evidence { record, .. }) in &shards {
        let mut folder = format!("shard-{}", shard.index);
        while staging.path().join(&folder).exists() {
            folder.push('+');
        }
        evidence.copy_to(&staging.path().join(&folder))?;
        let (id, gpu) = (record.id.clone(), record.gpu.clone());
        parts.push((Part { shard: *shard, id, folder, complete: record.complete, gpu }, record));
    }
    let folders: Vec<_> = shards.iter().map(|(_, evidence)| evidence.folder.as_path()).collect();
    let coverage_of_run = |number| coverage(&folders, number);
    let record = record::merge(parts, coverage_of_run, &unusable, TOOLS.language.wording());
    seal(staging.path(), &record)?;
    out.fill(staging.path())?;
    Ok(record)
}

/// A line counts as covered if it ran in any shard.
fn coverage(shards: &[&Path], number: usize) -> Coverage {
    let mut lines = Lines::default();
    for shard in shards {
        // A shard with no tests may have written no report.
        if let Ok(report) = File::open(folder_of_run(shard, number).join(COVERAGE))
            && let Err(cause) = lines.add(BufReader::new(report), "a shard's report")
        {
            return Coverage { error: Some(cause), ..Coverage::default() };
        }
    }
    lines.totals()
}
