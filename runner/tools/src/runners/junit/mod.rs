//! JUnit XML: reads the reports of runners, and writes one for the evidence.

mod read;
mod status;
mod write;

pub use self::read::{is_other_xml, read};
pub use self::write::write;
use model::Test;

/// The `type` of the `<skipped>` element that stands for an expected failure.
const XFAIL: &str = "pytest.xfail";

/// How one runner's reports differ from the usual ones. A report does not say who wrote it, so
/// every dialect is applied to every report, and must leave those of other runners alone.
pub(super) trait Dialect {
    /// Whether this `message` attribute says nothing, so that the element's text should be used.
    fn is_placeholder(&self, _message: &str) -> bool {
        false
    }

    fn clean(&self, message: String) -> String {
        message
    }

    /// Corrects the tests of a whole report.
    fn finish(&self, _report: &Overview, _tests: &mut Vec<Test>) {}
}

/// What a report says of itself as a whole.
pub(super) struct Overview<'a> {
    /// The name and the number of tests that its outermost element has.
    pub name: Option<&'a str>,
    pub tests: usize,
    /// Those that belong to no single test.
    pub properties: &'a [(String, String)],
}

#[cfg(test)]
mod tests {
    use super::*;
    use common::random_input::{choice, for_each_seed, mangled, text};
    use model::{Outcome, TestId};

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
            let mut test =
                Test::new(id, choice(random, &[Passed, Xfailed, Skipped, Failed, Error]));
            test.message = (test.outcome != Passed).then(|| text(random));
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
            let report =
                read(&*[head.as_bytes(), &mangled(random, rest.as_bytes())].concat(), "it");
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
}
