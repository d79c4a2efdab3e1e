//! Writes a JUnit report for the evidence.

use std::fmt::Write;

use super::XFAIL;
use model::{Outcome, Test, TestId};

/// XML 1.0 cannot hold most control characters, even escaped.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in quick_xml::escape::escape(text).chars() {
        let _ = match letter {
            '\n' | '\r' | '\t' => write!(escaped, "&#{};", u32::from(letter)),
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => write!(escaped, "{}", letter.escape_unicode()),
            _ => write!(escaped, "{letter}"),
        };
    }
    escaped
}

/// A selected test without an outcome is written as an error, so that no reader finds the report
/// green.
pub fn write(tests: &[Test], unfinished: &[TestId]) -> String {
    let as_error = |id: &TestId| Test {
        message: Some("this test has no outcome".into()),
        ..Test::new(id.clone(), Outcome::Error)
    };
    let unfinished: Vec<_> = unfinished.iter().map(as_error).collect();
    let tests = || tests.iter().chain(&unfinished);
    let count = |wanted: &[Outcome]| tests().filter(|test| wanted.contains(&test.outcome)).count();
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<testsuites>\n<testsuite name=\"sealrun\" \
         tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\">\n",
        tests().count(),
        count(&[Outcome::Failed]),
        count(&[Outcome::Error]),
        count(&[Outcome::Skipped, Outcome::Xfailed]),
    );
    let xfailed = format!("skipped type=\"{XFAIL}\"");
    for test in tests() {
        let (class, name) = test.id.split_once("::").unwrap_or(("", &test.id));
        let _ = write!(
            xml,
            "<testcase classname=\"{}\" name=\"{}\" time=\"{:.3}\">",
            escape(class),
            escape(name),
            test.seconds
        );
        if !test.properties.is_empty() {
            let property = |(name, value): (&String, &String)| {
                format!("<property name=\"{}\" value=\"{}\"/>", escape(name), escape(value))
            };
            let _ = write!(
                xml,
                "<properties>{}</properties>",
                test.properties.iter().map(property).collect::<String>()
            );
        }
        let retried = if test.outcome.is_failure() { "<rerunFailure/>" } else { "<flakyFailure/>" };
        xml.extend((1..test.attempts).map(|_| retried));
        let element = match test.outcome {
            Outcome::Passed => None,
            Outcome::Failed => Some("failure"),
            Outcome::Error => Some("error"),
            Outcome::Skipped => Some("skipped"),
            Outcome::Xfailed => Some(xfailed.as_str()),
        };
        if let Some(element) = element {
            let _ = write!(
                xml,
                "<{element} message=\"{}\"/>",
                escape(test.message.as_deref().unwrap_or(""))
            );
        }
        xml.push_str("</testcase>\n");
    }
    xml + "</testsuite>\n</testsuites>\n"
}
