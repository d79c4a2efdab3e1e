//! The table of patches against tests.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::plain;
use common::count;
use model::{Outcome, PatchOutcome, Proof};
use verdict::record::Record;

/// The lines, safe for a terminal. There are none unless `record` is of `prove`. It lists at most
/// `most` tests, starting with those that caught the most patches.
pub fn table(record: &Record, most: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut has_run = false;
    let width = record.proofs.len().to_string().len();
    for (number, Proof { name, outcome, caught_by, .. }) in (1..).zip(&record.proofs) {
        let mut line = format!("{number:>width$}  {:<12}{}", outcome.to_string(), plain(name));
        if *outcome == PatchOutcome::Caught {
            line += &format!(", by {}", count(caught_by.len(), "test"));
        }
        lines.push(line);
        has_run |= !matches!(outcome, PatchOutcome::NotRun | PatchOutcome::NotApplied);
    }
    if !has_run {
        return lines;
    }
    let Some(baseline) = record.runs.first() else { return lines };
    let catchers: Vec<HashSet<_>> =
        record.proofs.iter().map(|proof| proof.caught_by.iter().collect()).collect();
    let passed = baseline.tests.iter().filter(|test| test.outcome == Outcome::Passed);
    let mut ids = Vec::from_iter(passed.map(|test| &test.id));
    ids.sort_by_cached_key(|id| Reverse(catchers.iter().filter(|it| it.contains(id)).count()));
    let numbers: String = (1..=catchers.len()).map(|number| format!("{number:>width$} ")).collect();
    lines.push(format!("{numbers} (x: the test caught that patch)"));
    for id in ids.iter().take(most) {
        let marks = catchers.iter().map(|it| if it.contains(id) { "x" } else { "." });
        let marks: String = marks.map(|mark| format!("{mark:>width$} ")).collect();
        lines.push(format!("{marks} {}", plain(id)));
    }
    if ids.len() > most {
        lines.push(format!("and {} more, in proofs.txt", ids.len() - most));
    }
    lines
}

pub fn proof_table(record: &Record) -> String {
    table(record, usize::MAX).into_iter().map(|line| line + "\n").collect()
}
