//! Reads a JUnit report.

use std::io::BufRead;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::{DEEPEST, Dialect, Element, Totals, attribute};
use crate::model::{Outcome, Test, TestId};
use crate::runners::{ALL, TestReport};

/// How many characters of a message are kept.
const LONGEST: usize = 500;

#[derive(Default)]
struct Reading {
    tests: Vec<Test>,
    current: Option<Test>,
    properties: Vec<(String, String)>,
    /// The text so far of a failure or skip that gave no message.
    detail: Option<String>,
    depth: usize,
    claimed: Option<Totals>,
}

fn dialects() -> impl Iterator<Item = &'static dyn Dialect> {
    ALL.into_iter().filter_map(|runner| runner.dialect())
}

fn gist(message: String) -> String {
    let clean = dialects().fold(message, |message, dialect| dialect.clean(message));
    clean.trim().chars().take(LONGEST).collect()
}

/// The outcome that `element` stands for: the `usual` one, unless a dialect says otherwise.
fn outcome_of(element: &BytesStart, usual: Outcome) -> Result<Outcome, quick_xml::Error> {
    let attributes =
        [("type", attribute(element, "type")?), ("status", attribute(element, "status")?)];
    let element = Element { tag: element.name().0, attributes };
    Ok(dialects().find_map(|dialect| dialect.outcome(&element)).unwrap_or(usual))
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
            let failures = number("failures").saturating_add(number("errors"));
            self.claimed = Some(Totals { name: get("name")?, tests: number("tests"), failures });
        }
        let outcome = match tag {
            "testcase" => {
                // Some runners join an empty suite name to the test's with a space.
                let name = get("name")?.unwrap_or_default().trim().to_owned();
                let class = get("classname")?
                    .map(|class| class.trim().to_owned())
                    .filter(|class| !class.is_empty() && *class != name);
                let id = class.map_or_else(|| name.clone(), |class| format!("{class}::{name}"));
                let seconds = get("time")?
                    .and_then(|time| time.parse().ok())
                    .filter(|time: &f64| time.is_finite());
                let test = Test::new(TestId::new(id), outcome_of(element, Outcome::Passed)?);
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
            "skipped" => outcome_of(element, Outcome::Skipped)?,
            _ => return Ok(()),
        };
        match &mut self.current {
            Some(test) if outcome > test.outcome => {
                let says_nothing =
                    |message: &String| dialects().any(|dialect| dialect.is_placeholder(message));
                let message = get("message")?.filter(|message| !says_nothing(message));
                self.detail = message.is_none().then(String::new);
                (test.outcome, test.message) = (outcome, message.map(gist))
            }
            None if outcome.is_failure() => self.tests.push(Test {
                message: get("message")?,
                ..Test::new(TestId::new("(the suite itself)"), outcome)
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
            test.message = Some(gist(detail)).filter(|gist| !gist.is_empty());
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
        match &self.claimed {
            None => Err("it is empty".into()),
            Some(_) if self.depth > 0 => Err("it is cut short".into()),
            Some(Totals { tests, .. }) if *tests > self.tests.len() => {
                Err(format!("it counts {tests} tests and lists {}", self.tests.len()).into())
            }
            Some(Totals { failures: claimed @ 1.., .. }) if failures == 0 => {
                Err(format!("it counts {claimed} failures and lists none").into())
            }
            Some(totals) => {
                dialects().for_each(|dialect| dialect.finish(totals, &mut self.tests));
                Ok(())
            }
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
