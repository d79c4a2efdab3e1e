//! `sealrun take --list`, and the rows that it shares with `sealrun discard`.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use common::{Error, Result, shell_word, status};
use evidence::{AllOutputs, HeldTotal, Keeping, KeptFile, ListedOutput, RunEnding};
use files::path;
use project::{Context, describe_total, held_elsewhere};

/// With more files in it than this, the last run's `/tmp` is listed only on request.
const FEW_TEMPORARY: usize = 10;
/// How many runs a message offers.
const OFFERED: usize = 20;

pub struct Row<'a> {
    pub from: &'a ListedOutput,
    pub file: KeptFile,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    path: String,
    size: u64,
    /// In seconds.
    age: u64,
    run: &'a str,
    command: &'a [String],
    temporary: bool,
    unfinished: bool,
}

pub fn run(run: Option<&str>, json: bool, paths: &[PathBuf]) -> Result<u8> {
    let context = Context::here()?;
    context.recover_runs();
    ssh::client::remind(&context);
    let all = context.outputs()?;
    let mut rows = rows(&all, run, &[Keeping::Held, Keeping::Temporary], paths)?;
    drop_repeats(&mut rows);
    if json {
        report::json(&Vec::from_iter(rows.iter().map(as_json)));
        return Ok(status::DONE);
    }
    let is_temporary = |row: &Row| row.file.keeping == Keeping::Temporary;
    let mut left_out = Vec::new();
    if paths.is_empty() && rows.iter().filter(|row| is_temporary(row)).count() > FEW_TEMPORARY {
        left_out.extend(rows.extract_if(.., |row| is_temporary(row)));
    }
    print(&context, &rows);
    match total(rows.iter().filter(|row| !is_temporary(row))) {
        HeldTotal { files: 0, .. } => report::say("nothing is held"),
        total => report::say(&format!(
            "holding {}; `sealrun take PATH` gets the newest, and `sealrun discard PATH` removes \
             every version",
            describe_total(total)
        )),
    }
    if !left_out.is_empty() {
        report::say(&format!(
            "the last run also left {} in /tmp, until the next run ends; `sealrun take --list /tmp \
             /var/tmp` shows them",
            describe_total(total(left_out.iter()))
        ));
    }
    if paths.is_empty() && run.is_none() {
        let others = context.runs().others().into_iter();
        for runs in others.filter(|runs| runs.held_total().files > 0) {
            report::say(&held_elsewhere(&runs));
        }
    }
    Ok(status::DONE)
}

/// The outputs of the run that `--run` names, or of all. Newest first.
pub fn named_outputs<'a>(all: &'a AllOutputs, run: Option<&str>) -> Result<Vec<&'a ListedOutput>> {
    let is_named = |listed: &&ListedOutput| run.is_none_or(|run| listed.is_called(run));
    let named = Vec::from_iter(all.outputs.iter().filter(is_named));
    let known = Vec::from_iter(all.run_ids().into_iter().map(|id| id.as_str()));
    if let Some(run) = run
        && named.is_empty()
        && !known.contains(&run)
    {
        let cure = match known.len() {
            0 => "start one with `sealrun run`".into(),
            number => format!("choose one of: {}", known[..number.min(OFFERED)].join(", ")),
        };
        return Err(Error::usage(format!("this checkout has no run `{run}`")).cure(cure));
    }
    Ok(named)
}

/// The places that a typed path stands for: its own, and then the one that it leads to as a link.
/// What was written through a golden artifact's link is kept under the path as it is typed.
pub fn places_meant_by(typed: &Path) -> Vec<PathBuf> {
    let mut places = vec![path::locate(typed), path::resolve(typed).real];
    places.extend(std::path::absolute(typed).ok().filter(|it| it.iter().all(|part| part != "..")));
    places.dedup();
    places
}

/// The files of these `kinds` at or below `paths`, or anywhere without any. Oldest run first.
pub fn rows<'a>(
    all: &'a AllOutputs,
    run: Option<&str>,
    kinds: &[Keeping],
    paths: &[PathBuf],
) -> Result<Vec<Row<'a>>> {
    let mut tops: Vec<_> = paths.iter().flat_map(|typed| places_meant_by(typed)).collect();
    if paths.is_empty() {
        tops.push("/".into());
    }
    tops.sort();
    tops.dedup_by(|inner, outer| inner.starts_with(outer));
    let mut rows = Vec::new();
    for from in named_outputs(all, run)?.into_iter().rev() {
        for top in &tops {
            let files = from.files(kinds, all.checkout(), top)?;
            rows.extend(files.into_iter().map(|file| Row { from, file }));
        }
    }
    Ok(rows)
}

/// Of the rows that have the same path and the same content, keeps the newest.
fn drop_repeats(rows: &mut Vec<Row>) {
    let mut seen = HashSet::new();
    rows.reverse();
    rows.retain(|Row { file, .. }| seen.insert((file.name.clone(), file.content())));
    rows.reverse();
}

pub fn total<'a>(rows: impl Iterator<Item = &'a Row<'a>>) -> HeldTotal {
    let mut total = HeldTotal::default();
    let mut inodes = HashSet::new();
    for Row { file, .. } in rows {
        total.files += 1;
        if inodes.insert(file.metadata.ino()) {
            total.bytes = total.bytes.saturating_add(file.metadata.len());
        }
    }
    total
}

/// After the clock has been set back, it is 0.
pub fn age(from: &ListedOutput) -> Duration {
    from.description.ended.elapsed().unwrap_or_default()
}

fn rounded(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn as_json<'a>(Row { from, file }: &'a Row) -> JsonRow<'a> {
    JsonRow {
        path: path::text(&file.name),
        size: file.metadata.len(),
        age: age(from).as_secs(),
        run: &from.label,
        command: &from.description.command,
        temporary: file.keeping == Keeping::Temporary,
        unfinished: from.ending != RunEnding::Ended,
    }
}

/// Prints a table on stdout, and then says what each of its runs was.
pub fn print(context: &Context, rows: &[Row]) {
    let Some(width) = rows.iter().map(|row| row.from.label.len()).max() else { return };
    report::list(&format!("{:>10}  {:>4}  {:width$}  path", "size", "age", "run"));
    for Row { from, file } in rows {
        let (size, age) = (report::size(file.metadata.len()), rounded(age(from)));
        let is_temporary = file.keeping == Keeping::Temporary;
        let remark = if is_temporary { "  (until the next run ends)" } else { "" };
        let name = context.as_typed(&file.name);
        report::list(&format!("{size:>10}  {age:>4}  {:width$}  {name}{remark}", from.label));
    }
    for from in rows.chunk_by(|a, b| std::ptr::eq(a.from, b.from)).map(|rows| rows[0].from) {
        let ending = match &from.ending {
            RunEnding::Ended => String::new(),
            RunEnding::Killed => " (killed)".into(),
            RunEnding::Unknown { host } => format!(" (killed, or still going on {host})"),
        };
        let words: Vec<_> = from.description.command.iter().map(|word| shell_word(word)).collect();
        if !words.is_empty() || !ending.is_empty() {
            let line = format!("run {}{ending}: {}", from.label, words.join(" "));
            report::say(line.trim_end_matches([':', ' ']));
        }
    }
}
