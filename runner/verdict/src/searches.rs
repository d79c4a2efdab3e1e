//! Judges the searches that make many attempts: for mutants that survive, and for a test's culprits.

use super::Problem;
use common::count;
use model::{BisectKind, Bisection, Code, Mutant, MutantOutcome, RunnerWording};

pub fn mutants(runner: &RunnerWording, mutants: &[Mutant]) -> Vec<Problem> {
    let with = |outcome| mutants.iter().filter(move |mutant| mutant.outcome == outcome);
    let places = |outcome| Vec::from_iter(with(outcome).map(|mutant| &mutant.location));
    let some = |places: &[&String]| {
        let more = if places.len() > 3 { ", and more" } else { "" };
        Vec::from_iter(places.iter().take(3).map(|place| place.as_str())).join(", ") + more
    };
    let (survivors, mut unreached) =
        (places(MutantOutcome::Survived), places(MutantOutcome::Unreached));
    unreached.dedup();
    let broken = places(MutantOutcome::Broken);
    let mut problems = vec![
        Problem::new(
            Code::Survived,
            format!(
                "no test failed with {}, at {}",
                count(survivors.len(), "mutant"),
                some(&survivors)
            ),
        )
        .paths(survivors)
        .cure(
            format!("add a test that fails with each, or end its line with `{}`", runner.no_mutate_comment),
        ),
        Problem::new(
            Code::Unreached,
            format!("no test reaches the code in {}", count(unreached.len(), "place")),
        )
        .paths(unreached)
        .cure("add tests for it, or name the files that count with `--mutate`"),
Problem::new(Code::NotProven, format!("the command ran no test with {}, at {}", count(broken.len(), "mutant"), some(&broken))).paths(broken)
.cure("give `prove --auto` a command that starts the tests on changed sources, with no check of its own before them"),
    ];
    problems.retain(|problem| !problem.paths.is_empty());
    let has_judged = mutants.iter().any(|mutant| mutant.outcome.is_caught());
    if problems.is_empty()
        && !has_judged
        && let Some(first) = with(MutantOutcome::NotRun).next()
    {
        let why = first.message.as_deref().unwrap_or("the time ran out first");
        problems.push(Problem::new(Code::NotProven, format!("no mutant was judged: {why}")));
    }
    problems
}

pub fn bisection(Bisection { test, kind, .. }: &Bisection) -> Option<Problem> {
    (*kind == BisectKind::Passes).then(|| {
        Problem::new(Code::NoAnswer, format!("{test} passed alone, and in every order that was tried"))
            .cure("give `bisect` the command with which it failed; `sealrun run --repeat 20` finds a rare failure")
    })
}

pub fn interruption(signal: i32) -> Problem {
    Problem::new(Code::Interrupted, format!("the search was interrupted by signal {signal}"))
        .cure("what it had found by then is in the evidence")
}
