//! Judges the audit: which tests passed without checking anything.

use std::collections::{BTreeMap, HashSet};

use super::{Problem, Rules};
use crate::judgement::Judgement;
use common::count;
use common::pattern::any_wildcard;
use model::{AuditFinding, Code, Hollow, HollowKind, Run, Strength, TestId};

const EXCUSE: &str = "`sealrun pin --hollow` lists them in `expect.hollow`";

fn describe(kind: HollowKind) -> (Strength, &'static str) {
    use Strength::{Advisory, Strong};
    match kind {
        HollowKind::SwallowedFailure => {
            (Strong, "this assertion failed, and the failure was swallowed")
        }
        HollowKind::NeverAwaited => (Strong, "it was never awaited, so its body did not run"),
        HollowKind::NoAssertionRan => (Strong, "it has assertions, and none of them ran"),
        HollowKind::ConstantAssertions => (Strong, "it asserts only what is always true"),
        HollowKind::Unobserved => (
            Advisory,
            "it could not be watched, because it took over tracing or ran in another process",
        ),
        HollowKind::OnlyMocks => (Advisory, "it asserts only on what it put into a mock itself"),
        HollowKind::NoAssertion => (Advisory, "it has no assertion"),
        HollowKind::NoProjectCode => (Advisory, "it ran none of the project's code"),
    }
}

impl Rules<'_> {
    fn excused_as_hollow(&self) -> Option<&[String]> {
        self.terms?.expect.hollow.as_deref()
    }

    pub fn audits(&self) -> bool {
        self.policy.requires_audit
            || self.policy.requires_expectations && self.excused_as_hollow().is_some()
    }

    fn excuses(&self, test: &TestId) -> bool {
        self.excused_as_hollow().is_some_and(|patterns| any_wildcard(patterns, test.function()))
    }
}

/// The cases of a test are judged together: one may rightly have nothing to check, and none may
/// swallow a failure. Otherwise the mildest finding counts.
fn of_cases<'a>(cases: &[Option<&'a AuditFinding>]) -> Option<&'a AuditFinding> {
    let findings = || cases.iter().flatten().copied();
    let swallowed = findings().find(|finding| finding.kind == HollowKind::SwallowedFailure);
    if swallowed.is_some() || cases.contains(&None) {
        return swallowed;
    }
    findings().max_by_key(|finding| finding.kind)
}

fn in_run(rules: &Rules, run: &Run) -> Vec<Hollow> {
    let mut functions: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for test in run.passed_tests() {
        if let Some(audit) = &test.audit {
            functions.entry(test.id.function()).or_default().push(audit.finding.as_ref());
        }
    }
    let mut found = Vec::new();
    for (function, cases) in functions {
        let Some(AuditFinding { kind, place }) = of_cases(&cases).cloned() else { continue };
        let test = TestId::new(function);
        let (strength, message) = describe(kind);
        let excused = rules.excuses(&test);
        let location = place.to_string();
        let message = message.into();
        found.push(Hollow { test, kind, strength, location, message, excused, place });
    }
    found
}

/// The findings of all `runs`, the strong ones first.
pub fn find<'a>(rules: &Rules, runs: impl IntoIterator<Item = &'a Run>) -> Vec<Hollow> {
    if !rules.audits() {
        return Vec::new();
    }
    let mut found: Vec<_> = runs.into_iter().flat_map(|run| in_run(rules, run)).collect();
    found.sort_by_cached_key(|it| (it.strength, it.place.file.clone(), it.place.line));
    let mut seen = HashSet::new();
    found.retain(|finding| seen.insert(finding.test.clone()));
    found
}

pub fn problems(rules: &Rules, run: &Run, judgement: &Judgement) -> Vec<Problem> {
    let mut problems = Vec::new();
    // The cases of one test may lie in several shards, so those are judged when they are merged.
    if !rules.audits() || rules.is_shard {
        return problems;
    }
    if run.passed_tests().all(|test| test.audit.is_none()) {
        let has_passes = run.passed_tests().next().is_some();
        let has_no_report = run.tests.is_empty() && judgement.stop.is_none();
        if judgement.has_ended_by_itself() && (has_passes || has_no_report) {
            problems.push(unsupported(rules, "the audit"));
        }
        return problems;
    }
    let found = in_run(rules, run);
    let open = || found.iter().filter(|finding| !finding.excused);
    let strong = open().filter(|finding| finding.strength == Strength::Strong);
    let hollow: Vec<_> = strong.map(|finding| finding.test.clone()).collect();
    if !hollow.is_empty() {
        let message = format!("{} passed without checking anything", count(hollow.len(), "test"));
        let cure =
            format!("make each of them able to fail; if they are right as they are, {EXCUSE}");
        problems.push(Problem::new(Code::HollowTest, message).tests(hollow).cure(cure));
    }
    let unobserved = open().filter(|it| it.kind == HollowKind::Unobserved).map(|it| &it.test);
    let unaudited = run.passed_tests().filter(|it| it.audit.is_none() && !rules.excuses(&it.id));
    let unseen: Vec<_> = unobserved.chain(unaudited.map(|test| &test.id)).cloned().collect();
    if !unseen.is_empty() {
        let message = format!("the audit could not watch {}", count(unseen.len(), "test"));
        let cure = format!("read them yourself; {EXCUSE}");
        problems.push(Problem::new(Code::CaptureDisturbed, message).tests(unseen).cure(cure));
    }
    problems
}

pub fn unsupported(rules: &Rules, what: &str) -> Problem {
    let needed = rules.runner.needed_to_watch;
    let message = format!("{what} is not supported for this suite: it needs {needed}");
    Problem::new(Code::Unsupported, message)
        .cure("for another runner, `sealrun prove --patch` shows whether its tests can fail")
}
