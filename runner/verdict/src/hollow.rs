//! Judges the audit: which tests passed without checking anything.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Problem, Rules};
use crate::judgement::Judgement;
use common::count;
use common::pattern::wildcard;
use model::{AuditFinding, Code, Hollow, HollowKind, Run, Strength, TestAudit, TestId};

const EXCUSE: &str = "`sealrun pin --hollow` lists them in `expect.hollow`";

fn describe(kind: HollowKind) -> (Strength, &'static str) {
    use Strength::{Advisory, Strong};
    match kind {
        HollowKind::SwallowedFailure => {
            (Strong, "this assertion failed, and the failure was swallowed")
        }
        HollowKind::EmptyHelper => (Strong, "this helper is named like an assertion, and has none"),
        HollowKind::NeverAwaited => (Strong, "it was never awaited, so its body did not run"),
        HollowKind::NoAssertionRan => (Strong, "it has assertions, and none of them ran"),
        HollowKind::ConstantAssertions => (Strong, "it asserts only what is always true"),
        HollowKind::OnlyOwnCode => {
            (Strong, "it asserts only on this code of its own, which does not use the project")
        }
        HollowKind::DeadAssertion => (
            Strong,
            "this assertion cannot run, because its block ends before it or is never entered",
        ),
        HollowKind::SelfComparison => (Advisory, "this assertion compares something with itself"),
        HollowKind::AssertionNotRun => (Advisory, "this assertion did not run, though others did"),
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
}

/// `pin --hollow` writes an id for each test, so those are looked up, and not tried one by one.
struct Excuses<'a> {
    ids: HashSet<&'a str>,
    patterns: Vec<&'a str>,
}

impl<'a> Excuses<'a> {
    fn new(entries: Option<&'a [String]>) -> Self {
        let entries = entries.into_iter().flatten().map(String::as_str);
        let (patterns, ids): (Vec<_>, Vec<_>) = entries.partition(|entry| entry.contains('*'));
        Self { ids: HashSet::from_iter(ids), patterns }
    }

    fn cover(&self, test: &TestId) -> bool {
        let function = test.function();
        self.ids.contains(function) || self.patterns.iter().any(|it| wildcard(it, function))
    }
}

/// The cases of a test are judged together: one may rightly have nothing to check, and none may
/// swallow a failure or rely on an empty helper. Otherwise the mildest finding counts.
fn of_cases<'a>(cases: &[&'a TestAudit]) -> Option<&'a AuditFinding> {
    let findings = || cases.iter().filter_map(|case| case.finding.as_ref());
    let in_any_case = [HollowKind::SwallowedFailure, HollowKind::EmptyHelper];
    let fault = findings().find(|finding| in_any_case.contains(&finding.kind));
    if fault.is_some() || cases.iter().any(|case| case.finding.is_none()) {
        return fault;
    }
    findings().max_by_key(|finding| finding.kind)
}

/// For each definition of a test, the assertions that ran in none of its cases and classes. A case
/// that skipped or failed lists none, since it might have run them.
fn never_run(run: &Run) -> HashMap<&str, Vec<&AuditFinding>> {
    let mut found = HashMap::new();
    for audit in run.tests.iter().filter_map(|test| test.audit.as_ref()) {
        let Some(definition) = audit.definition.as_deref() else { continue };
        let left = found.entry(definition).or_insert_with(|| Vec::from_iter(&audit.unrun));
        left.retain(|one| audit.unrun.iter().any(|other| other.place.line == one.place.line));
    }
    found
}

fn in_run(rules: &Rules, run: &Run) -> Vec<Hollow> {
    let mut functions: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for test in run.passed_tests() {
        if let Some(audit) = &test.audit {
            functions.entry(test.id.function()).or_default().push(audit);
        }
    }
    let never_run = never_run(run);
    let excuses = Excuses::new(rules.excused_as_hollow());
    let mut found = Vec::new();
    for (function, cases) in functions {
        let unrun = cases[0].definition.as_deref().and_then(|it| never_run.get(it));
        let findings = of_cases(&cases).into_iter().chain(unrun.into_iter().flatten().copied());
        let surest = findings.min_by_key(|finding| finding.kind);
        let Some(AuditFinding { kind, place }) = surest.cloned() else { continue };
        let test = TestId::new(function);
        let (strength, message) = describe(kind);
        let excused = excuses.cover(&test);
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
    let excuses = Excuses::new(rules.excused_as_hollow());
    let unaudited = run.passed_tests().filter(|it| it.audit.is_none() && !excuses.cover(&it.id));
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
