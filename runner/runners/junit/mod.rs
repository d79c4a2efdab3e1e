//! JUnit XML: reads the reports of runners, and writes one for the evidence.

mod read;
mod write;

use quick_xml::XmlVersion;
use quick_xml::events::BytesStart;

pub use self::read::read;
pub use self::write::write;
use crate::model::{Outcome, Test};

/// How deep the elements of an XML report may nest.
pub(super) const DEEPEST: usize = 64;

/// How one runner's reports differ from the usual ones. A report does not say who wrote it, so
/// every dialect is applied to every report, and must leave those of other runners alone.
pub(super) trait Dialect {
    /// The outcome that this element stands for, if that is not the usual one.
    fn outcome(&self, _element: &Element) -> Option<Outcome> {
        None
    }

    /// Whether this `message` attribute says nothing, so that the element's text should be used.
    fn is_placeholder(&self, _message: &str) -> bool {
        false
    }

    fn clean(&self, message: String) -> String {
        message
    }

    /// Corrects the tests of a whole report.
    fn finish(&self, _totals: &Totals, _tests: &mut Vec<Test>) {}
}

/// An element that can stand for an outcome, with the attributes that may change which.
pub(super) struct Element<'a> {
    pub tag: &'a str,
    attributes: [(&'static str, Option<String>); 2],
}

impl Element<'_> {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(known, _)| *known == name)?.1.as_deref()
    }
}

/// What the outermost element of a report claims.
pub(super) struct Totals {
    pub name: Option<String>,
    pub tests: usize,
    /// Errors count too.
    pub failures: usize,
}

pub(super) fn attribute(
    element: &BytesStart,
    name: &str,
) -> Result<Option<String>, quick_xml::Error> {
    let Some(found) = element.try_get_attribute(name)? else { return Ok(None) };
    Ok(Some(found.normalized_value(XmlVersion::Implicit1_0)?.into_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TestId;
    use crate::util::random_input::{choice, for_each_seed, text};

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
