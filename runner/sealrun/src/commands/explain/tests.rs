//! The search, on imagined suites whose needs are known.

use std::collections::BTreeMap;

use super::outcomes::{ChosenTests, Outcomes, Tally, Units};
use super::search::{self, Causes, Laboratory, Observation};
use common::Result;
use common::random_input::for_each_seed;
use model::TestId;
use model::explanation::{Grant, Grants};

const PASSED: Tally = Tally { passed: 1, skipped: 0, failed: 0 };
const SKIPPED: Tally = Tally { passed: 0, skipped: 1, failed: 0 };
const FAILED: Tally = Tally { passed: 0, skipped: 0, failed: 1 };

/// A test ends by which numbered variables it has, and by whether the whole suite runs.
type Behaviour<'a> = Box<dyn FnMut(&dyn Fn(usize) -> bool, bool) -> Tally + 'a>;

struct Imagined<'a> {
    tests: Vec<Behaviour<'a>>,
    attempts: usize,
}

fn variable(number: usize) -> Grant {
    Grant::Variable(format!("V{number:04}"))
}

fn unit(number: usize) -> TestId {
    TestId::new(format!("t.py::test_{number}"))
}

impl Laboratory for Imagined<'_> {
    fn run(&mut self, grants: &Grants, selection: &ChosenTests) -> Result<Outcomes> {
        self.attempts += 1;
        let has = |number| grants.contains(&variable(number));
        let is_whole = *selection == ChosenTests::WholeSuite;
        let all =
            self.tests.iter_mut().enumerate().map(|(n, test)| (unit(n), test(&has, is_whole)));
        Ok(Outcomes(all.collect()).within(selection))
    }

    fn attempts_made(&self) -> usize {
        self.attempts
    }

    fn has_sought(&self, _: &TestId, _: &Grant) -> bool {
        false
    }
}

/// Returns the causes and the number of attempts.
fn explain(variables: usize, tests: Vec<Behaviour>) -> (Causes, usize) {
    let mut lab = Imagined { tests, attempts: 0 };
    let [sealed, open] = [0, variables].map(|number| {
        let (grants, selection) = ((0..number).map(variable).collect(), ChosenTests::WholeSuite);
        let outcomes = lab.run(&grants, &selection).expect("no error");
        Observation { grants, selection, outcomes }
    });
    (search::find(&mut lab, sealed, open).expect("no error"), lab.attempts)
}

fn passes_if(condition: bool) -> Tally {
    if condition { PASSED } else { FAILED }
}

fn needed(pairs: &[(usize, &[usize])]) -> BTreeMap<Grant, Units> {
    pairs
        .iter()
        .map(|(grant, units)| (variable(*grant), units.iter().copied().map(unit).collect()))
        .collect()
}

#[test]
fn one_cause_among_200_variables_takes_at_most_15_attempts() {
    for cause in 0..200 {
        let test =
            || -> Behaviour { Box::new(move |has, _| if has(cause) { PASSED } else { SKIPPED }) };
        let (causes, attempts) = explain(200, vec![test(), test(), Box::new(|_, _| PASSED)]);
        assert_eq!(causes, Causes { needed: needed(&[(cause, &[0, 1])]), flaky: Units::new() });
        assert!(attempts <= 15, "{attempts} attempts for variable {cause}");
    }
}

#[test]
fn each_grant_is_given_with_just_the_tests_that_need_it() {
    for_each_seed(|random| {
        let mut expected: BTreeMap<Grant, Units> = BTreeMap::new();
        let mut tests: Vec<Behaviour> = Vec::new();
        for number in 0..random.usize(1..6) {
            let needs = Vec::from_iter((0..random.usize(..4)).map(|_| random.usize(..30)));
            for need in &needs {
                expected.entry(variable(*need)).or_default().insert(unit(number));
            }
            // It skips without the first of them, and fails without any other.
            tests.push(Box::new(move |has, _| match needs.first() {
                Some(first) if !has(*first) => SKIPPED,
                _ => passes_if(needs.iter().all(|need| has(*need))),
            }));
        }
        assert_eq!(explain(30, tests).0, Causes { needed: expected, flaky: Units::new() });
    });
}

#[test]
fn a_grant_is_dropped_where_a_later_one_does_its_work_too() {
    let either: Behaviour = Box::new(|has, _| passes_if(has(1) || has(7)));
    let (causes, _) = explain(10, vec![either, Box::new(|has, _| passes_if(has(7)))]);
    assert_eq!(causes.needed, needed(&[(7, &[0, 1])]));
}

#[test]
fn a_test_that_differs_only_among_the_others_is_searched_with_them() {
    let (causes, _) = explain(50, vec![Box::new(|has, is_whole| passes_if(has(31) || !is_whole))]);
    assert_eq!(causes, Causes { needed: needed(&[(31, &[0])]), flaky: Units::new() });
}

#[test]
fn a_flaky_test_hides_no_cause_and_is_seldom_given_one() {
    let mut random = fastrand::Rng::with_seed(1);
    // The limits leave room for chance. With 200 variables, few of the 15 attempts are left for repeats.
    for (variables, chance, has_cause, most_misled) in
        [(200, 0.5, false, 20), (30, 0.5, false, 10), (30, 0.5, true, 10), (30, 0.1, true, 10)]
    {
        let mut misled = 0;
        for _ in 0..1000 {
            let flaky: Behaviour = Box::new(|_, _| passes_if(random.f64() > chance));
            let steady: Behaviour = Box::new(|has, _| passes_if(has(9) || !has_cause));
            let mut causes = explain(variables, vec![flaky, steady]).0.needed;
            assert_eq!(causes.entry(variable(9)).or_default().remove(&unit(1)), has_cause);
            misled += usize::from(causes.values().any(|units| !units.is_empty()));
        }
        assert!(misled <= most_misled, "misled {misled} times in 1000, with {variables} variables");
    }
}

#[test]
fn what_ends_a_skip_is_found_even_if_the_test_then_passes_by_chance() {
    for_each_seed(|random| {
        let test: Behaviour =
            Box::new(|has, _| if has(3) { passes_if(random.bool()) } else { SKIPPED });
        assert!(explain(10, vec![test]).0.needed.contains_key(&variable(3)));
    });
}
