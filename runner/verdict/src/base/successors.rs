//! Finds the test that has taken the place of one of the base's, though it was moved, renamed or edited.

use std::collections::{BTreeMap, HashMap};

use model::comparison::{Check, Outline};
use model::{Test, TestId};

/// The share of a test's words that another must have, to be that test in a new form.
const ALIKE: f64 = 0.7;
/// An old test is compared with at most this many new ones, so that the time grows as the suite does.
const MOST_CANDIDATES: usize = 64;

pub type ById<'a> = BTreeMap<&'a TestId, &'a Test>;

/// A test that ran in several sessions counts with its worst outcome.
pub fn by_id<'a>(tests: impl IntoIterator<Item = &'a Test>) -> ById<'a> {
    let mut tests = Vec::from_iter(tests);
    tests.sort_by_key(|test| test.outcome);
    tests.into_iter().map(|test| (&test.id, test)).collect()
}

/// A case stays the same when its function gains a parameter.
pub fn is_same_case(old: &Outline, new: &Outline) -> bool {
    old.parameters == new.parameters || !old.values.is_empty() && old.values.is_subset(&new.values)
}

/// The checks of `old` that have no counterpart in `new`, and those of `new` that are left over.
pub fn unmatched<'a>(old: &'a Outline, new: &'a Outline) -> (Vec<&'a Check>, Vec<&'a Check>) {
    let is_equal = |new: &Check, old: &Check| new.bounds == old.bounds;
    let is_as_strict =
        |new: &Check, old: &Check| new.bounds.iter().zip(&old.bounds).all(|(new, old)| new <= old);
    let (mut lost, mut spare) = (Vec::from_iter(&old.checks), Vec::from_iter(&new.checks));
    // Equal checks are paired first, so that a loose one does not take a strict one's counterpart.
    for fits in [is_equal, is_as_strict] {
        for old in std::mem::take(&mut lost) {
            if let Some(at) = spare.iter().position(|new| new.form == old.form && fits(new, old)) {
                spare.remove(at);
            } else {
                lost.push(old);
            }
        }
    }
    (lost, spare)
}

fn source(test: &Test) -> Option<(&str, Option<&str>)> {
    test.outline.as_deref().map(|outline| (outline.code.as_str(), outline.parameters.as_deref()))
}

/// The share of the words of `old` that `new` has too.
fn likeness(old: &Outline, new: &Test) -> f64 {
    let shared = new.outline.as_ref().map_or(0, |new| new.words.intersection(&old.words).count());
    shared as f64 / old.words.len().max(1) as f64
}

fn most_alike<'a>(old: &Outline, tests: impl Iterator<Item = &'a Test>) -> Option<&'a Test> {
    tests.max_by(|a, b| likeness(old, a).total_cmp(&likeness(old, b)))
}

/// The change's tests, arranged for finding what became of an old one.
#[derive(Default)]
pub struct Successors<'a> {
    by_id: ById<'a>,
    /// The tests that are new, or whose code has changed, by each of their words.
    by_word: HashMap<&'a str, Vec<&'a Test>>,
    /// Those of them that are new, by their own names.
    by_name: HashMap<&'a str, Vec<&'a Test>>,
    /// Those of them that have an outline, by their code and parameters.
    by_code: HashMap<(&'a str, Option<&'a str>), &'a Test>,
    /// The new tests without an outline that no old one has been paired with, by their classes.
    unclaimed: HashMap<&'a str, Vec<&'a Test>>,
    /// The new cases of each function, which take the places of cases whose values are not known.
    new_cases: HashMap<&'a str, Vec<&'a Test>>,
    /// The same, by the function and each of their values.
    by_value: HashMap<(&'a str, &'a str), Vec<&'a Test>>,
}

impl<'a> Successors<'a> {
    pub fn new(new: ById<'a>, old: &ById) -> Self {
        let mut all = Self { by_id: new, ..Self::default() };
        for test in all.by_id.values().copied() {
            let before = old.get(&test.id);
            if before.is_some_and(|before| source(before) == source(test)) {
                continue;
            }
            let (classes, name) = test.id.split_name();
            if before.is_none() {
                all.by_name.entry(name).or_default().push(test);
            }
            let Some(outline) = &test.outline else {
                all.unclaimed.entry(classes).or_default().push(test);
                continue;
            };
            for code in [&outline.code, &outline.nameless] {
                all.by_code.insert((code, outline.parameters.as_deref()), test);
            }
            for word in &outline.words {
                all.by_word.entry(word).or_default().push(test);
            }
            if before.is_none() {
                all.new_cases.entry(&outline.function).or_default().push(test);
                for value in &outline.values {
                    all.by_value.entry((&outline.function, value)).or_default().push(test);
                }
            }
        }
        all
    }

    pub fn of(&mut self, old: &Test) -> Option<&'a Test> {
        if let Some(same) = self.by_id.get(&old.id) {
            return Some(same);
        }
        let (classes, name) = old.id.split_name();
        let Some(outline) = &old.outline else {
            let moved = self.by_name.get_mut(name).and_then(Vec::pop);
            return moved.or_else(|| self.unclaimed.get_mut(classes)?.pop());
        };
        self.with_code(outline, &outline.code)
            .or_else(|| self.moved(outline, name))
            .or_else(|| self.renamed(outline))
            .or_else(|| self.new_case(outline))
            .or_else(|| self.edited(outline))
    }

    fn with_code(&self, old: &Outline, code: &str) -> Option<&'a Test> {
        self.by_code.get(&(code, old.parameters.as_deref())).copied()
    }

    fn moved(&self, old: &Outline, name: &str) -> Option<&'a Test> {
        let best = most_alike(old, self.by_name.get(name)?.iter().copied().take(MOST_CANDIDATES));
        best.filter(|new| likeness(old, new) >= ALIKE / 2.0)
    }

    fn renamed(&self, old: &Outline) -> Option<&'a Test> {
        // With nothing but names in it, a test looks like many others.
        let has_constants = old.words.iter().any(|word| !word.starts_with(char::is_alphabetic));
        if has_constants { self.with_code(old, &old.nameless) } else { None }
    }

    fn new_case(&mut self, old: &Outline) -> Option<&'a Test> {
        let function = old.function.as_str();
        if old.parameters.is_none() {
            return self.new_cases.get_mut(function)?.pop();
        }
        let sharing =
            old.values.iter().filter_map(|it| self.by_value.get(&(function, it.as_str())));
        let cases = sharing.min_by_key(|cases| cases.len())?;
        cases.iter().copied().find(|case| case.outline.iter().any(|new| is_same_case(old, new)))
    }

    fn edited(&self, old: &Outline) -> Option<&'a Test> {
        let may_succeed = |new: &Outline| {
            // Another case of the same function is alike in all but what matters.
            let is_other_case = old.parameters.is_some() && new.function == old.function;
            !is_other_case && unmatched(old, new).0.len() * 2 <= old.checks.len()
        };
        // The tests that share its rarest words are the likeliest.
        let mut sharing =
            Vec::from_iter(old.words.iter().filter_map(|it| self.by_word.get(it.as_str())));
        sharing.sort_by_key(|tests| tests.len());
        let candidates = sharing.into_iter().flatten().copied().take(MOST_CANDIDATES);
        let alike = candidates.filter(|new| likeness(old, new) >= ALIKE);
        most_alike(old, alike.filter(|new| new.outline.as_deref().is_some_and(may_succeed)))
    }
}
