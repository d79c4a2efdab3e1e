//! Holds the tests that ran, and those that skipped, against the list in `expect.tests`.

use std::collections::{BTreeMap, BTreeSet};

use crate::Problem;
use common::count;
use model::expect::Expect;
use model::{Code, Run, TestId};

const PIN: &str = "if that is meant, update `expect.tests`; `sealrun pin` writes its list";
const PIN_OR_ALLOW: &str = "add them with `sealrun pin`, or let new tests pass with \
                            `expect.allow_new_tests = true` in sealrun.toml";

pub fn problems(expect: &Expect, run: &Run) -> Vec<Problem> {
    let Some(listed) = &expect.tests else { return Vec::new() };
    let ran: BTreeSet<_> = run.tests.iter().map(|test| &test.id).collect();
    let missing: BTreeSet<_> = listed.iter().filter(|id| !ran.contains(id)).cloned().collect();
    let unlisted = if expect.allow_new_tests { Vec::new() } else { unlisted(expect, run) };
    let mut problems = Vec::new();
    for (tests, what, cure) in [
        (Vec::from_iter(missing), "in `expect.tests` did not run", PIN),
        (unlisted, "ran that `expect.tests` does not list", PIN_OR_ALLOW),
        (run.duplicates(), "ran more than once", "give each test its own name, and run it once"),
    ] {
        if !tests.is_empty() {
            let message = format!("{} {what}", count(tests.len(), "test"));
            problems.push(Problem::new(Code::TestSet, message).tests(tests).cure(cure));
        }
    }
    problems.extend(missing_sessions(expect, run));
    problems.extend(other_counts(expect, run));
    problems
}

/// Says how many tests `expect.allow_new_tests` has let through.
pub fn notice(expect: &Expect, run: &Run) -> Option<String> {
    if !expect.allow_new_tests {
        return None;
    }
    let counts = counts(expect, run).into_iter();
    let new_cases: usize = counts.map(|it| it.ran.saturating_sub(it.pinned)).sum();
    match unlisted(expect, run).len() + new_cases {
        0 => None,
        1 => Some("1 test is not in `expect.tests` yet; `sealrun pin` adds it".into()),
        new => Some(format!("{new} tests are not in `expect.tests` yet; `sealrun pin` adds them")),
    }
}

/// If more cases of a counted function skip than may, nothing tells which are new, so all are named.
pub fn unexpected_skips(expect: &Expect, run: &Run) -> Vec<TestId> {
    let skipped = run.tests.iter().filter(|test| test.outcome.is_skip()).map(|test| &test.id);
    let mut skipped: Vec<_> = skipped.filter(|id| !expect.allows_skip(id)).cloned().collect();
    let mut by_function = by_counted_function(expect, &skipped);
    by_function.retain(|function, skips| *skips > expect.pinned_cases[*function].may_skip);
    skipped.retain(|id| expect.counted_function(id).is_none_or(|it| by_function.contains_key(it)));
    skipped
}

/// The tests that ran, and that the list has neither by their ids nor by their function.
fn unlisted(expect: &Expect, run: &Run) -> Vec<TestId> {
    let Some(listed) = &expect.tests else { return Vec::new() };
    let listed = BTreeSet::from_iter(listed);
    let ran: BTreeSet<_> = run.tests.iter().map(|test| &test.id).collect();
    let others = ran.difference(&listed).copied();
    others.filter(|id| expect.counted_function(id).is_none()).cloned().collect()
}

/// A test that did not run at all is left to `test_set`.
fn missing_sessions(expect: &Expect, run: &Run) -> Option<Problem> {
    if expect.pinned_sessions.is_empty() {
        return None;
    }
    let ran = run.sessions();
    let counts = expect.pinned_sessions.iter();
    let counts = counts.filter_map(|(id, pinned)| Some((id, pinned, ran.get(id)?)));
    let short: Vec<_> = counts.filter(|(_, pinned, found)| found < pinned).collect();
    let (_, pinned, found) = short.first()?;
    let message = format!(
        "{} ran in fewer sessions than `expect.tests` has, the first in {found} of {pinned}",
        count(short.len(), "test")
    );
    let tests = short.iter().map(|(id, ..)| (*id).clone()).collect();
    Some(Problem::new(Code::TestSet, message).tests(tests).cure(PIN))
}

/// How many of `ids` belong to each function that the list pins by its number of cases.
fn by_counted_function<'a, 'b>(
    expect: &'a Expect,
    ids: impl IntoIterator<Item = &'b TestId>,
) -> BTreeMap<&'a TestId, usize> {
    let mut counts = BTreeMap::new();
    for function in ids.into_iter().filter_map(|id| expect.counted_function(id)) {
        *counts.entry(function).or_default() += 1;
    }
    counts
}

struct CaseCount<'a> {
    function: &'a TestId,
    pinned: usize,
    ran: usize,
}

fn counts<'a>(expect: &'a Expect, run: &Run) -> Vec<CaseCount<'a>> {
    let found = by_counted_function(expect, run.tests.iter().map(|test| &test.id));
    let mut counts = Vec::new();
    for (function, cases) in &expect.pinned_cases {
        let ran = found.get(function).copied().unwrap_or(0);
        counts.push(CaseCount { function, pinned: cases.count, ran });
    }
    counts
}

fn other_counts(expect: &Expect, run: &Run) -> Vec<Problem> {
    let (mut fewer, mut more) = (Vec::new(), Vec::new());
    for cases in counts(expect, run) {
        if cases.ran < cases.pinned {
            fewer.push(cases);
        } else if cases.ran > cases.pinned && !expect.allow_new_tests {
            more.push(cases);
        }
    }
    let mut problems = Vec::new();
    for (wrong, how, cure) in [(fewer, "fewer", PIN), (more, "more", PIN_OR_ALLOW)] {
        let Some(CaseCount { pinned, ran, .. }) = wrong.first() else { continue };
        let message = format!(
            "{} ran with {how} cases than `expect.tests` has, the first with {ran} in place of {pinned}",
            count(wrong.len(), "test")
        );
        let functions = wrong.iter().map(|cases| cases.function.clone()).collect();
        problems.push(Problem::new(Code::TestSet, message).tests(functions).cure(cure));
    }
    problems
}
