//! Runs against a list of tests: new tests, and functions that are pinned by their number of cases.

use super::*;
use model::expect::list;

const COUNTED: &str = "a\n3 cases (1 may skip) of f::t\nmay-skip f::t[x]";

pub fn pin(terms: &mut Terms, lines: &str, allow_new_tests: bool) {
    let list = list::parse(&format!("# sealrun test list, format 3\n{lines}")).expect("valid");
    let expect = &mut terms.expect;
    (expect.tests, expect.allow_new_tests) = (Some(Vec::from_iter(list.tests)), allow_new_tests);
    (expect.pinned_skips, expect.pinned_cases) = (list.skips, list.cases);
}

fn judged(lines: &str, allow_new_tests: bool, series: Series, runs: &[&str]) -> Verdict {
    let mut case = Case::complete();
    pin(&mut case.terms, lines, allow_new_tests);
    let attempt = |words: &&str| AttemptFacts { run: Some(runs::run(words)), ..passing_attempt() };
    (case.series, case.facts.attempts.series) = (series, runs.iter().map(attempt).collect());
    case.verdict()
}

fn codes(verdict: &Verdict) -> String {
    Vec::from_iter(verdict.problems.iter().map(|problem| problem.code.to_string())).join(" ")
}

#[test]
fn a_new_test_may_pass_if_that_is_allowed_and_nothing_else_changes() {
    for (run, strict, lenient) in [
        ("passed=a", "", ""),
        ("passed=a passed=b", "test-set", ""),
        ("passed=b", "test-set test-set", "test-set"),
        ("passed=a passed=b passed=b", "test-set test-set", "test-set"),
        ("passed=a skipped=b", "unexpected-skip test-set", "unexpected-skip"),
        ("passed=a xfailed=b", "unexpected-skip test-set", "unexpected-skip"),
        ("passed=a failed=b", "tests-failed", "tests-failed"),
    ] {
        let found = [false, true].map(|allow| codes(&judged("a", allow, Series::Once, &[run])));
        assert_eq!(found, [strict, lenient], "{run}");
    }
}

#[test]
fn new_tests_get_a_notice_or_else_a_cure_that_names_the_key() {
    let run = ["passed=a passed=b passed=f::t[1] passed=f::t[2]"];
    let notices = judged("a\n1 case of f::t", true, Series::Once, &run).notices;
    assert_eq!(notices, ["2 tests are not in `expect.tests` yet; `sealrun pin` adds them"]);
    assert!(judged("a\nb\n2 cases of f::t", true, Series::Once, &run).notices.is_empty());
    let strict = judged("a\n1 case of f::t", false, Series::Once, &run);
    let cures = strict.problems.iter().flat_map(|problem| &problem.cure);
    assert_eq!(cures.filter(|cure| cure.contains("expect.allow_new_tests = true")).count(), 2);
}

#[test]
fn a_counted_function_may_have_any_ids_and_loses_no_case() {
    for (cases, strict, lenient) in [
        ("passed=f::t[x] passed=f::t[1] passed=f::t[2]", "", ""),
        ("skipped=f::t[x] skipped=f::t[8] passed=f::t[9]", "", ""),
        ("passed=f::t[x] skipped=f::t[1] xfailed=f::t[2]", "unexpected-skip", "unexpected-skip"),
        ("passed=f::t[x] passed=f::t[1]", "test-set", "test-set"),
        ("passed=f::t[x] passed=f::t[1] passed=f::t[1]", "test-set", "test-set"),
        ("passed=f::t[1] passed=f::t[2] passed=f::t[3]", "test-set", "test-set"),
        ("passed=f::t[x] passed=f::t[1] passed=f::t2[2]", "test-set test-set", "test-set"),
        ("passed=f::t[x] passed=f::t[1] passed=f::t[2] passed=f::t[3]", "test-set", ""),
    ] {
        let run = format!("passed=a {cases}");
        let found = [false, true].map(|it| codes(&judged(COUNTED, it, Series::Once, &[&run])));
        assert_eq!(found, [strict, lenient], "{cases}");
    }
    assert_eq!(codes(&judged("a\n1 case of f::t", true, Series::Once, &["passed=a"])), "test-set");
}

#[test]
fn cases_whose_ids_change_are_compared_between_runs_by_their_outcomes() {
    let first = "passed=a passed=f::t[x] passed=f::t[1] passed=f::t[2]";
    for (second, twice, repeated) in [
        ("passed=f::t[x] passed=f::t[3] passed=f::t[4]", "", ""),
        ("passed=f::t[x] passed=f::t[3] skipped=f::t[4]", "not-idempotent", "flaky"),
        ("skipped=f::t[x] passed=f::t[3] passed=f::t[4]", "not-idempotent", "flaky"),
        ("passed=f::t[x] passed=f::t[3] passed=f::t[4] passed=f::t[5]", "not-idempotent", "flaky"),
    ] {
        let runs = [first, &format!("passed=a {second}")];
        let found =
            [Series::Twice, Series::Repeat].map(|it| codes(&judged(COUNTED, true, it, &runs)));
        assert_eq!(found, [twice, repeated], "{second}");
    }
    let runs = ["passed=f::t[x] passed=f::t[1]", "passed=f::t[x] failed=f::t[2]"].map(runs::run);
    let rates = series::pass_rates(&runs);
    let rates = Vec::from_iter(rates.iter().map(|rate| (rate.id.as_str(), rate.passes, rate.runs)));
    assert_eq!(rates, [("f::t", 1, 2), ("f::t[x]", 2, 2)]);
}

#[test]
fn other_ids_in_the_second_of_two_runs_need_a_count_in_the_list() {
    let runs = ["passed=a passed=f::t[1]", "passed=a passed=f::t[2]"];
    assert_eq!(codes(&judged("a", true, Series::Twice, &runs)), "not-idempotent");
    assert_eq!(codes(&judged("a\n1 case of f::t", true, Series::Twice, &runs)), "");
    assert_eq!(codes(&judged("a", true, Series::Repeat, &runs)), "");
}
