//! Words what `--base`, `audit`, `prove --auto` and `bisect` have found.

use std::collections::BTreeSet;

use super::explanation;
use super::wording::HeadedList;
use common::count;
use model::comparison::{EscapedMutant, Finding};
use model::{BisectKind, Bisection, Hollow, Mutant, MutantKind, MutantOutcome, Strength};
use verdict::record::Record;

pub fn finding(Finding { id, message, .. }: &Finding) -> String {
    format!("{id}  {message}")
}

/// A finding, and below it each of its mutants, with the lines that it changes.
pub fn finding_with_mutants(found: &Finding) -> Vec<String> {
    const MOST_LINES: usize = 6;
    let mut lines = vec![finding(found)];
    for EscapedMutant { location, description, diff, patch, .. } in &found.mutants {
        lines.push(format!("  {location}  {description} ({patch})"));
        let changed = diff.lines().skip(2).filter(|line| line.starts_with(['-', '+']));
        let (removed, added): (Vec<_>, Vec<_>) = changed.partition(|line| line.starts_with('-'));
        for side in [removed, added] {
            let shown = side.iter().take(MOST_LINES / 2);
            lines.extend(shown.map(|line| format!("    {} {}", &line[..1], line[1..].trim())));
        }
    }
    lines
}

pub fn accepted(record: &Record) -> impl Iterator<Item = String> {
    record.weakened.iter().filter(|finding| finding.accepted).map(finding)
}

pub fn hollow(Hollow { test, location, message, .. }: &Hollow) -> String {
    format!("{location}  {test}: {message}")
}

pub fn unexcused(record: &Record, strength: Strength) -> impl Iterator<Item = &Hollow> {
    record.hollow.iter().filter(move |finding| finding.strength == strength && !finding.excused)
}

pub fn with_outcome(record: &Record, outcome: MutantOutcome) -> impl Iterator<Item = &Mutant> {
    record.mutants.iter().flatten().filter(move |mutant| mutant.outcome == outcome)
}

/// What was done to the code, or else what the code is.
pub fn change(mutant: &Mutant) -> String {
    match (mutant.outcome, mutant.kind) {
        (MutantOutcome::Unreached, MutantKind::Body) => "the whole function".into(),
        (MutantOutcome::Unreached, _) => "this line".into(),
        _ => mutant.description.clone(),
    }
}

pub fn mutant(mutant: &Mutant) -> String {
    let more = mutant.patch.iter().chain(&mutant.message).map(|text| format!(" ({text})"));
    format!("{}  {}{}", mutant.location, change(mutant), more.collect::<String>())
}

pub fn mutant_tally(record: &Record) -> String {
    let number = |outcome| with_outcome(record, outcome).count();
    let caught = number(MutantOutcome::Caught) + number(MutantOutcome::Hang);
    let judged = caught + number(MutantOutcome::Survived);
    let mut text = format!("{caught} of {} caught", count(judged, "mutant"));
    for (outcome, words) in [
        (MutantOutcome::Hang, "of them by a hang"),
        (MutantOutcome::Broken, "with which no test ran"),
        (MutantOutcome::Unreached, "not reached"),
        (MutantOutcome::Excused, "excused"),
        (MutantOutcome::NotRun, "not tried"),
    ] {
        if number(outcome) > 0 {
            text += &format!(", {} {words}", number(outcome));
        }
    }
    text
}

/// The mutants that `prove --auto` did not get to, or the answer of `bisect` or `explain`.
pub fn of_search(record: &Record) -> Vec<HeadedList> {
    let bisected = record.bisect.iter().flat_map(bisection);
    let explained = record.explanation.iter().flat_map(explanation::remarks);
    untried(record).into_iter().chain(bisected).chain(explained).collect()
}

/// What a search that ended early has left out, by file.
pub fn untried(record: &Record) -> Option<HeadedList> {
    let mutants = Vec::from_iter(with_outcome(record, MutantOutcome::NotRun));
    let mut items = Vec::new();
    for file in BTreeSet::from_iter(mutants.iter().map(|mutant| &mutant.place.file)) {
        let of_file = mutants.iter().filter(|mutant| mutant.place.file == *file);
        let kinds: BTreeSet<_> = of_file.clone().map(|mutant| mutant.kind.to_string()).collect();
        items.push(format!("{file}: {} ({})", of_file.count(), Vec::from_iter(kinds).join(", ")));
    }
    let heading = format!("the search ended before it tried {}", count(mutants.len(), "mutant"));
    if items.is_empty() { None } else { Some(HeadedList { heading, items }) }
}

fn bisection(found: &Bisection) -> Vec<HeadedList> {
    let Bisection { test, kind, culprits, paths, across_runs, is_smallest, .. } = found;
    let which = match culprits.len() {
        _ if !is_smallest => "some of these tests",
        1 => "this test",
        _ => "these tests",
    };
    let when = if *across_runs { "an earlier run of " } else { "" };
    let heading = match kind {
        BisectKind::Polluted => format!("{test} passes alone, and fails after {when}{which}:"),
        BisectKind::Needs => format!("{test} fails alone, and needs {when}{which} before it:"),
        BisectKind::FailsAlone => format!("{test} fails alone, and no other test makes it pass"),
        BisectKind::Flaky => {
            format!("{test} is flaky: it both passes and fails in the same order, on fresh files")
        }
        BisectKind::Passes | BisectKind::Unfinished => return Vec::new(),
    };
    let items = culprits.iter().map(ToString::to_string).collect();
    let mut parts = vec![HeadedList { heading, items }];
    if *is_smallest {
        let how = if paths.is_empty() && !across_runs {
            "the effect is in memory, and not in a file"
        } else {
            "the effect is in these files:"
        };
        parts.push(HeadedList { heading: how.into(), items: paths.clone() });
    }
    parts
}
