//! What is said of hollow tests, mutants and a bisection.

use std::collections::BTreeSet;

use common::count;
use model::{BisectKind, Bisection, Hollow, Mutant, MutantKind, MutantOutcome, Strength};
use verdict::record::Record;

pub fn hollow(Hollow { test, location, message, .. }: &Hollow) -> String {
    format!("{location}  {test}: {message}")
}

/// The findings that are no problem, and that nobody has excused.
pub fn advisory(record: &Record) -> impl Iterator<Item = &Hollow> {
    record
        .hollow
        .iter()
        .filter(|finding| finding.strength == Strength::Advisory && !finding.excused)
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
    let (hung, survived) = (number(MutantOutcome::Hang), number(MutantOutcome::Survived));
    let caught = number(MutantOutcome::Caught) + hung;
    let others = [
        (hung, "of them by a hang"),
        (number(MutantOutcome::Unreached), "not reached"),
        (number(MutantOutcome::Excused), "excused"),
        (number(MutantOutcome::NotRun), "not tried"),
    ];
    let others = others
        .into_iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, what)| format!(", {number} {what}"));
    format!(
        "{caught} of {} caught{}",
        count(caught + survived, "mutant"),
        others.collect::<String>()
    )
}

/// What a search that ended early has left out, as a heading and its items.
pub fn untried(record: &Record) -> Option<(String, Vec<String>)> {
    let mutants = Vec::from_iter(with_outcome(record, MutantOutcome::NotRun));
    let files: BTreeSet<_> = mutants.iter().map(|mutant| &mutant.place.file).collect();
    let of_file = |file: &String| {
        let of_file = mutants.iter().filter(|mutant| mutant.place.file == *file);
        let kinds: BTreeSet<_> = of_file.clone().map(|mutant| mutant.kind.to_string()).collect();
        format!("{file}: {} ({})", of_file.count(), Vec::from_iter(kinds).join(", "))
    };
    (!mutants.is_empty()).then(|| {
        (
            format!("the search ended before it tried {}", count(mutants.len(), "mutant")),
            files.into_iter().map(of_file).collect(),
        )
    })
}

/// The answer, as sentences that may each have a list.
pub fn bisection(found: &Bisection) -> Vec<(String, Vec<String>)> {
    let Bisection { test, kind, culprits, paths, across_runs, is_smallest, .. } = found;
    let which = match culprits.len() {
        _ if !is_smallest => "some of these tests",
        1 => "this test",
        _ => "these tests",
    };
    let when = if *across_runs { "an earlier run of " } else { "" };
    let answer = match kind {
        BisectKind::Polluted => format!("{test} passes alone, and fails after {when}{which}:"),
        BisectKind::Needs => format!("{test} fails alone, and needs {when}{which} before it:"),
        BisectKind::FailsAlone => format!("{test} fails alone, and no other test makes it pass"),
        BisectKind::Flaky => {
            format!("{test} is flaky: it both passes and fails in the same order, on fresh files")
        }
        BisectKind::Passes | BisectKind::Unfinished => return Vec::new(),
    };
    let mut parts = vec![(answer, culprits.iter().map(ToString::to_string).collect())];
    if *is_smallest {
        let how = if paths.is_empty() && !across_runs {
            "the effect is in memory, and not in a file"
        } else {
            "the effect is in these files:"
        };
        parts.push((how.into(), paths.clone()));
    }
    parts
}
