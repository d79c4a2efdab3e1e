//! Repeats the base's tests that fail on the new code, so that a flaky one counts for nothing. The first
//! repeat also shows which changed functions each of them runs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use super::change::ChangedFiles;
use super::extra_attempts::{Abandoned, ExtraAttempts, Finished};
use super::old_tests::OldTests;
use crate::commands::prove::sources::changed_lines;
use common::count;
use files::path;
use model::{MutantKind, Outcome, Run, TestId};
use tools::runners::{ExtraResults, RunnerOptions};
use verdict::base::lacks_a_name;

/// A test that fails half the time fails this many repeats once in 32 times.
const BY_THEMSELVES: usize = 5;
/// For a test that passes by itself, and so may fail only after another.
const WITH_THE_SUITE: usize = 2;

#[derive(Default)]
pub struct Repeats {
    pub flaky: BTreeSet<TestId>,
    pub causes: BTreeMap<TestId, BTreeSet<String>>,
}

/// Those of `tests` that passed in `run`. A case may have another id in each run.
fn passed<'a>(tests: &BTreeSet<&'a TestId>, run: &Run) -> BTreeSet<&'a TestId> {
    let mut all_passed: HashMap<&str, bool> = HashMap::new();
    for test in &run.tests {
        for name in [test.id.as_str(), test.id.function()] {
            *all_passed.entry(name).or_insert(true) &= test.outcome == Outcome::Passed;
        }
    }
    let has_passed =
        |id: &&TestId| all_passed.get(id.as_str()).or(all_passed.get(id.function())) == Some(&true);
    tests.iter().copied().filter(has_passed).collect()
}

/// Each kind of repeat is made once, and again only within the `budget`.
pub fn repeat(
    change: &ChangedFiles,
    old_tests: &OldTests,
    first: &Finished,
    attempts: &ExtraAttempts,
    budget: Duration,
) -> Result<Repeats, Abandoned> {
    let own = attempts.of_change.tests.iter().filter(|test| test.outcome.is_failure());
    let fail_anyway: HashSet<_> = own.map(|test| &test.id).collect();
    let failed = first.run.tests.iter().filter(|test| {
        let is_load_error = test.failure.as_ref().is_some_and(|failure| failure.is_load_error);
        test.outcome.is_failure() && !is_load_error && !lacks_a_name(test)
    });
    let mut doubtful: BTreeSet<_> =
        failed.map(|it| &it.id).filter(|id| !fail_anyway.contains(id)).collect();
    let mut repeats = Repeats::default();
    if doubtful.is_empty() {
        return Ok(repeats);
    }
    report::say(&format!(
        "sealrun: repeating {}, in case of flakiness",
        count(doubtful.len(), "failed test")
    ));
    let started = Instant::now();
    let variant = old_tests.variant(&attempts.folder())?;
    let can_choose = first.extra_results.is_some();
    if can_choose {
        let lines = changed_code(change)?;
        let (mut passed_once, mut failed_once) = (BTreeSet::new(), BTreeSet::new());
        for round in 0..BY_THEMSELVES {
            let only = Some(doubtful.iter().copied().cloned().collect());
            let mutate = if round == 0 { lines.keys().cloned().collect() } else { Vec::new() };
            let options = RunnerOptions {
                only,
                mutate,
                in_order: true,
                keep_going: true,
                ..Default::default()
            };
            let again = attempts.brief(&variant, options)?;
            if round == 0
                && let Some(extra_results) = &again.extra_results
            {
                repeats.causes = causes(&lines, extra_results);
            }
            let passed = passed(&doubtful, &again.run);
            failed_once.extend(&doubtful - &passed);
            passed_once.extend(passed);
            if started.elapsed() > budget || &passed_once & &failed_once == doubtful {
                break;
            }
        }
        repeats.flaky.extend(passed_once.intersection(&failed_once).copied().cloned());
        doubtful = &passed_once - &failed_once;
    }
    for round in 1..=WITH_THE_SUITE {
        if doubtful.is_empty() || round > 1 && started.elapsed() > budget {
            break;
        }
        let again =
            attempts.shown(&variant, &format!("base-tests-again-{round}"), Default::default())?;
        let passed = passed(&doubtful, &again.run);
        doubtful = &doubtful - &passed;
        repeats.flaky.extend(passed.into_iter().cloned());
    }
    Ok(repeats)
}

/// The lines of the code's modules that have changed, or that stand beside what was removed.
fn changed_code(change: &ChangedFiles) -> common::Result<BTreeMap<String, BTreeSet<u32>>> {
    let edited = change.edited_modules(false)?.into_iter();
    let kept = edited.filter(|(name, _)| change.repository.root.join(name).is_file());
    let lines = |before: &str, now: &str| changed_lines(before.as_bytes(), now.as_bytes(), true);
    Ok(kept.map(|(name, text)| (path::text(name), lines(&text.before, &text.now))).collect())
}

fn causes(
    changed: &BTreeMap<String, BTreeSet<u32>>,
    traced: &ExtraResults,
) -> BTreeMap<TestId, BTreeSet<String>> {
    // For each line of a changed function, the place at which that function starts.
    let mut functions = HashMap::new();
    for (file, (_, mutations)) in &traced.mutations {
        let Some(lines) = changed.get(file) else { continue };
        for body in mutations.iter().filter(|mutation| mutation.kind == MutantKind::Body) {
            let (first, last) = body.reach;
            if lines.range(body.function..=last.max(body.function)).next().is_some() {
                functions.extend((first..=last).map(|line| ((file, line), body.place.to_string())));
            }
        }
    }
    let mut causes = BTreeMap::new();
    for reach in &traced.reach {
        let lines =
            reach.lines.iter().flat_map(|(file, lines)| lines.iter().map(move |it| (file, *it)));
        let reached = lines.filter_map(|line| functions.get(&line).cloned()).collect();
        causes.extend(reach.id.clone().map(|id| (id, reached)));
    }
    causes
}
