//! Judges the audit: which tests passed without checking anything.

use std::collections::{BTreeMap, HashSet};

use super::{Problem, Rules};
use crate::judgement::Judgement;
use common::count;
use common::pattern::any_wildcard;
use model::{Code, Hollow, HollowKind, Outcome, Run, Strength, Test, TestId};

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

    pub(super) fn excuses(&self, test: &TestId) -> bool {
        self.excused_as_hollow().is_some_and(|patterns| any_wildcard(patterns, test.function()))
    }
}

fn passed(run: &Run) -> impl Iterator<Item = &Test> {
    run.tests.iter().filter(|test| test.outcome == Outcome::Passed)
}

/// The cases of a test are judged together: one may rightly have nothing to check, and none may
/// swallow a failure.
fn in_run(rules: &Rules, run: &Run) -> Vec<Hollow> {
    let mut functions: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for test in passed(run) {
        let audit = test.audit.iter().map(|audit| audit.finding.as_ref());
        functions.entry(test.id.function()).or_default().extend(audit);
    }
    let judge = |(function, cases): (&str, Vec<Option<&model::AuditFinding>>)| {
        let swallowed =
            cases.iter().flatten().find(|case| case.kind == HollowKind::SwallowedFailure);
        let mildest = || {
            Option::<Vec<_>>::from_iter(cases.iter().copied())?
                .into_iter()
                .max_by_key(|case| case.kind)
        };
        let found = swallowed.copied().or_else(mildest)?;
        let (test, (strength, message)) = (TestId::new(function), describe(found.kind));
        Some(Hollow {
            excused: rules.excuses(&test),
            test,
            kind: found.kind,
            strength,
            location: found.place.to_string(),
            message: message.into(),
            place: found.place.clone(),
        })
    };
    functions.into_iter().filter_map(judge).collect()
}

/// The findings of all `runs`, the strong ones first.
pub fn find<'a>(rules: &Rules, runs: impl IntoIterator<Item = &'a Run>) -> Vec<Hollow> {
    if !rules.audits() {
        return Vec::new();
    }
    let mut found: Vec<_> = runs.into_iter().flat_map(|run| in_run(rules, run)).collect();
    found.sort_by(|a, b| {
        (a.strength, &a.place.file, a.place.line).cmp(&(b.strength, &b.place.file, b.place.line))
    });
    let mut seen = HashSet::new();
    found.retain(|finding| seen.insert(finding.test.clone()));
    found
}

pub(super) fn problems(rules: &Rules, run: &Run, judgement: &Judgement) -> Vec<Problem> {
    if passed(run).all(|test| test.audit.is_none()) {
        let has_passes = passed(run).next().is_some();
        let has_no_report = run.tests.is_empty() && judgement.stop.is_none();
        if judgement.has_ended_by_itself() && (has_passes || has_no_report) {
            return vec![unsupported(rules, "the audit")];
        }
        return Vec::new();
    }
    let found = in_run(rules, run);
    let open = |is_meant: fn(&Hollow) -> bool| {
        let open = found.iter().filter(|finding| !finding.excused && is_meant(finding));
        open.map(|finding| finding.test.clone()).collect::<Vec<_>>()
    };
    let hollow = open(|finding| finding.strength == Strength::Strong);
    let mut unseen = open(|finding| finding.kind == HollowKind::Unobserved);
    let unheard = passed(run).filter(|test| test.audit.is_none() && !rules.excuses(&test.id));
    unseen.extend(unheard.map(|test| test.id.clone()));
    let problems = [
        Problem::new(
            Code::HollowTest,
            format!("{} passed without checking anything", count(hollow.len(), "test")),
        )
        .tests(hollow)
        .cure(format!("make each of them able to fail; if they are right as they are, {EXCUSE}")),
        Problem::new(
            Code::CaptureDisturbed,
            format!("the audit could not watch {}", count(unseen.len(), "test")),
        )
        .tests(unseen)
        .cure(format!("read them yourself; {EXCUSE}")),
    ];
    problems.into_iter().filter(|problem| !problem.tests.is_empty()).collect()
}

pub(super) fn unsupported(rules: &Rules, what: &str) -> Problem {
    let runner = rules.runner;
    Problem::new(
        Code::Unsupported,
        format!("{what} is not supported for this suite: it needs {}", runner.needed_to_watch),
    )
    .cure("for another runner, `sealrun prove --patch` shows whether its tests can fail")
}
