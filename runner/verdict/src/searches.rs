//! Judges the searches that make many attempts: for mutants that survive, for a test's culprits,
//! and for what a suite needs.

use super::Problem;
use common::count;
use model::explanation::Explanation;
use model::{BisectKind, Bisection, Code, Mutant, MutantOutcome, RunnerWording};

pub fn mutants(runner: &RunnerWording, mutants: &[Mutant]) -> Vec<Problem> {
    let with = |outcome| mutants.iter().filter(move |mutant| mutant.outcome == outcome);
    let places = |outcome| Vec::from_iter(with(outcome).map(|mutant| mutant.location.as_str()));
    let mut problems = Vec::new();
    let survivors = places(MutantOutcome::Survived);
    if !survivors.is_empty() {
        let message = format!("no test failed with {}", mutants_at(&survivors));
        let comment = runner.no_mutate_comment;
        let cure = format!("add a test that fails with each, or end its line with `{comment}`");
        problems.push(Problem::new(Code::Survived, message).paths(survivors).cure(cure));
    }
    let mut unreached = places(MutantOutcome::Unreached);
    unreached.dedup();
    if !unreached.is_empty() {
        let message = format!("no test reaches the code in {}", count(unreached.len(), "place"));
        let cure = "add tests for it, or name the files that count with `--mutate`";
        problems.push(Problem::new(Code::Unreached, message).paths(unreached).cure(cure));
    }
    let broken = places(MutantOutcome::Broken);
    if !broken.is_empty() {
        let message = format!("the command ran no test with {}", mutants_at(&broken));
        let cure = "give `prove --auto` a command that starts the tests on changed sources, with \
                    no check of its own before them";
        problems.push(Problem::new(Code::NotProven, message).paths(broken).cure(cure));
    }
    if problems.is_empty()
        && !mutants.iter().any(|mutant| mutant.outcome.is_caught())
        && let Some(first) = with(MutantOutcome::NotRun).next()
    {
        let why = first.message.as_deref().unwrap_or("the time ran out first");
        problems.push(Problem::new(Code::NotProven, format!("no mutant was judged: {why}")));
    }
    problems
}

fn mutants_at(places: &[&str]) -> String {
    let first = places[..places.len().min(3)].join(", ");
    let more = if places.len() > 3 { ", and more" } else { "" };
    format!("{}, at {first}{more}", count(places.len(), "mutant"))
}

pub fn bisection(Bisection { test, kind, .. }: &Bisection) -> Option<Problem> {
    if *kind != BisectKind::Passes {
        return None;
    }
    let message = format!("{test} passed alone, and in every order that was tried");
    let cure = "give `bisect` the command with which it failed; `sealrun run --repeat 20` finds a \
                rare failure";
    Some(Problem::new(Code::NoAnswer, message).cure(cure))
}

pub fn explanation(Explanation { gap, .. }: &Explanation) -> Option<Problem> {
    let message = format!("the search may have missed a cause: {}", gap.as_ref()?);
    let cure = "grant what it did find, and run it again; `sealrun plan --verify` shows all that \
                the suite gets";
    Some(Problem::new(Code::NoAnswer, message).cure(cure))
}

pub fn interruption(signal: i32) -> Problem {
    Problem::new(Code::Interrupted, format!("the search was interrupted by signal {signal}"))
        .cure("what it had found by then is in the evidence")
}
