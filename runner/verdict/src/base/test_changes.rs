//! Works out what a change did to each of its base's tests.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Findings;
use crate::judgement;
use common::count;
use model::comparison::{Check, Outline};
use model::{Outcome, Run, Test, TestId};

/// The share of a test's words that another must have, to be that test in a new form.
const ALIKE: f64 = 0.7;

pub struct ComparedRuns<'a> {
    /// The change's tests on its own code.
    pub own: &'a Run,
    /// The base's tests.
    pub on_new_code: &'a Run,
    pub on_old_code: Option<&'a Run>,
    /// Whether the change has replaced a golden artifact. The run on the old code had the new one too,
    /// so a test may have failed there for the change's sake.
    pub has_another_model: bool,
}

type ById<'a> = BTreeMap<&'a TestId, &'a Test>;

/// A test that ran in several sessions counts with its worst outcome.
fn by_id(run: &Run) -> ById<'_> {
    let mut tests = Vec::from_iter(&run.tests);
    tests.sort_by_key(|test| test.outcome);
    tests.into_iter().map(|test| (&test.id, test)).collect()
}

fn is_as_strict(new: &Check, old: &Check) -> bool {
    new.form == old.form && new.bounds.iter().zip(&old.bounds).all(|(new, old)| new <= old)
}

/// A case stays the same when its function gains a parameter.
fn is_same_case(old: &Outline, new: &Outline) -> bool {
    old.parameters == new.parameters || !old.values.is_empty() && old.values.is_subset(&new.values)
}

/// The checks of `old` that have no counterpart in `new`, and those of `new` that are left over.
fn unmatched<'a>(old: &'a Outline, new: &'a Outline) -> (Vec<&'a Check>, Vec<&'a Check>) {
    let (mut lost, mut spare) = (Vec::from_iter(&old.checks), Vec::from_iter(&new.checks));
    // Equal checks are paired first, so that a loose one does not take a strict one's counterpart.
    for fits in
        [|new: &Check, old: &Check| new.form == old.form && new.bounds == old.bounds, is_as_strict]
    {
        lost.retain(|old| {
            spare.iter().position(|new| fits(new, old)).map(|at| spare.remove(at)).is_none()
        });
    }
    (lost, spare)
}

/// The change's tests, arranged for finding what became of an old one.
#[derive(Default)]
struct Successors<'a> {
    by_id: ById<'a>,
    /// The tests that are new, or whose code has changed.
    changed: Vec<&'a Test>,
    /// Those of them that are new, by their own names, and by their code and parameters.
    by_name: HashMap<&'a str, Vec<&'a Test>>,
    by_code: HashMap<(&'a str, Option<&'a str>), &'a Test>,
    /// The new tests without an outline that no old one has been paired with, by their classes.
    unclaimed: HashMap<&'a str, Vec<&'a Test>>,
    /// The new cases of each function, which take the places of cases whose values are not known.
    new_cases: HashMap<&'a str, Vec<&'a Test>>,
}

impl<'a> Successors<'a> {
    fn new(own: &'a Run, old: &ById) -> Self {
        let mut all = Self { by_id: by_id(own), ..Self::default() };
        for test in all.by_id.values().copied() {
            let before = old.get(&test.id);
            if before.is_some_and(|before| before.outline == test.outline) {
                continue;
            }
            all.changed.push(test);
            let (classes, name) = test.id.split_name();
            match &test.outline {
                Some(outline) => {
                    for code in [&outline.code, &outline.nameless] {
                        all.by_code.insert((code, outline.parameters.as_deref()), test);
                    }
                    all.new_cases
                        .entry(&outline.function)
                        .or_default()
                        .extend(before.is_none().then_some(test));
                }
                None => all.unclaimed.entry(classes).or_default().push(test),
            }
            all.by_name.entry(name).or_default().extend(before.is_none().then_some(test));
        }
        all
    }

    fn of(&mut self, old: &Test) -> Option<&'a Test> {
        let (classes, name) = old.id.split_name();
        let same = self.by_id.get(&old.id).copied();
        let Some(outline) = old.outline.as_deref() else {
            let moved = || self.by_name.get_mut(name)?.pop();
            return same.or_else(moved).or_else(|| self.unclaimed.get_mut(classes)?.pop());
        };
        let with_code =
            |code: &str| self.by_code.get(&(code, outline.parameters.as_deref())).copied();
        let copied = || with_code(&outline.code);
        // With nothing but names in it, a test looks like many others.
        let renamed = || {
            with_code(&outline.nameless)
                .filter(|_| outline.words.iter().any(|word| !word.starts_with(char::is_alphabetic)))
        };
        let likeness = |new: &&Test| {
            let shared =
                new.outline.iter().flat_map(|new| new.words.intersection(&outline.words)).count();
            shared as f64 / outline.words.len().max(1) as f64
        };
        let best = |tests: &[&'a Test]| {
            tests.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        };
        let moved = || best(self.by_name.get(name)?).filter(|new| likeness(new) >= ALIKE / 2.0);
        if let Some(found) = same.or_else(copied).or_else(moved).or_else(renamed) {
            return Some(found);
        }
        let cases = self.new_cases.get_mut(&*outline.function);
        match (cases, &outline.parameters) {
            (Some(cases), None) if !cases.is_empty() => return cases.pop(),
            (Some(cases), _) => {
                let has_them =
                    |case: &&&Test| case.outline.iter().any(|new| is_same_case(outline, new));
                if let Some(case) = cases.iter().find(has_them) {
                    return Some(case);
                }
            }
            (None, _) => {}
        }
        // Another case of the same function is alike in all but what matters.
        let is_other =
            |new: &Outline| outline.parameters.is_none() || new.function != outline.function;
        let may_be_it = |new: &&Test| {
            new.outline.as_deref().is_some_and(|new| {
                is_other(new) && unmatched(outline, new).0.len() * 2 <= outline.checks.len()
            })
        };
        let alike: Vec<_> = self
            .changed
            .iter()
            .copied()
            .filter(|new| likeness(new) >= ALIKE)
            .filter(may_be_it)
            .collect();
        best(&alike)
    }
}

/// What happened to one test.
enum TestChange {
    /// Its kind, what to say of the test, and what the id of the finding must cover.
    Found(&'static str, String, String),
    /// It does not run on the new code, and its successor asserts no less.
    Ported,
    Harmless,
}

/// `again` is `old` as it ran on the new code, if it did.
fn judge(old: &Test, again: Option<&Test>, new: Option<&Test>) -> TestChange {
    let Some(new) = new else {
        return TestChange::Found("test-gone", "is gone, with no successor".into(), String::new());
    };
    let outlines = old.outline.as_deref().zip(new.outline.as_deref());
    let code = new
        .outline
        .as_ref()
        .map_or(String::new(), |new| format!("{} {:?}", new.code, new.parameters));
    let found = |kind, what: String| TestChange::Found(kind, what, code.clone());
    let now = if new.id == old.id { String::new() } else { format!(" as {}", new.id) };
    let had_passed = old.outcome == Outcome::Passed;
    if had_passed && new.outcome.is_skip() {
        return found("test-skips", format!("passed at the base, and is now {}{now}", new.outcome));
    }
    let (lost, spare) = outlines.map(|(old, new)| unmatched(old, new)).unwrap_or_default();
    let failure =
        again.filter(|again| again.outcome.is_failure()).map(|again| again.failure.as_ref());
    if had_passed && (again.is_none() || failure.is_some()) {
        let (stopped, is_missing_name) = match failure {
            None => ("it does not load", true),
            Some(None) => ("it failed", false),
            Some(Some(failure)) => (&*failure.summary, failure.is_missing_name),
        };
        let is_same_case = outlines.is_some_and(|(old, new)| is_same_case(old, new));
        return match lost.first() {
            _ if !is_missing_name || !is_same_case => found(
                "test-fails",
                format!("passed at the base, and fails on the new code: {stopped}"),
            ),
            Some(check) => {
                found("test-weaker", format!("checked `{}`, and no longer does{now}", check.text))
            }
            None => TestChange::Ported,
        };
    }
    // The old test still passes, so only what is sure to be weaker is worth a reviewer's time.
    let mut pairs = lost.iter().flat_map(|old| spare.iter().map(move |new| (old, new)));
    match (pairs.find(|(old, new)| old.form == new.form), lost.first()) {
        (Some((old, new)), _) => found(
            "test-weaker",
            format!("checked `{}`, and now checks `{}`{now}", old.text, new.text),
        ),
        (None, Some(old)) if outlines.is_some_and(|(_, new)| new.checks.is_empty()) => {
            found("test-weaker", format!("checked `{}`, and now checks nothing{now}", old.text))
        }
        _ => TestChange::Harmless,
    }
}

/// Returns the ids of the tests that it has judged.
pub fn find(runs: &ComparedRuns, findings: &mut Findings) -> BTreeSet<TestId> {
    let again = by_id(runs.on_new_code);
    let at_base = runs.on_old_code.map(by_id).unwrap_or_default();
    let is_whole = |run: &Run| judgement::judge(run).has_run_every_test();
    if !is_whole(runs.on_new_code) && !runs.on_old_code.is_some_and(is_whole)
        || runs.on_new_code.timed_out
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
    let mut successors = Successors::new(runs.own, &old);
    let (mut groups, mut ported) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for test in old.values() {
        match judge(test, again.get(&test.id).copied(), successors.of(test)) {
            TestChange::Found(kind, what, value) => {
                let function =
                    test.outline.as_ref().map_or(test.id.as_str(), |outline| &outline.function);
                groups.entry((function, kind)).or_default().push((&test.id, what, value));
            }
            TestChange::Ported => ported.push(&test.id),
            TestChange::Harmless => {}
        }
    }
    // The cases of one function make one finding.
    for ((function, kind), cases) in groups {
        let (id, what, _) = &cases[0];
        let (subject, more) = match cases.len() - 1 {
            0 => (id.as_str(), String::new()),
            others => (function, format!(", like {} of it,", count(others, "other case"))),
        };
        let values = cases.iter().map(|(id, _, value)| {
            if cases.len() > 1 { format!("{id} {value}\0") } else { value.clone() }
        });
        findings.add(kind, subject, &values.collect::<String>(), format!("{id}{more} {what}"));
    }
    findings.notices.extend(ported.first().map(|first| {
        format!(
            "{} of the base, such as {first}, needed a name or signature that has changed; the new \
             versions assert no less",
            count(ported.len(), "test")
        )
    }));
    old.into_keys().cloned().collect()
}
