//! Finds the tests whose ids change from run to run, and pins them by their number of cases.

use std::collections::{BTreeMap, BTreeSet};

use super::listing::{CaseIds, Clock, without_suffix};
use common::{Result, count};
use model::expect::Cases;
use model::expect::list::List;
use model::{Run, TestId};

/// A value that is drawn from a few can come up twice, so one listing that agrees is not enough.
const MOST_PLAIN_LISTINGS: usize = 2;

#[derive(Default)]
pub struct ChangingIds {
    /// Each such function, with those of its ids that were the same every time.
    functions: BTreeMap<TestId, BTreeSet<TestId>>,
    pub warnings: Vec<String>,
}

/// `list` collects the tests again. Where no id changes, it is called at most once.
pub fn find(run: &Run, mut list: impl FnMut(Clock) -> Result<CaseIds>) -> Result<ChangingIds> {
    let mut found = ChangingIds::default();
    let pinned = CaseIds::of(run);
    if pinned.functions().next().is_none() {
        return Ok(found);
    }
    let later = list(Clock::Later)?;
    let mut open = Vec::from_iter(pinned.functions().filter(|it| pinned.ids(it) != later.ids(it)));
    let mut with_other_cases_later = Vec::new();
    // The files may have been edited since the run, so two fresh listings must differ as well.
    for _ in 0..MOST_PLAIN_LISTINGS {
        if open.is_empty() {
            break;
        }
        let now = list(Clock::Real)?;
        for function in std::mem::take(&mut open) {
            let [first, later, now] = [&pinned, &later, &now].map(|listing| listing.ids(function));
            // A module may refuse to load on a later date.
            let other = if later.len() == first.len() { later } else { first };
            if now.len() == first.len() && now != other {
                let is_steady =
                    |id: &&TestId| other.binary_search(id).is_ok() && now.binary_search(id).is_ok();
                let steady = first.iter().filter(is_steady).cloned().collect();
                found.functions.insert(function.clone(), steady);
            } else if now == first {
                with_other_cases_later.push(function);
            } else {
                open.push(function);
            }
        }
    }
    for (functions, when, outlook) in [
        (open, "now than in that run", "make a new run, and pin that"),
        (with_other_cases_later, "or none on a later date", "the list may not hold then"),
    ] {
        if let Some(first) = functions.first() {
            let number = count(functions.len(), "test");
            let warning = format!("{number}, such as {first}, had other cases {when}; {outlook}");
            found.warnings.push(warning);
        }
    }
    Ok(found)
}

impl ChangingIds {
    /// Puts a count in place of these functions' ids in `new`, which is the list of `run`. What `old`
    /// counts stays counted, since ids that change can be the same by chance.
    pub fn count_cases(mut self, run: &Run, old: &List, new: &mut List) {
        for function in old.cases.keys() {
            if !self.functions.contains_key(function) {
                let named = old.skips.iter().filter(|id| id.function() == function.as_str());
                let steady = named.map(without_suffix).collect();
                self.functions.insert(function.clone(), steady);
            }
        }
        for test in &run.tests {
            let Some((function, steady)) = self.functions.get_key_value(test.id.function()) else {
                continue;
            };
            let Cases { count, may_skip } = new.cases.entry(function.clone()).or_default();
            *count += 1;
            // A skip that keeps its id is pinned by it, so that no other case can skip in its place.
            if test.outcome.is_skip() && steady.contains(&without_suffix(&test.id)) {
                continue;
            }
            *may_skip += usize::from(test.outcome.is_skip());
            new.tests.remove(&test.id);
            new.skips.remove(&test.id);
            new.sessions.remove(&test.id);
            if let Some(causes) = new.causes.remove(&test.id) {
                new.causes.insert(function.clone(), causes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use model::expect::list;
    use model::{Outcome, Test};

    /// The run of these cases of `f::t`. One that ends with `!` skips.
    fn run(cases: &str) -> Run {
        let test = |case: &str| {
            let outcome = if case.ends_with('!') { Outcome::Skipped } else { Outcome::Passed };
            Test::new(TestId::new(format!("f::t[{}]", case.trim_end_matches('!'))), outcome)
        };
        let mut tests = vec![Test::new(TestId::new("f::plain"), Outcome::Passed)];
        tests.extend(cases.split_whitespace().map(test));
        Run { tests, ..Run::default() }
    }

    /// The lines for `f::t` in the new list, and the warnings. Every one of `listings` must be asked for.
    fn pin(old: &str, cases: &str, listings: &[&str]) -> (String, Vec<String>) {
        let (pinned, mut listings) = (run(cases), listings.iter());
        let list = |_| Ok(CaseIds::of(&run(listings.next().expect("no further listing"))));
        let found = find(&pinned, list).expect("listed");
        assert_eq!(listings.next(), None);
        let warnings = found.warnings.clone();
        let skips = pinned.tests.iter().filter(|test| test.outcome.is_skip());
        let mut new = List {
            tests: pinned.tests.iter().map(|test| test.id.clone()).collect(),
            skips: skips.map(|test| test.id.clone()).collect(),
            ..List::default()
        };
        let old = list::parse(&format!("# sealrun test list, format 3\n{old}")).expect("valid");
        found.count_cases(&pinned, &old, &mut new);
        (Vec::from_iter(list::write(&new).lines().skip(2)).join("; "), warnings)
    }

    #[test]
    fn only_a_function_whose_ids_change_is_counted() {
        for (cases, listings, lines) in [
            ("", &[][..], ""),
            ("a b", &["b a"], "f::t[a]; f::t[b]"),
            ("a monday", &["a tuesday", "a monday"], "2 cases of f::t"),
            ("a 1", &["a 2", "a 3"], "2 cases of f::t"),
            ("a 1", &["a 2", "a 2", "a 1"], "2 cases of f::t"),
            ("a 1", &["", "a 2"], "2 cases of f::t"),
            ("a! b 1", &["a b 2", "a b 3"], "3 cases of f::t; may-skip f::t[a]"),
            ("a 1!", &["a 2", "a 1"], "2 cases (1 may skip) of f::t"),
        ] {
            assert_eq!(pin("", cases, listings), (lines.into(), vec![]), "{cases} {listings:?}");
        }
    }

    #[test]
    fn cases_that_differ_for_another_reason_keep_their_ids_and_get_a_warning() {
        for (listings, words) in [
            (&["a c", "a c", "a c"][..], "make a new run"),
            (&["a", "a", "a"], "make a new run"),
            (&["a b c", "a b"], "later date"),
            (&["", "a b"], "later date"),
        ] {
            let (lines, warnings) = pin("", "a b", listings);
            assert_eq!(lines, "f::t[a]; f::t[b]");
            assert!(matches!(&warnings[..], [only] if only.contains(words)), "{warnings:?}");
        }
    }

    #[test]
    fn a_counted_function_stays_counted_for_as_long_as_it_is_there() {
        let old = "2 cases of f::t\nmay-skip f::t[a]";
        let lines = "3 cases (1 may skip) of f::t; may-skip f::t[a]";
        assert_eq!(pin(old, "a! b! c", &["a b c"]).0, lines);
        assert_eq!(pin(old, "", &[]).0, "");
    }
}
