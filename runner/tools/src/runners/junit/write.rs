//! Writes a JUnit report for the evidence.

use std::fmt::{self, Write};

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
    for test in tests() {
        let _ = write_case(&mut xml, test);
    }
    xml + "</testsuite>\n</testsuites>\n"
}

fn write_case(xml: &mut String, test: &Test) -> fmt::Result {
    let (class, name) = test.id.split_once("::").unwrap_or(("", &test.id));
    let (class, name) = (escape(class), escape(name));
    write!(xml, r#"<testcase classname="{class}" name="{name}" time="{:.3}">"#, test.seconds)?;
    if !test.properties.is_empty() {
        xml.push_str("<properties>");
        for (name, value) in &test.properties {
            write!(xml, r#"<property name="{}" value="{}"/>"#, escape(name), escape(value))?;
        }
        xml.push_str("</properties>");
    }
    let retried = if test.outcome.is_failure() { "<rerunFailure/>" } else { "<flakyFailure/>" };
    for _ in 1..test.attempts {
        xml.push_str(retried);
    }
    let message = escape(test.message.as_deref().unwrap_or(""));
    match test.outcome {
        Outcome::Passed => {}
        Outcome::Failed => write!(xml, r#"<failure message="{message}"/>"#)?,
        Outcome::Error => write!(xml, r#"<error message="{message}"/>"#)?,
        Outcome::Skipped => write!(xml, r#"<skipped message="{message}"/>"#)?,
        Outcome::Xfailed => write!(xml, r#"<skipped type="{XFAIL}" message="{message}"/>"#)?,
    }
    writeln!(xml, "</testcase>")
}
