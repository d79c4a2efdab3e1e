//! The table of patches against tests.

use super::plain;
use common::count;
use model::{Outcome, PatchOutcome};
use verdict::record::Record;

/// Empty unless `record` is of `prove`. It lists at most `most` tests, those that caught most
/// first.
pub fn table(record: &Record, most: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let width = record.proofs.len().to_string().len();
    for (number, proof) in (1..).zip(&record.proofs) {
        let by = match proof.outcome {
            PatchOutcome::Caught => format!(", by {}", count(proof.caught_by.len(), "test")),
            _ => String::new(),
        };
        lines.push(format!(
            "{number:>width$}  {:<12}{}{by}",
            proof.outcome.to_string(),
            proof.name
        ));
    }
    let has_run = record
        .proofs
        .iter()
        .any(|proof| !matches!(proof.outcome, PatchOutcome::NotRun | PatchOutcome::NotApplied));
    let Some(baseline) = record.runs.first().filter(|_| has_run) else { return lines };
    let caught: Vec<std::collections::HashSet<_>> =
        record.proofs.iter().map(|proof| proof.caught_by.iter().collect()).collect();
    let passed = baseline.tests.iter().filter(|test| test.outcome == Outcome::Passed);
    let mut rows: Vec<(Vec<bool>, _)> = passed
        .map(|test| (caught.iter().map(|ids| ids.contains(&test.id)).collect(), &test.id))
        .collect();
    rows.sort_by_key(|(marks, _)| std::cmp::Reverse(marks.iter().filter(|mark| **mark).count()));
    let row = |cells: Vec<String>, label: &str| {
        format!(
            "{} {label}",
            cells.iter().map(|cell| format!("{cell:>width$} ")).collect::<String>()
        )
    };
    lines.push(row(
        (1..=caught.len()).map(|number| number.to_string()).collect(),
        "(x: the test caught that patch)",
    ));
    for (marks, id) in rows.iter().take(most) {
        lines
            .push(row(marks.iter().map(|mark| if *mark { "x" } else { "." }.into()).collect(), id));
    }
    lines.extend(
        (rows.len() > most).then(|| format!("and {} more, in proofs.txt", rows.len() - most)),
    );
    lines
}

pub fn proof_table(record: &Record) -> String {
    table(record, usize::MAX).iter().map(|line| plain(line) + "\n").collect()
}
