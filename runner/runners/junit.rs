//! Reads other runners' JUnit reports, and writes one for the evidence.

use std::fmt::Write;
use std::io::BufRead;

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::TestReport;
use crate::model::{Outcome, Test};
use crate::util::text::count;

pub(super) const DEEPEST: usize = 64;
/// How many characters of a message are kept.
const LONGEST: usize = 500;

#[derive(Default)]
struct Reading {
    tests: Vec<Test>,
    current: Option<Test>,
    properties: Vec<(String, String)>,
    /// The text so far of a failure or skip that gave no message.
    detail: Option<String>,
    is_jest: bool,
    depth: usize,
    /// What the outermost element claims: tests, and failures with errors.
    claimed: Option<(usize, usize)>,
}

pub(super) fn attribute(
    element: &BytesStart,
    name: &str,
) -> Result<Option<String>, quick_xml::Error> {
    let Some(found) = element.try_get_attribute(name)? else { return Ok(None) };
    Ok(Some(found.normalized_value(XmlVersion::Implicit1_0)?.into_owned()))
}

/// `message` without Go's framing and line numbers, so that skips with one reason read the same.
fn gist(message: &str) -> String {
    let is_framing =
        |line: &&str| ["=== ", "--- "].iter().any(|it| line.trim_start().starts_with(it));
    let lines = message.lines().filter(|line| !is_framing(line)).map(|line| {
        let located = line.split_once("_test.go:").and_then(|(_, rest)| rest.split_once(": "));
        located.map_or(line, |(_, said)| said)
    });
    lines.collect::<Vec<_>>().join("\n").trim().chars().take(LONGEST).collect()
}

impl Reading {
    fn open(&mut self, element: &BytesStart) -> Result<(), Box<dyn std::error::Error>> {
        let get = |name| attribute(element, name);
        let tag = element.name().0;
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(format!("its elements nest more than {DEEPEST} deep").into());
        }
        if self.depth == 1 {
            if self.claimed.is_some() || !matches!(tag, "testsuites" | "testsuite") {
                return Err(format!("<{tag}> is not where a JUnit report starts").into());
            }
            let number = |name| {
                get(name).ok().flatten().and_then(|text| text.parse::<usize>().ok()).unwrap_or(0)
            };
            self.is_jest = get("name")?.as_deref() == Some("jest tests");
            self.claimed =
                Some((number("tests"), number("failures").saturating_add(number("errors"))));
        }
        let outcome = match tag {
            "testcase" => {
                // jest-junit joins an empty suite name to the test's with a space.
                let name = get("name")?.unwrap_or_default().trim().to_owned();
                let class = get("classname")?
                    .map(|class| class.trim().to_owned())
                    .filter(|class| !class.is_empty() && *class != name);
                let id = class.map_or_else(|| name.clone(), |class| format!("{class}::{name}"));
                // GoogleTest and CTest mark a disabled test only like this.
                let not_run = get("status")?.is_some_and(|status| {
                    matches!(status.as_str(), "notrun" | "disabled" | "skipped")
                });
                let seconds = get("time")?
                    .and_then(|time| time.parse().ok())
                    .filter(|time: &f64| time.is_finite());
                let test = Test::new(id, if not_run { Outcome::Skipped } else { Outcome::Passed });
                self.tests
                    .extend(self.current.replace(Test { seconds: seconds.unwrap_or(0.0), ..test }));
                return Ok(());
            }
            "property" => {
                match (&mut self.current, get("name")?.zip(get("value")?)) {
                    (Some(test), Some((name, value))) => test.add_property(name, value),
                    (None, property) => self.properties.extend(property),
                    _ => {}
                }
                return Ok(());
            }
            "failure" => Outcome::Failed,
            "error" => Outcome::Error,
            "skipped" if get("type")?.as_deref() == Some("pytest.xfail") => Outcome::Xfailed,
            "skipped" => Outcome::Skipped,
            _ => return Ok(()),
        };
        match &mut self.current {
            Some(test) if outcome > test.outcome => {
                // gotestsum's message is always "Failed".
                let message = get("message")?.filter(|message| message != "Failed");
                self.detail = message.is_none().then(String::new);
                (test.outcome, test.message) = (outcome, message.map(|it| gist(&it)))
            }
            None if outcome.is_failure() => self.tests.push(Test {
                message: get("message")?,
                ..Test::new("(the suite itself)".into(), outcome)
            }),
            _ => {}
        }
        Ok(())
    }

    fn text(&mut self, text: &str) {
        if let Some(detail) = self.detail.as_mut().filter(|detail| detail.len() < LONGEST) {
            detail.push_str(text);
        }
    }

    fn close(&mut self, tag: &str) {
        self.depth = self.depth.saturating_sub(1);
        if let (Some(test), Some(detail)) = (&mut self.current, self.detail.take()) {
            test.message = Some(gist(&detail)).filter(|gist| !gist.is_empty());
        }
        if tag == "testcase" {
            self.tests.extend(self.current.take());
        }
    }

    fn read(&mut self, xml: impl BufRead) -> Result<(), Box<dyn std::error::Error>> {
        let mut reader = Reader::from_reader(xml);
        let mut buffer = Vec::new();
        loop {
            match reader.read_event_into(&mut buffer)? {
                Event::Start(element) => self.open(&element)?,
                Event::Empty(element) => {
                    self.open(&element)?;
                    self.close(element.name().0);
                }
                Event::End(element) => self.close(element.name().0),
                Event::Text(text) => self.text(&text),
                Event::CData(text) => self.text(&text),
                Event::GeneralRef(name) => {
                    let entity = format!("&{};", &*name);
                    self.text(&quick_xml::escape::unescape(&entity).unwrap_or_default())
                }
                Event::Eof => break,
                _ => {}
            }
            buffer.clear();
        }
        let failures = self.tests.iter().filter(|test| test.outcome.is_failure()).count();
        match self.claimed {
            None => Err("it is empty".into()),
            Some(_) if self.depth > 0 => Err("it is cut short".into()),
            Some((tests, _)) if tests > self.tests.len() => {
                Err(format!("it counts {tests} tests and lists {}", self.tests.len()).into())
            }
            Some((_, claimed @ 1..)) if failures == 0 => {
                Err(format!("it counts {claimed} failures and lists none").into())
            }
            // jest-junit lists a `test.todo` as it does a pass, and only leaves it out of its
            // count.
            Some((tests, _)) if self.is_jest && tests < self.tests.len() => {
                let number = count(self.tests.len() - tests, "test");
                let message = Some(format!("Jest lists {number} as passed that are only to do"));
                self.tests
                    .push(Test { message, ..Test::new("(test.todo)".into(), Outcome::Skipped) });
                Ok(())
            }
            Some(_) => Ok(()),
        }
    }
}

/// `name` is what messages call the report.
pub fn read(xml: impl BufRead, name: &str) -> TestReport {
    let mut reading = Reading::default();
    let error =
        reading.read(xml).err().map(|cause| format!("{name} is not a whole JUnit report: {cause}"));
    TestReport {
        tests: reading.tests,
        unfinished: Vec::new(),
        error,
        properties: reading.properties,
    }
}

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
pub fn write(tests: &[Test], unfinished: &[String]) -> String {
    let as_error = |id: &String| Test {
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
        let element = match test.outcome {
            Outcome::Passed => None,
            Outcome::Failed => Some("failure"),
            Outcome::Error => Some("error"),
            Outcome::Skipped => Some("skipped"),
            Outcome::Xfailed => Some("skipped type=\"pytest.xfail\""),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_back_the_same() {
        let test = |id: &str, outcome| Test {
            message: Some("a <b> & \"c\"\nd".into()),
            ..Test::new(id.into(), outcome)
        };
        let mut passed = Test::new("t.py::C::test[a::b]".into(), Outcome::Passed);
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
