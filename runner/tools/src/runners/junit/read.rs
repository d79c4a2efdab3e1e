//! Reads a JUnit report.

use std::collections::{HashMap, HashSet};
use std::io::BufRead;
use std::rc::Rc;

use super::status::StatedOutcome;
use super::{XFAIL, status};
use crate::runners::xml::{Element, Parsed, XmlItem};
use crate::runners::{TestReport, gotestsum, jest, xml};
use model::{Outcome, Test, TestId};

/// How many characters of a message are kept.
const LONGEST: usize = 500;

#[derive(Default)]
struct JunitParser {
    report: TestReport,
    /// For each of the report's tests, the names of the suites around it, and its file.
    places: Vec<(Rc<str>, String)>,
    current: Option<OpenCase>,
    /// The text so far of a failure or skip that gave no message.
    detail: Option<String>,
    /// The suites that are open, from the outermost.
    suites: Vec<OpenSuite>,
    /// How many tests the report counts, if jest-junit wrote it.
    counted_by_jest: Option<usize>,
    listed: Counts,
}

struct OpenCase {
    test: Test,
    file: String,
    /// What its attributes say. An element inside it says the same in more detail.
    stated: StatedOutcome,
}

struct OpenSuite {
    name: Option<String>,
    path: Rc<str>,
    claimed: Counts,
    /// What had been listed when it opened.
    before: Counts,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    tests: usize,
    /// Errors count too.
    failures: usize,
    skips: usize,
}

fn shortened(text: &str) -> String {
    text.trim().chars().take(LONGEST).collect()
}

fn gist(message: String) -> String {
    shortened(&gotestsum::without_framing(&message))
}

fn is_suite(tag: &str) -> bool {
    matches!(tag, "testsuites" | "testsuite")
}

impl JunitParser {
    fn open(&mut self, element: &Element) -> Parsed {
        let is_xfail = || element.get("type").is_ok_and(|kind| kind.as_deref() == Some(XFAIL));
        match element.tag() {
            tag if is_suite(tag) => self.open_suite(element)?,
            tag if self.suites.is_empty() => {
                return Err(format!("<{tag}> is not where a JUnit report starts").into());
            }
            "testcase" => self.open_case(element)?,
            "property" => {
                let property = element.get("name")?.zip(element.get("value")?);
                let Some((name, value)) = property else { return Ok(()) };
                match &mut self.current {
                    Some(case) => case.test.add_property(name, value),
                    None => self.report.properties.push((name, value)),
                }
            }
            // Surefire, Gradle and nextest write one of these for each try that was repeated.
            "flakyFailure" | "flakyError" | "rerunFailure" | "rerunError"
                if let Some(case) = &mut self.current =>
            {
                case.test.attempts += 1;
            }
            "failure" | "failed" => self.note_outcome(element, Outcome::Failed)?,
            "error" => self.note_outcome(element, Outcome::Error)?,
            "skipped" if is_xfail() => self.note_outcome(element, Outcome::Xfailed)?,
            "skipped" | "skip" | "ignored" | "pending" | "disabled" | "todo" => {
                self.note_outcome(element, Outcome::Skipped)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn note_outcome(&mut self, element: &Element, outcome: Outcome) -> Parsed {
        match &mut self.current {
            Some(OpenCase { test, .. }) if outcome > test.outcome => {
                let message = element.get("message")?.filter(|it| it != gotestsum::PLACEHOLDER);
                test.message = message.map(gist);
                test.outcome = outcome;
                self.detail = if test.message.is_none() { Some(String::new()) } else { None };
            }
            None if outcome.is_failure() => {
                self.add_stand_in("(the suite itself)", outcome, element.get("message")?);
            }
            _ => {}
        }
        Ok(())
    }

    fn open_suite(&mut self, element: &Element) -> Parsed {
        let mut claimed = Counts { tests: element.count("tests")?, ..Counts::default() };
        for name in ["failures", "errors"] {
            claimed.failures = claimed.failures.saturating_add(element.count(name)?);
        }
        for name in ["skipped", "skips", "skip", "disabled", "ignored"] {
            claimed.skips = claimed.skips.saturating_add(element.count(name)?);
        }
        let name = element.get("name")?;
        let mut path = self.path();
        let own = shortened(name.as_deref().unwrap_or(""));
        if element.tag() == "testsuite" && !own.is_empty() {
            path = format!("{path}{own}::").into();
        }
        self.suites.push(OpenSuite { name, path, claimed, before: self.listed });
        Ok(())
    }

    /// The names of the suites that are open, each followed by `::`.
    fn path(&self) -> Rc<str> {
        self.suites.last().map(|suite| Rc::clone(&suite.path)).unwrap_or_default()
    }

    fn open_case(&mut self, element: &Element) -> Parsed {
        self.close_case();
        // Some runners join an empty suite name to the test's with a space.
        let name = element.get("name")?.unwrap_or_default().trim().to_owned();
        let class = element.get("classname")?.map(|class| class.trim().to_owned());
        let class = class.filter(|class| !class.is_empty() && *class != name);
        let id = class.map_or_else(|| name.clone(), |class| format!("{class}::{name}"));
        let seconds = element.get("time")?.and_then(|time| time.parse().ok());
        let seconds = seconds.filter(|time: &f64| time.is_finite()).unwrap_or(0.0);
        self.current = Some(OpenCase {
            test: Test { seconds, ..Test::new(TestId::new(id), Outcome::Passed) },
            file: element.get("file")?.unwrap_or_default(),
            stated: status::stated(element)?,
        });
        Ok(())
    }

    fn close(&mut self, tag: &str) -> Parsed {
        if let (Some(case), Some(detail)) = (&mut self.current, self.detail.take()) {
            case.test.message = Some(gist(detail)).filter(|gist| !gist.is_empty());
        }
        if tag == "testcase" {
            self.close_case();
        }
        if is_suite(tag) { self.close_suite() } else { Ok(()) }
    }

    fn close_case(&mut self) {
        let Some(OpenCase { mut test, file, stated }) = self.current.take() else { return };
        let hides_a_failure = stated.outcome.is_failure() && !test.outcome.is_failure();
        if test.outcome == Outcome::Passed || hides_a_failure {
            test.outcome = stated.outcome;
            test.message = stated.message;
        }
        self.add(test, file);
    }

    /// Adds a test for an outcome that the report gives to none of its own.
    fn add_stand_in(&mut self, id: &str, outcome: Outcome, message: Option<String>) {
        self.add(Test { message, ..Test::new(TestId::new(id), outcome) }, String::new());
    }

    fn add(&mut self, test: Test, file: String) {
        // Some versions of Surefire count each try as a test, and one that was retried as a failure.
        self.listed.tests += usize::try_from(test.attempts).unwrap_or(1);
        self.listed.failures += usize::from(test.outcome.is_failure() || test.attempts > 1);
        self.listed.skips += usize::from(test.outcome.is_skip());
        self.places.push((self.path(), file));
        self.report.tests.push(test);
    }

    /// Compares what a suite counts with what it lists.
    fn close_suite(&mut self) -> Parsed {
        let Some(OpenSuite { name, path, claimed, before }) = self.suites.pop() else {
            return Ok(());
        };
        let is_root = self.suites.is_empty();
        let listed = self.listed.tests - before.tests;
        let subject = match &name {
            _ if is_root => "it".to_owned(),
            Some(name) => format!("its suite {name:?}"),
            None => "one of its suites".to_owned(),
        };
        let Counts { tests, failures, skips } = claimed;
        // In an inner suite, some runners count subtests and suites as tests too.
        if tests > listed && (is_root || listed == 0 && skips == 0) {
            return Err(format!("{subject} counts {tests} tests and lists {listed}").into());
        }
        if failures > 0 && self.listed.failures == before.failures {
            return Err(format!("{subject} counts {failures} failures and lists none").into());
        }
        if skips > 0 && self.listed.skips == before.skips {
            let message = format!("the report counts {skips} as skipped, and lists none");
            self.add_stand_in(&format!("{path}(unlisted skips)"), Outcome::Skipped, Some(message));
        }
        if is_root && name.as_deref() == Some(jest::REPORT_NAME) {
            self.counted_by_jest = Some(tests);
        }
        Ok(())
    }

    /// Where tests of different suites or files have one id, each gets that place in front. An id
    /// that is unique stays as it is.
    fn qualify_duplicate_ids(&mut self) {
        let tests = &mut self.report.tests;
        let mut first_places = HashMap::with_capacity(tests.len());
        let mut in_several_suites = HashSet::new();
        let mut in_several_files = HashSet::new();
        for (test, (suites, file)) in tests.iter().zip(&self.places) {
            let (first_suites, first_file) =
                *first_places.entry(&test.id).or_insert((suites, file));
            if suites != first_suites {
                in_several_suites.insert(test.id.clone());
            }
            if file != first_file {
                in_several_files.insert(test.id.clone());
            }
        }
        for (test, (suites, file)) in tests.iter_mut().zip(&self.places) {
            let needs_file = in_several_files.contains(&test.id);
            if in_several_suites.contains(&test.id) {
                test.id = TestId::new(format!("{suites}{}", test.id));
            }
            if needs_file {
                // A path may be absolute, and an id must be the same in every clone.
                let file = file.rsplit('/').next().unwrap_or_default();
                test.id = TestId::new(format!("{file}::{}", test.id));
            }
        }
    }
}

/// `name` is what messages call the report.
pub fn read(xml: impl BufRead, name: &str) -> TestReport {
    let mut parser = JunitParser::default();
    let parsed = xml::read(xml, |item| match item {
        XmlItem::Open(element) => parser.open(element),
        XmlItem::Close(tag) => parser.close(tag),
        XmlItem::Text(text) => {
            if let Some(detail) = parser.detail.as_mut().filter(|detail| detail.len() < LONGEST) {
                detail.push_str(text);
            }
            Ok(())
        }
    });
    if let Err(cause) = parsed {
        parser.report.error = Some(format!("{name} is not a whole JUnit report: {cause}"));
        return parser.report;
    }
    parser.qualify_duplicate_ids();
    if let Some(counted) = parser.counted_by_jest {
        jest::add_todos(&mut parser.report.tests, counted);
    }
    gotestsum::join_reruns(&mut parser.report);
    parser.report
}

/// Whether this is XML of another kind, such as the summary that Failsafe keeps beside its reports.
pub fn is_other_xml(file: impl BufRead) -> bool {
    let mut is_other = false;
    // The error only stops the reading at the first element.
    let _ = xml::read(file, |item| {
        let XmlItem::Open(root) = item else { return Ok(()) };
        is_other = !is_suite(root.tag());
        Err("".into())
    });
    is_other
}
