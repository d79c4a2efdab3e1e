//! Judges several runs of one suite against each other.

use std::collections::BTreeMap;

use statrs::distribution::{Beta, ContinuousCDF};

use super::{Problem, Rules};
use crate::judgement;
use common::{count, shell_word};
use model::{Code, Outcome, PassRate, Run, Series, TestId};

pub const PIN_CHANGING_IDS: &str = "if ids hold a time or a random value, `sealrun run` and then \
                                    `sealrun pin` list such a test by its number of cases";

/// For each run, the sorted outcomes of a test, or of some cases of a function. There is none where
/// that run did not reach it.
type OutcomesByRun = Vec<Vec<Outcome>>;

/// Each test's outcome in each run.
fn by_id(runs: &[&Run]) -> BTreeMap<TestId, OutcomesByRun> {
    let mut table: BTreeMap<TestId, OutcomesByRun> = BTreeMap::new();
    for (number, run) in runs.iter().enumerate() {
        for test in &run.tests {
            let row = table.entry(test.id.clone()).or_insert_with(|| vec![Vec::new(); runs.len()]);
            // A test that ran twice within one run counts with its worse outcome.
            row[number] = vec![row[number].pop().map_or(test.outcome, |it| it.max(test.outcome))];
        }
    }
    table
}

/// The functions that have as many cases in each run, but under other ids, with those cases' outcomes.
fn with_changing_ids(table: &BTreeMap<TestId, OutcomesByRun>) -> BTreeMap<TestId, OutcomesByRun> {
    let mut functions: BTreeMap<TestId, OutcomesByRun> = BTreeMap::new();
    for (id, row) in table.iter().filter(|(_, row)| row.iter().any(Vec::is_empty)) {
        let function = TestId::new(id.function());
        let all = functions.entry(function).or_insert_with(|| vec![Vec::new(); row.len()]);
        for (outcomes, more) in all.iter_mut().zip(row) {
            outcomes.extend(more);
        }
    }
    functions.retain(|_, row| row.iter().all(|outcomes| outcomes.len() == row[0].len()));
    for outcomes in functions.values_mut().flatten() {
        outcomes.sort();
    }
    functions
}

/// Each test's outcome in each run. The cases whose ids change share a row, under their function.
fn outcomes(runs: &[&Run]) -> Vec<(TestId, OutcomesByRun)> {
    let mut table = by_id(runs);
    let changing = with_changing_ids(&table);
    table.retain(|id, row| !changing.contains_key(id.function()) || !row.iter().any(Vec::is_empty));
    let mut rows = Vec::from_iter(table.into_iter().chain(changing));
    rows.sort();
    rows
}

/// Under `--twice`, other ids may come from what the first run left, as when it renames the files
/// that cases are made from. So they are a problem unless the list says that they always change.
pub fn changed_ids<'a>(rules: &Rules, runs: impl IntoIterator<Item = &'a Run>) -> Option<Problem> {
    if rules.series != Series::Twice {
        return None;
    }
    let mut functions = Vec::from_iter(with_changing_ids(&by_id(&comparable(runs))).into_keys());
    if let Some(terms) = rules.terms {
        functions.retain(|function| !terms.expect.pinned_cases.contains_key(function));
    }
    if functions.is_empty() {
        return None;
    }
    let number = count(functions.len(), "test");
    let message = format!("the cases of {number} had other ids in the second run");
    let cure = format!("have the tests put back what the cases are made from; {PIN_CHANGING_IDS}");
    Some(Problem::new(Code::NotIdempotent, message).tests(functions).cure(cure))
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
    mixed.retain(|(_, row)| row.iter().any(|outcome| *outcome != row[0]));
    let mixed: Vec<_> = mixed.into_iter().map(|(id, _)| id).collect();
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
        let has_passed = |outcomes: &&Vec<Outcome>| {
            !outcomes.is_empty() && outcomes.iter().all(|outcome| *outcome == Outcome::Passed)
        };
        let passes = row.iter().filter(has_passed).count();
        let interval = clopper_pearson(passes, row.len());
        rates.push(PassRate { id, passes, runs: row.len(), interval });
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
