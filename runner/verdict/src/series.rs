//! Judges several runs of one suite against each other.

use std::collections::BTreeMap;

use statrs::distribution::{Beta, ContinuousCDF};

use super::Problem;
use crate::judgement;
use common::{count, shell_word};
use model::{Code, Outcome, PassRate, Run, Series, TestId};

/// Each test's outcome in each run; none where that run did not reach it.
fn outcomes<'a>(runs: &[&'a Run]) -> BTreeMap<&'a TestId, Vec<Option<Outcome>>> {
    let mut table = BTreeMap::new();
    for (number, run) in runs.iter().enumerate() {
        for test in &run.tests {
            let row = table.entry(&test.id).or_insert_with(|| vec![None; runs.len()]);
            // A test that ran twice within one run counts with its worse outcome.
            row[number] = row[number].max(Some(test.outcome));
        }
    }
    table
}

/// A run that the user cut short says nothing about the tests.
fn comparable<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<&'a Run> {
    runs.into_iter().filter(|run| !judgement::judge(run).was_interrupted()).collect()
}

pub fn judge<'a>(series: Series, runs: impl IntoIterator<Item = &'a Run>) -> Option<Problem> {
    if series == Series::Once {
        return None;
    }
    let runs = comparable(runs);
    let mut mixed = outcomes(&runs);
    mixed.retain(|_, row| row.iter().any(|outcome| *outcome != row[0]));
    let mixed: Vec<_> = mixed.into_keys().cloned().collect();
    let statuses = |run: &Run| (run.exit_code, run.session_status.is_some());
    let subject = match mixed.len() {
        0 if runs.iter().all(|run| statuses(run) == statuses(runs[0])) => return None,
        0 => "the command".to_owned(),
        number => count(number, "test"),
    };
    let mut problem = if series == Series::Twice {
        let changes = &runs[0].changes;
        let message = format!("{subject} ended differently on what the first run left behind");
        let cure = if changes.is_empty() {
            "the first run changed no file of the checkout; look at caches, the home folder and \
             /tmp"
        } else {
            "the first run changed the files above; have the tests put them back, or work on copies"
        };
        let paths = changes.iter().map(|change| &change.path);
        Problem::new(Code::NotIdempotent, message).paths(paths).cure(cure)
    } else {
        let message =
            format!("{subject} did not end the same way in {} fresh sandboxes", runs.len());
        Problem::new(Code::Flaky, message)
    };
    if let Some(first) = mixed.first() {
        let earlier = problem.cure.map_or(String::new(), |cure| cure + "; ");
        let id = shell_word(first);
        problem.cure = Some(format!("{earlier}`sealrun bisect {id}` looks for the cause"));
    }
    Some(problem.tests(mixed))
}

pub fn pass_rates(runs: &[Run]) -> Vec<PassRate> {
    let mut rates = Vec::new();
    for (id, row) in outcomes(&comparable(runs)) {
        let passes = row.iter().filter(|outcome| **outcome == Some(Outcome::Passed)).count();
        let interval = clopper_pearson(passes, row.len());
        rates.push(PassRate { id: id.clone(), passes, runs: row.len(), interval });
    }
    rates
}

/// The exact two-sided 95% interval for a chance that came up `passes` times in `runs`.
fn clopper_pearson(passes: usize, runs: usize) -> (f64, f64) {
    let (passes, failures) = (passes as f64, (runs - passes) as f64);
    // A shape of zero has no distribution: that end of the interval is then 0 or 1 exactly.
    let quantile = |a, b, level| Beta::new(a, b).ok().map(|beta| beta.inverse_cdf(level));
    (
        quantile(passes, failures + 1.0, 0.025).unwrap_or(0.0),
        quantile(passes + 1.0, failures, 0.975).unwrap_or(1.0),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_interval_leaves_two_and_a_half_percent_in_each_binomial_tail() {
        let at_least = |passes: i32, runs: i32, chance: f64| -> f64 {
            let ways =
                |k: i32| (0..k).map(|i| f64::from(runs - i) / f64::from(i + 1)).product::<f64>();
            (passes..=runs).map(|k| ways(k) * chance.powi(k) * (1.0 - chance).powi(runs - k)).sum()
        };
        for (passes, runs) in [(0u8, 1u8), (1, 1), (3, 10), (10, 10), (99, 100)] {
            let (low, high) = super::clopper_pearson(passes.into(), runs.into());
            let (passes, runs) = (i32::from(passes), i32::from(runs));
            assert!(if passes == 0 {
                low == 0.0
            } else {
                (at_least(passes, runs, low) - 0.025).abs() < 1e-6
            });
            assert!(if passes == runs {
                high == 1.0
            } else {
                (at_least(passes + 1, runs, high) - 0.975).abs() < 1e-6
            });
        }
    }
}
