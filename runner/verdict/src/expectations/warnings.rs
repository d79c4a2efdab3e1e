//! Judges the failures and the lost tests that the runner let pass.

use std::collections::{BTreeMap, BTreeSet};

use crate::Problem;
use common::count;
use common::pattern::any_wildcard;
use model::expect::Expect;
use model::{Code, Run, RunnerWarning, WarningKind};

pub fn problems(expect: &Expect, run: &Run) -> Vec<Problem> {
    let mut by_kind: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for RunnerWarning { kind, test, message: _ } in &run.warnings {
        if *kind != WarningKind::Thread || !any_wildcard(&expect.thread_failures, test) {
            by_kind.entry(*kind).or_default().insert(test.clone());
        }
    }
    let mut problems = Vec::new();
    for (kind, tests) in by_kind {
        let number = count(tests.len(), "test");
        let (code, message, cure) = match kind {
            WarningKind::ReturnedFalse => (
                Code::TestsFailed,
                format!("{number} returned False, and counted as passed"),
                "mend what failed, and use `assert` in place of `return`",
            ),
            WarningKind::Thread => (
                Code::TestsFailed,
                format!("{number} had a failure in a thread or a finalizer"),
                "mend it, or allow a known one with `expect.thread_failures` in sealrun.toml",
            ),
            WarningKind::NotCollected => (
                Code::TestSet,
                format!("{number} could not be collected, and never ran"),
                "take that cause away, or rename what is not a test",
            ),
            WarningKind::Shadowed => (
                Code::TestSet,
                format!("a second definition hides {number}, which never ran"),
                "give each test its own name, or remove the one that is not wanted",
            ),
        };
        problems.push(Problem::new(code, message).tests(Vec::from_iter(tests)).cure(cure));
    }
    problems
}
