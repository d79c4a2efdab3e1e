use super::*;
use common::random_input::{choice, for_each_seed, mangled, text};
use model::{Outcome, Test, TestId};

#[test]
fn what_is_written_reads_back_the_same() {
    let test = |id: &str, outcome| Test {
        message: Some("a <b> & \"c\"\nd".into()),
        ..Test::new(TestId::new(id), outcome)
    };
    let mut passed = Test::new(TestId::new("t.py::C::test[a::b]"), Outcome::Passed);
    passed.properties.insert("wer".into(), "0.1".into());
    let tests = vec![
        passed,
        test("t.py", Outcome::Error),
        test("a::x", Outcome::Xfailed),
        test("a::y", Outcome::Skipped),
    ];
    let again = read(write(&tests, &[]).as_bytes(), "it");
    assert_eq!((again.tests, again.error), (tests, None));
}

fn random_tests(random: &mut fastrand::Rng) -> Vec<Test> {
    use Outcome::{Error, Failed, Passed, Skipped, Xfailed};
    let test = |number| {
        let id = TestId::new(format!("{}::{}{number}", text(random), text(random)));
        let mut test = Test::new(id, choice(random, &[Passed, Xfailed, Skipped, Failed, Error]));
        if test.outcome != Passed {
            test.message = Some(text(random));
        }
        test.add_property(text(random), text(random));
        test
    };
    (0..5).map(test).collect()
}

#[test]
fn any_tests_read_back_the_same() {
    for_each_seed(|random| {
        let tests = random_tests(random);
        let again = read(write(&tests, &[]).as_bytes(), "it");
        assert_eq!((again.tests, again.error), (tests, None));
    });
}

#[test]
fn a_report_that_is_cut_anywhere_is_not_whole() {
    for_each_seed(|random| {
        let xml = write(&random_tests(random), &[]);
        let cut = &xml.as_bytes()[..random.usize(..xml.trim_end().len())];
        assert!(read(cut, "it").error.is_some());
    });
}

#[test]
fn a_mangled_report_that_counts_a_failure_is_never_green() {
    for_each_seed(|random| {
        let failed = Test::new(TestId::new("a::b"), Outcome::Failed);
        let xml = write(&[failed], &[]);
        let (head, rest) = xml.split_at(xml.find("<testcase").expect("a test"));
        let report = read(&*[head.as_bytes(), &mangled(random, rest.as_bytes())].concat(), "it");
        assert!(
            report.error.is_some() || report.tests.iter().any(|test| test.outcome.is_failure())
        );
    });
}

#[test]
fn a_report_that_is_not_whole_says_why() {
    let cause = |xml: &str| {
        read(xml.as_bytes(), "it")
            .error
            .unwrap_or_default()
            .replace("it is not a whole JUnit report: ", "")
    };
    assert_eq!(cause(""), "it is empty");
    assert_eq!(cause("<html/>"), "<html> is not where a JUnit report starts");
    assert_eq!(cause("<testsuite><testcase name='a'/>"), "it is cut short");
    assert_eq!(
        cause("<testsuite tests='2'><testcase name='a'/></testsuite>"),
        "it counts 2 tests and lists 1"
    );
    assert_eq!(
        cause("<testsuite errors='1'><testcase name='a'/></testsuite>"),
        "it counts 1 failures and lists none"
    );
    assert_eq!(cause("\u{feff}<testsuite>\r\n<testcase name='a'/></testsuite>"), "");
}

fn whole(xml: &str) -> Vec<Test> {
    let report = read(xml.as_bytes(), "it");
    assert_eq!(report.error, None, "{xml}");
    report.tests
}

fn beside_a_pass(cases: &str, counts: &str) -> String {
    let suite = format!("<testsuite name='s' {counts}><testcase name='a' status='run'/>{cases}");
    format!("<testsuites>{suite}</testsuite></testsuites>")
}

fn outcomes(xml: &str) -> Vec<Outcome> {
    whole(xml).iter().map(|test| test.outcome).collect()
}

#[test]
fn each_producers_way_of_stating_an_outcome_is_understood() {
    use Outcome::{Error, Failed, Passed, Skipped, Xfailed};
    for (attributes, outcome) in [
        ("status='run' result='completed'", Passed),
        ("status='PASSED'", Passed),
        ("result='pass'", Passed),
        ("status=''", Passed),
        ("skipped='0' failures='0' ignored='false'", Passed),
        ("status='run' result='skipped'", Skipped),
        ("status='notrun' result='suppressed'", Skipped),
        ("skipped='1'", Skipped),
        ("ignored='True'", Skipped),
        ("status='Untested'", Skipped),
        ("result='xfail'", Xfailed),
        ("status='fail'", Failed),
        ("status='timedout'", Failed),
        ("failure='it threw'", Failed),
        ("status='quarantined'", Error),
    ] {
        let xml = beside_a_pass(&format!("<testcase name='b' {attributes}/>"), "");
        assert_eq!(outcomes(&xml), [Passed, outcome], "{attributes}");
    }
    let xml = beside_a_pass("<testcase name='b'><skip/></testcase>", "");
    assert_eq!(outcomes(&xml), [Passed, Skipped]);
}

#[test]
fn what_a_suite_counts_and_does_not_list_is_never_a_pass() {
    assert_eq!(outcomes(&beside_a_pass("", "skipped='1'")), [Outcome::Passed, Outcome::Skipped]);
    for (cases, counts, words) in [
        ("", "failures='2'", "counts 2 failures and lists none"),
        ("", "errors='1'", "counts 1 failures and lists none"),
        ("<testsuite name='lost' tests='3'/>", "", "counts 3 tests and lists 0"),
    ] {
        let error = read(beside_a_pass(cases, counts).as_bytes(), "it").error;
        assert!(error.is_some_and(|error| error.contains(words)), "{words}");
    }
}

#[test]
fn an_inner_suite_may_count_more_tests_than_it_lists() {
    let xml = beside_a_pass("", "tests='9' failures='0' skipped='0' disabled='0'");
    assert_eq!(outcomes(&xml), [Outcome::Passed]);
}

#[test]
fn retries_are_attempts_of_one_test() {
    let attempts =
        |xml: &str| Vec::from_iter(whole(xml).iter().map(|it| (it.outcome, it.attempts)));
    let surefire =
        "<testsuite tests='2' failures='1'><testcase><flakyFailure/></testcase></testsuite>";
    assert_eq!(attempts(surefire), [(Outcome::Passed, 2)]);
    let go = "<properties><property name='go.version' value='go1.22'/></properties>";
    let tries = "<testcase name='b'><failure/></testcase>".repeat(2) + "<testcase name='b'/>";
    let xml = beside_a_pass(&format!("{go}{tries}"), "");
    assert_eq!(attempts(&xml), [(Outcome::Passed, 1), (Outcome::Passed, 3)]);
    assert_eq!(attempts(&beside_a_pass(&tries, "")).len(), 4);
}

#[test]
fn an_id_gets_its_suite_or_file_only_where_another_test_has_it_too() {
    let xml = "<testsuites>\
        <testsuite name='s'><testcase name='a'/><testcase name='b' file='/x/1.js'/>\
        <testcase name='b' file='/x/2.js'/><testcase name='c' file='1.js'/></testsuite>\
        <testsuite name='t'><testcase name='a'/><testcase name='c' file='2.js'/>\
        <testcase name='d'/></testsuite></testsuites>";
    let ids = Vec::from_iter(whole(xml).iter().map(|test| test.id.to_string()));
    assert_eq!(ids, ["s::a", "1.js::b", "2.js::b", "1.js::s::c", "t::a", "2.js::t::c", "d"]);
}

/// `others` are the tests that did not pass, each with some words of its message.
fn assert_reads_as(xml: &str, passes: usize, others: &[(&str, Outcome, &str)]) {
    let (passed, mut rest): (Vec<_>, Vec<_>) =
        whole(xml).into_iter().partition(|test| test.outcome == Outcome::Passed);
    rest.sort_by(|a, b| a.id.cmp(&b.id));
    assert_eq!((passed.len(), rest.len()), (passes, others.len()));
    for (test, (id, outcome, words)) in rest.iter().zip(others) {
        assert_eq!((test.id.as_str(), test.outcome), (*id, *outcome));
        assert!(test.message.as_deref().unwrap_or("").contains(words), "{test:?}");
    }
}

#[test]
fn the_reports_of_real_runners_are_read() {
    use Outcome::{Failed, Skipped};
    assert_reads_as(
        include_str!("../../../../../tests/reports/nextest.xml"),
        2,
        &[("sum::aborts", Failed, "SIGABRT"), ("sum::fails", Failed, "panicked")],
    );
    assert_reads_as(
        include_str!("../../../../../tests/reports/jest.xml"),
        5,
        &[
            ("(test.todo)", Skipped, "1 test"),
            ("sum fails", Failed, "Expected: 3"),
            ("sum is skipped", Skipped, ""),
        ],
    );
    assert_reads_as(
        include_str!("../../../../../tests/reports/vitest.xml"),
        4,
        &[
            ("broken.test.js", Failed, "Cannot find module './nowhere'"),
            ("sum.test.js::sum > fails", Failed, "expected 2 to be 3"),
            ("sum.test.js::sum > is skipped", Skipped, ""),
            ("sum.test.js::sum > is to do", Skipped, ""),
        ],
    );
    assert_reads_as(
        include_str!("../../../../../tests/reports/gotestsum.xml"),
        3,
        &[
            ("example.test/sum::TestFails", Failed, "two is not three"),
            ("example.test/sum::TestSkips", Skipped, "no key"),
            ("example.test/sum::TestTable/two", Skipped, "no key"),
        ],
    );
}

#[test]
fn go_skips_with_one_reason_have_one_message() {
    let tests = whole(include_str!("../../../../../tests/reports/gotestsum.xml"));
    let skips = tests.iter().filter(|test| test.outcome == Outcome::Skipped);
    assert_eq!(Vec::from_iter(skips.map(|test| test.message.as_deref())), [Some("no key"); 2]);
}
