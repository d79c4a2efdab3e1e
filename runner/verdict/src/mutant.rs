//! Judges the runs that `prove --auto` makes: with a mutant, and without one.

use std::collections::BTreeSet;

use crate::judgement::{self, Ruling};
use model::{Run, TestId};

/// One run of some tests with a mutant.
pub struct MutantRun<'a> {
    pub run: &'a Run,
    /// The tests that were to run, in their order.
    pub tests: &'a [&'a TestId],
    pub has_runner_started: bool,
    /// Whether the baseline ran the mutated code before any test, as an import does.
    pub runs_at_load: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// By the test at this position, which failed or crashed.
    Caught(usize),
    Hung(usize),
    Unnoticed,
    /// No test ran, for a reason that need not be the mutant's behaviour.
    ProvesNothing,
}

pub fn judge(&MutantRun { run, tests, has_runner_started, runs_at_load }: &MutantRun) -> Notice {
    let judgement = judgement::judge(run);
    let noticed_by = if judgement.has_timed_out() { Notice::Hung } else { Notice::Caught };
    // A command can also refuse a mutant for its text, as by checking the sources' hashes. So a suite
    // that breaks off before its tests has noticed only a mutant whose code runs by then.
    let may_notice_at_load = has_runner_started && runs_at_load;
    if judgement.ruling() == Ruling::Failed {
        let culprit = judgement.culprits[0].id;
        let exact = tests.iter().position(|test| *test == culprit);
        // A case may have another id in each process.
        let similar = tests.iter().position(|test| test.function() == culprit.function());
        let inside = tests.iter().position(|test| culprit.contains_test(test));
        match exact.or(similar) {
            Some(position) => noticed_by(position),
            None if may_notice_at_load => noticed_by(inside.unwrap_or(0)),
            None => Notice::ProvesNothing,
        }
    } else if judgement.was_interrupted() {
        Notice::ProvesNothing
    } else if run.tests.is_empty() {
        let has_broken_off = judgement.stop.is_some();
        if has_broken_off && may_notice_at_load { noticed_by(0) } else { Notice::ProvesNothing }
    } else if judgement.has_timed_out() {
        // The tests ended, and their process did not.
        Notice::Hung(0)
    } else {
        // The status does not count: a few tests alone may well miss a coverage floor.
        Notice::Unnoticed
    }
}

/// The positions of the `tests` that did not pass in a `run` on the code as it is. Those that waited
/// behind one that hung or crashed are not to blame.
pub fn unreliable(run: &Run, tests: &[&TestId]) -> Vec<usize> {
    let judgement = judgement::judge(run);
    let culprits = judgement.culprits.iter().map(|culprit| culprit.id);
    let to_blame: BTreeSet<_> = culprits.chain(run.unfinished.first()).collect();
    let waiting: BTreeSet<_> = run.unfinished.iter().collect();
    let passed: BTreeSet<_> = run.passed_tests().map(|test| test.id.function()).collect();
    let is_unreliable = |id: &TestId| {
        to_blame.contains(id) || !passed.contains(id.function()) && !waiting.contains(id)
    };
    (0..tests.len()).filter(|position| is_unreliable(tests[*position])).collect()
}
