//! `sealrun discard`: removes files that runs wrote. Nothing else removes one that is held.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::take::listing::{self, Row};
use common::{Error, Result, count, status};
use evidence::{AllOutputs, Keeping, RunEnding};
use files::{OrCannot, path};
use model::RunId;
use project::{Context, describe_total};

/// A file goes if it meets every condition that is given.
pub struct DiscardSelection {
    pub paths: Vec<PathBuf>,
    pub run: Option<String>,
    pub older_than: Option<Duration>,
    /// Only files that a later `run` wrote again.
    pub superseded: bool,
}

/// `force` says that the runs of other hosts which have no record are over.
pub fn run(selection: &DiscardSelection, dry_run: bool, force: bool) -> Result<u8> {
    let context = Context::here()?;
    context.recover_runs();
    if force && !dry_run {
        let all = context.outputs()?;
        for (id, _) in perhaps_running(&select(&all, selection)?) {
            context.recover_as_ended(&id);
        }
    }
    let all = context.outputs()?;
    let mut rows = select(&all, selection)?;
    if rows.is_empty() && !selection.paths.is_empty() {
        let paths: Vec<_> = selection.paths.iter().map(path::text).collect();
        return Err(Error::refused(format!("there is nothing to discard at {}", paths.join(", ")))
            .cure("`sealrun take --list` shows what is held"));
    }
    let spared = if force { BTreeSet::new() } else { perhaps_running(&rows) };
    rows.retain(|row| spared.iter().all(|(id, _)| *id != row.from.output.run));

    let (recent, shown): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| !row.file.keeping.is_listed());
    listing::print(&context, &shown);
    if !dry_run {
        for Row { from, file } in shown.iter().chain(&recent) {
            from.remove(file).cannot_at("remove", &file.place)?;
        }
        all.tidy_up()?;
    }
    let verb = if dry_run { "would discard" } else { "discarded" };
    let mut said = format!("{verb} {}", describe_total(listing::total(shown.iter())));
    if !recent.is_empty() {
        let others = count(recent.len(), "other file");
        said += &format!(", and {others} of recent runs, such as caches and reports");
    }
    report::say(&said);
    for (id, host) in &spared {
        report::say(&format!(
            "kept the files of run {id}, which may still be going on {host}; if it is over, give \
             `--force`"
        ));
    }
    Ok(status::DONE)
}

fn select<'a>(all: &'a AllOutputs, selection: &DiscardSelection) -> Result<Vec<Row<'a>>> {
    let DiscardSelection { paths, run, older_than, superseded } = selection;
    let kinds: &[_] = if *superseded { &[Keeping::Held] } else { &Keeping::ALL };
    let mut rows = listing::rows(all, run.as_deref(), kinds, paths)?;
    if let Some(limit) = older_than {
        rows.retain(|row| listing::age(row.from) > *limit);
    }
    if *superseded {
        let places = superseded_places(all)?;
        rows.retain(|row| places.contains(&row.file.place));
    }
    Ok(rows)
}

/// The held files whose paths a later `run` wrote too. What a killed run wrote may be incomplete,
/// so it supersedes nothing.
fn superseded_places(all: &AllOutputs) -> Result<HashSet<PathBuf>> {
    let (mut later, mut places) = (HashSet::new(), HashSet::new());
    for from in all.outputs.iter().filter(|from| from.description.holds_writes) {
        for file in from.files(&[Keeping::Held, Keeping::Recent], all.checkout(), Path::new("/"))? {
            if later.contains(&file.name) {
                places.insert(file.place);
            } else if from.ending == RunEnding::Ended && !file.metadata.is_dir() {
                later.insert(file.name);
            }
        }
    }
    Ok(places)
}

/// The runs among these rows that may still be going, each with its host.
fn perhaps_running(rows: &[Row]) -> BTreeSet<(RunId, String)> {
    let with_host = |row: &Row| match &row.from.ending {
        RunEnding::Unknown { host } => Some((row.from.output.run.clone(), host.clone())),
        RunEnding::Ended | RunEnding::Killed => None,
    };
    rows.iter().filter_map(with_host).collect()
}
