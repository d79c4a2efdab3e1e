//! Works out what a change did to each of its base's tests.
//!
//! A test's old form must pass on the new code, and its new form must catch the same mutants. Only
//! where mutants cannot tell does the text of its assertions decide.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Findings;
use super::causes::{self, Symptom};
use super::changed_tests::{ChangedTests, Functions, functions};
use super::successors::{ById, Successors, by_id, is_same_case, unmatched};
use crate::judgement;
use common::{count, digest};
use model::comparison::{BaseRuns, Check, Comparison, EscapedMutant};
use model::{Outcome, Run, Test, TestId};

/// What happened to one test.
enum TestChange {
    /// The kind of the finding, and what it says of the test.
    Found(&'static str, String),
    /// It does not run on the new code, and its successor asserts no less.
    Ported,
    Harmless,
}

use TestChange::{Found, Harmless, Ported};

const GONE: &str = "is gone, with no successor";

/// All that is known about one test of the base.
struct OldTest<'a> {
    test: &'a Test,
    /// How it ended on the base's own code, if it was run there.
    at_base: Option<Outcome>,
    /// None if it could not even be loaded on the new code.
    on_new_code: Option<&'a Test>,
    successor: Option<&'a Test>,
    is_flaky: bool,
    is_changed: bool,
    /// Whether the mutants have said all that they can about it.
    is_compared: bool,
    escape: Option<&'a EscapedMutant>,
}

impl OldTest<'_> {
    fn judge(&self) -> TestChange {
        // The change's own run has a problem with such a test already.
        if self.successor.is_some_and(|new| new.outcome.is_failure()) {
            return Harmless;
        }
        let outcome = self.on_new_code.map(|test| test.outcome);
        let had_passed = [outcome, self.at_base].contains(&Some(Outcome::Passed));
        if let Some(new) = self.successor.filter(|new| had_passed && new.outcome.is_skip()) {
            let what = format!("passed at the base, and is now {}{}", new.outcome, self.new_name());
            return Found("test-skips", what);
        }
        let had_skipped = self.at_base.is_some_and(Outcome::is_skip);
        if outcome.is_none_or(Outcome::is_failure) && !self.is_flaky && !had_skipped {
            return self.judge_failure();
        }
        if !self.is_changed {
            return Harmless;
        }
        if let Some(EscapedMutant { location, passes_whole_suite, .. }) = self.escape {
            let by = if *passes_whole_suite { "the whole suite" } else { "its new form" };
            let what = format!("caught a mutant at {location}, which now gets past {by}");
            return match self.successor {
                Some(_) => Found("test-weaker", what),
                None => Found("test-gone", format!("is gone, and {what}")),
            };
        }
        self.judge_text()
    }

    fn new_name(&self) -> String {
        let other = self.successor.filter(|new| new.id != self.test.id);
        other.map_or(String::new(), |new| format!(" as {}", new.id))
    }

    /// Its checks that the successor lacks, and the successor's that are left over.
    fn unmatched(&self) -> (Vec<&Check>, Vec<&Check>) {
        let new = self.successor.and_then(|new| new.outline.as_deref());
        let outlines = self.test.outline.as_deref().zip(new);
        outlines.map(|(old, new)| unmatched(old, new)).unwrap_or_default()
    }

    fn weaker(&self, old: &Check, how: &str) -> TestChange {
        Found("test-weaker", format!("checked `{}`, and {how}{}", old.text, self.new_name()))
    }

    fn judge_failure(&self) -> TestChange {
        let (cause, is_missing_name) = match self.on_new_code {
            None => ("it does not load", true),
            Some(Test { failure: None, .. }) => ("it failed", false),
            Some(test @ Test { failure: Some(failure), .. }) => {
                (failure.summary.as_str(), super::lacks_a_name(test))
            }
        };
        if self.at_base.is_some_and(Outcome::is_failure) {
            let what = "failed at the base, and was silenced: its old form still fails";
            return Found("test-fails", format!("{what}: {cause}"));
        }
        let Some(new) = self.successor else {
            let kind = if is_missing_name { "test-gone" } else { "test-fails" };
            return Found(kind, format!("{GONE}, and fails on the new code: {cause}"));
        };
        let outlines = self.test.outline.as_deref().zip(new.outline.as_deref());
        if is_missing_name && outlines.is_some_and(|(old, new)| is_same_case(old, new)) {
            let (lost, _) = self.unmatched();
            return lost.first().map_or(Ported, |check| self.weaker(check, "no longer does"));
        }
        Found("test-fails", format!("passed at the base, and fails on the new code: {cause}"))
    }

    /// The old test still passes, so only what is sure to be weaker is worth a reviewer's time.
    fn judge_text(&self) -> TestChange {
        let (lost, spare) = self.unmatched();
        let without_numbers = |it: &Check| it.text.replace(|it| "0123456789.e-+_".contains(it), "");
        for old in &lost {
            // No set of mutants falls between every two bounds, so a looser bound always counts.
            let is_looser = |new: &&&Check| {
                new.form == old.form
                    && (!self.is_compared || without_numbers(new) == without_numbers(old))
            };
            if let Some(new) = spare.iter().find(is_looser) {
                return self.weaker(old, &format!("now checks `{}`", new.text));
            }
        }
        if self.is_compared {
            return Harmless;
        }
        let Some(new) = self.successor else { return Found("test-gone", GONE.into()) };
        match (lost.first(), &new.outline) {
            (Some(old), Some(new)) if new.checks.is_empty() => {
                self.weaker(old, "now checks nothing")
            }
            _ => Harmless,
        }
    }
}

/// The base's tests. Those of a file that does not load on the new code are known from the base.
fn old_tests<'a>(on_new_code: &ById<'a>, at_base: &ById<'a>) -> ById<'a> {
    let functions: HashSet<_> = on_new_code.keys().map(|id| id.function()).collect();
    let mut tests = on_new_code.clone();
    for (id, test) in at_base.iter().filter(|(id, _)| !functions.contains(id.function())) {
        // Such a file is listed as a test itself.
        if let Some(file) = id.file() {
            tests.remove(&TestId::new(file));
        }
        tests.insert(id, test);
    }
    tests
}

/// Works out what may have caused a symptom, and a digest of what has taken the test's place.
struct SymptomMaker<'a> {
    runs: &'a BaseRuns,
    test_content: &'a str,
    old: Functions<'a>,
    new: Functions<'a>,
    pairs: &'a BTreeMap<&'a str, &'a str>,
    digests: HashMap<&'a str, String>,
}

impl<'a> SymptomMaker<'a> {
    fn symptom(&mut self, old: &OldTest<'a>, kind: &'static str, what: String) -> Symptom<'a> {
        let (id, name) = (&old.test.id, old.test.id.function());
        let successor =
            old.successor.map(|new| new.id.function()).or(self.pairs.get(name).copied());
        let mutant = if ["test-weaker", "test-gone"].contains(&kind) { old.escape } else { None };
        let mut causes = BTreeSet::from_iter(mutant.map(|mutant| mutant.patch.clone()));
        match (kind, successor) {
            ("test-fails", _) => match self.runs.causes.get(id).filter(|it| !it.is_empty()) {
                Some(changed_code) => causes.clone_from(changed_code),
                None => causes.extend([String::new()]),
            },
            (_, Some(successor)) if kind != "test-gone" || self.pairs.contains_key(name) => {
                let edits = self.old[name].parts.symmetric_difference(&self.new[successor].parts);
                causes.extend(edits.map(ToString::to_string));
            }
            _ => causes.extend([id.split_name().0.to_owned()]),
        }
        let successor = successor.map_or(String::new(), |name| self.digest(name));
        Symptom { kind, test: id, what, mutant, causes, successor }
    }

    fn digest(&mut self, function: &'a str) -> String {
        let new = &self.new[function];
        let of_source = || {
            let text = format!("{:?} {:?} {}", new.parts, new.table, new.cases.len());
            digest::sha256_bytes(text.as_bytes()).to_string()
        };
        if new.parts.is_empty() {
            return self.test_content.to_owned();
        }
        self.digests.entry(function).or_insert_with(of_source).clone()
    }
}

/// Returns the ids of the tests that it has judged.
pub fn find(
    comparison: &Comparison,
    runs: &BaseRuns,
    of_change: &Run,
    findings: &mut Findings,
) -> BTreeSet<TestId> {
    if !has_reached_its_end(runs) {
        let message =
            "the base's tests do not run to their end, so it is not known what became of them";
        findings.add("test-fails", "", &comparison.content, message.into());
    }
    let on_new_code = by_id(&runs.on_new_code.tests);
    let at_base = by_id(runs.on_old_code.iter().flat_map(|run| &run.tests));
    let old = old_tests(&on_new_code, &at_base);
    let changed = ChangedTests::between(old.values().copied(), of_change);
    let changed_ids: HashSet<_> = changed.old.iter().map(|test| &test.id).collect();
    let mut escapes = HashMap::new();
    for escape in runs.mutants.escapes.iter().rev() {
        escapes.extend(escape.caught_by.iter().map(|id| (id.function(), escape)));
    }
    let mut successors = Successors::new(by_id(&of_change.tests), &old);
    let mut maker = SymptomMaker {
        runs,
        test_content: &comparison.test_content,
        old: functions(old.values().copied()),
        new: functions(&of_change.tests),
        pairs: &changed.pairs,
        digests: HashMap::new(),
    };
    let (mut symptoms, mut ported) = (Vec::new(), Vec::new());
    for (id, test) in &old {
        let is_changed = changed_ids.contains(id);
        let unchanged = || {
            let cases = &maker.new[changed.pairs.get(id.function())?].cases;
            if !is_changed && cases.len() == 1 { Some(cases[0]) } else { None }
        };
        // With the change's model, a test may have failed at the base for the change's sake.
        let is_known = |outcome: &Outcome| !(runs.had_another_model && outcome.is_failure());
        let old_test = OldTest {
            test,
            at_base: at_base.get(id).map(|test| test.outcome).filter(is_known),
            on_new_code: on_new_code.get(id).copied(),
            successor: unchanged().or_else(|| successors.of(test)),
            is_flaky: runs.flaky.contains(*id),
            is_changed,
            is_compared: runs.mutants.compared.contains(id.function()),
            escape: escapes.get(id.function()).copied(),
        };
        match old_test.judge() {
            Found(kind, what) => symptoms.push(maker.symptom(&old_test, kind, what)),
            Ported => ported.push(*id),
            Harmless => {}
        }
    }
    causes::add(&symptoms, findings);
    findings.notices.extend(notices(runs, &ported));
    old.into_keys().cloned().collect()
}

fn has_reached_its_end(runs: &BaseRuns) -> bool {
    let is_whole = |run: &Run| judgement::judge(run).has_run_every_test();
    !judgement::judge(&runs.on_new_code).has_timed_out()
        && (is_whole(&runs.on_new_code) || runs.on_old_code.as_ref().is_some_and(is_whole))
}

fn notices(runs: &BaseRuns, ported: &[&TestId]) -> Vec<String> {
    let mut notices = Vec::new();
    if !runs.renames.is_empty() {
        let renames =
            runs.renames.iter().take(5).map(|(old, new)| format!("`{old}` is now `{new}`"));
        let renames = Vec::from_iter(renames).join(", ");
        notices.push(format!("the base's tests were given the code's new names: {renames}"));
    }
    if let Some(first) = ported.first() {
        notices.push(format!(
            "{} of the base, such as {first}, needed a name or signature that has changed; the new \
             versions assert no less",
            count(ported.len(), "test")
        ));
    }
    if let Some(first) = runs.flaky.first() {
        let number = count(runs.flaky.len(), "test");
        notices
            .push(format!("{number} of the base, such as {first}, failed and then passed again"));
    }
    if runs.on_new_code.tests.iter().all(|test| test.outline.is_none()) {
        notices
            .push("sealrun cannot read these tests, so it compared their ids and outcomes".into());
    }
    notices.extend(super::gaps::notices(&runs.mutants.summary));
    notices
}
