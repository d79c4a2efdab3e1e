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

// A file goes if it meets every condition that is given.
#[derive(clap::Args)]
#[command(group(
        clap::ArgGroup::new("selection")
            .args(["paths", "older_than", "superseded", "all"])
            .multiple(true)
            .required(true)
    ))]
pub struct DiscardFlags {
    /// Only what is older than this, such as 30d
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Only files that a later run wrote again at the same path
    #[arg(long)]
    superseded: bool,
    /// Everything that this checkout's runs wrote
    #[arg(long, conflicts_with_all = ["paths", "older_than", "superseded"])]
    all: bool,
    /// Only what this run wrote
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only say what would go
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Also from a run on another host that has no record. Make sure that it is over
    #[arg(long)]
    force: bool,
    /// Files or folders, in every version that is kept
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn run(flags: &DiscardFlags) -> Result<u8> {
    let DiscardFlags { dry_run, force, .. } = *flags;
    let context = Context::here()?;
    context.recover_runs();
    if force && !dry_run {
        let all = context.outputs()?;
        for (id, _) in perhaps_running(&select(&all, flags)?) {
            context.recover_as_ended(&id);
        }
    }
    let all = context.outputs()?;
    let mut rows = select(&all, flags)?;
    if rows.is_empty() && !flags.paths.is_empty() {
        let paths: Vec<_> = flags.paths.iter().map(path::text).collect();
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

fn select<'a>(all: &'a AllOutputs, flags: &DiscardFlags) -> Result<Vec<Row<'a>>> {
    let DiscardFlags { paths, run, older_than, superseded, .. } = flags;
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
