//! Works out what a change did to each of its base's tests.

use std::collections::{BTreeMap, BTreeSet};

use super::Findings;
use super::successors::{ById, Successors, is_same_case, unmatched};
use crate::judgement;
use common::count;
use model::comparison::Check;
use model::{Outcome, Run, Test, TestId};

pub struct ComparedRuns<'a> {
    /// The change's tests on its own code.
    pub of_change: &'a Run,
    /// The base's tests on the change's code.
    pub on_new_code: &'a Run,
    pub on_old_code: Option<&'a Run>,
    /// Whether the change has replaced a golden artifact. The run on the old code had the new one too,
    /// so a test may have failed there for the change's sake.
    pub has_another_model: bool,
}

/// A test that ran in several sessions counts with its worst outcome.
fn by_id(run: &Run) -> ById<'_> {
    let mut tests = Vec::from_iter(&run.tests);
    tests.sort_by_key(|test| test.outcome);
    tests.into_iter().map(|test| (&test.id, test)).collect()
}

/// What happened to one test.
enum TestChange {
    /// The kind of the finding, and what it says of the test.
    Found(&'static str, String),
    /// It does not run on the new code, and its successor asserts no less.
    Ported,
    Harmless,
}

/// `again` is `old` as it ran on the new code, if it did, and `new` is its successor.
fn judge(old: &Test, again: Option<&Test>, new: Option<&Test>) -> TestChange {
    use TestChange::{Found, Harmless, Ported};
    let Some(new) = new else { return Found("test-gone", "is gone, with no successor".into()) };
    let now = if new.id == old.id { String::new() } else { format!(" as {}", new.id) };
    let had_passed = old.outcome == Outcome::Passed;
    if had_passed && new.outcome.is_skip() {
        return Found("test-skips", format!("passed at the base, and is now {}{now}", new.outcome));
    }
    let outlines = old.outline.as_deref().zip(new.outline.as_deref());
    let (lost, spare) = outlines.map(|(old, new)| unmatched(old, new)).unwrap_or_default();
    let weaker = |old: &Check, how: &str| {
        Found("test-weaker", format!("checked `{}`, and {how}{now}", old.text))
    };
    if had_passed && again.is_none_or(|again| again.outcome.is_failure()) {
        let (cause, is_missing_name) = match again.map(|again| &again.failure) {
            None => ("it does not load", true),
            Some(None) => ("it failed", false),
            Some(Some(failure)) => (failure.summary.as_str(), failure.is_missing_name),
        };
        if is_missing_name && outlines.is_some_and(|(old, new)| is_same_case(old, new)) {
            return lost.first().map_or(Ported, |check| weaker(check, "no longer does"));
        }
        let what = format!("passed at the base, and fails on the new code: {cause}");
        return Found("test-fails", what);
    }
    // The old test still passes, so only what is sure to be weaker is worth a reviewer's time.
    for old in &lost {
        if let Some(new) = spare.iter().find(|new| new.form == old.form) {
            return weaker(old, &format!("now checks `{}`", new.text));
        }
    }
    let checks_nothing = outlines.is_some_and(|(_, new)| new.checks.is_empty());
    match lost.first() {
        Some(old) if checks_nothing => weaker(old, "now checks nothing"),
        _ => Harmless,
    }
}

/// Returns the ids of the tests that it has judged.
pub fn find(runs: &ComparedRuns, findings: &mut Findings) -> BTreeSet<TestId> {
    let again = by_id(runs.on_new_code);
    let at_base = runs.on_old_code.map(by_id).unwrap_or_default();
    let is_whole = |run: &Run| judgement::judge(run).has_run_every_test();
    let on_new_code = judgement::judge(runs.on_new_code);
    if !on_new_code.has_run_every_test() && !runs.on_old_code.is_some_and(is_whole)
        || on_new_code.has_timed_out()
    {
        let message =
            "the base's tests do not run to their end, so it is not known what became of them";
        findings.add("test-fails", "", "", message.into());
    }
    // A file that does not load on the new code is listed as a test, and hides the real ones.
    let files: BTreeSet<_> = at_base.keys().filter_map(|id| id.file()).collect();
    let only_again = again
        .values()
        .filter(|test| !at_base.contains_key(&test.id) && !files.contains(test.id.as_str()));
    // A test that fails on the new code is taken to have passed at the base, unless a run of the old
    // code with the old model shows otherwise.
    let as_passed = |test: &Test| {
        let outcome = if test.outcome.is_failure() { Outcome::Passed } else { test.outcome };
        Test { outcome, ..test.clone() }
    };
    let mut assumed: Vec<_> = only_again.map(|test| as_passed(test)).collect();
    if runs.has_another_model {
        assumed.extend(at_base.values().map(|test| as_passed(test)));
    }
    let mut old = at_base;
    old.extend(assumed.iter().map(|test| (&test.id, test)));
    let mut successors = Successors::new(by_id(runs.of_change), &old);
    // The cases of one function make one finding of each kind.
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mut ported = Vec::new();
    for test in old.values() {
        let successor = successors.of(test);
        match judge(test, again.get(&test.id).copied(), successor) {
            TestChange::Found(kind, what) => {
                let function = test.outline.as_ref().map_or(test.id.as_str(), |it| &it.function);
                // The id of the finding covers the successor's code.
                let new = successor.and_then(|new| new.outline.as_ref());
                let code =
                    new.map_or(String::new(), |it| format!("{} {:?}", it.code, it.parameters));
                groups.entry((function, kind)).or_default().push((&test.id, what, code));
            }
            TestChange::Ported => ported.push(&test.id),
            TestChange::Harmless => {}
        }
    }
    for ((function, kind), cases) in groups {
        let (id, what, code) = &cases[0];
        if cases.len() == 1 {
            findings.add(kind, id, code, format!("{id} {what}"));
        } else {
            let all: String = cases.iter().map(|(id, _, code)| format!("{id} {code}\0")).collect();
            let others = count(cases.len() - 1, "other case");
            findings.add(kind, function, &all, format!("{id}, like {others} of it, {what}"));
        }
    }
    if let Some(first) = ported.first() {
        findings.notices.push(format!(
            "{} of the base, such as {first}, needed a name or signature that has changed; the new \
             versions assert no less",
            count(ported.len(), "test")
        ));
    }
    old.into_keys().cloned().collect()
}
