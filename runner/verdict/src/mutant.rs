//! Judges the runs that `prove --auto` makes: with a mutant, and without one.

use std::collections::BTreeSet;

use crate::judgement::{self, Ruling, Stop};
use model::{Outcome, Run, TestId};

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
    let by = if judgement.stop == Some(Stop::Timeout) { Notice::Hung } else { Notice::Caught };
    let position_where =
        |is_it: &dyn Fn(&TestId) -> bool| tests.iter().position(|test| is_it(test));
    // A case may have another id in each process.
    let test_of = |id: &TestId| {
        position_where(&|test| test == id)
            .or_else(|| position_where(&|test| test.function() == id.function()))
    };
    // A command can also refuse a mutant for its text, as by checking the sources' hashes. So a suite
    // that breaks off before its tests has noticed only a mutant whose code runs by then.
    let at_load = |position| {
        if has_runner_started && runs_at_load { by(position) } else { Notice::ProvesNothing }
    };
    match (judgement.ruling(), judgement.culprits.first()) {
        (Ruling::Failed, Some(culprit)) => match test_of(culprit.id) {
            Some(position) => by(position),
            None => at_load(position_where(&|test| culprit.id.contains_test(test)).unwrap_or(0)),
        },
        _ if judgement.was_interrupted() => Notice::ProvesNothing,
        _ if run.tests.is_empty() && judgement.stop.is_some() => at_load(0),
        _ if run.tests.is_empty() => Notice::ProvesNothing,
        // The tests ended, and their process did not.
        _ if judgement.stop == Some(Stop::Timeout) => by(0),
        // The status does not count: a few tests alone may well miss a coverage floor.
        _ => Notice::Unnoticed,
    }
}

/// The positions of the `tests` that did not pass in a `run` on the code as it is. Those that waited
/// behind one that hung or crashed are not to blame.
pub fn unreliable(run: &Run, tests: &[&TestId]) -> Vec<usize> {
    let judgement = judgement::judge(run);
    let culprits = judgement.culprits.iter().map(|culprit| culprit.id);
    let to_blame: BTreeSet<_> = culprits.chain(run.unfinished.first()).collect();
    let waiting: BTreeSet<_> = run.unfinished.iter().collect();
    let passed = run.tests.iter().filter(|test| test.outcome == Outcome::Passed);
    let passed: BTreeSet<_> = passed.map(|test| test.id.function()).collect();
    let is_unreliable = |id: &TestId| {
        to_blame.contains(id) || !passed.contains(id.function()) && !waiting.contains(id)
    };
    (0..tests.len()).filter(|position| is_unreliable(tests[*position])).collect()
}
