//! Reads a JUnit report.

use std::collections::HashMap;
use std::io::BufRead;
use std::rc::Rc;

use super::{Dialect, Overview, XFAIL, status};
use crate::runners::xml::{Element, Node, Parsed};
use crate::runners::{Gotestsum, Jest, TestReport, xml};
use model::{Outcome, Test, TestId};

/// How many characters of a message are kept.
const LONGEST: usize = 500;

#[derive(Default)]
struct Reading {
    tests: Vec<Test>,
    /// For each of `tests`, the names of the suites around it, and its file.
    places: Vec<(Rc<str>, String)>,
    current: Option<Case>,
    properties: Vec<(String, String)>,
    /// The text so far of a failure or skip that gave no message.
    detail: Option<String>,
    /// The suites that are open, from the outermost.
    suites: Vec<Suite>,
    /// The name and the number of tests of the outermost, once it has closed.
    root: (Option<String>, usize),
    listed: Counts,
}

struct Case {
    test: Test,
    file: String,
    /// What its attributes say. An element inside it says the same in more detail.
    stated: (Outcome, Option<String>),
}

struct Suite {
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

fn dialects() -> impl Iterator<Item = &'static dyn Dialect> {
    [&Jest as &dyn Dialect, &Gotestsum].into_iter()
}

fn gist(message: String) -> String {
    let clean = dialects().fold(message, |message, dialect| dialect.clean(message));
    clean.trim().chars().take(LONGEST).collect()
}

fn is_suite(tag: &str) -> bool {
    matches!(tag, "testsuites" | "testsuite")
}

impl Reading {
    fn open(&mut self, element: &Element) -> Parsed {
        let outcome = match element.tag() {
            tag if is_suite(tag) => return self.open_suite(element),
            tag if self.suites.is_empty() => {
                return Err(format!("<{tag}> is not where a JUnit report starts").into());
            }
            "testcase" => return self.open_case(element),
            "property" => {
                match (&mut self.current, element.get("name")?.zip(element.get("value")?)) {
                    (Some(case), Some((name, value))) => case.test.add_property(name, value),
                    (None, property) => self.properties.extend(property),
                    _ => {}
                }
                return Ok(());
            }
            // Surefire, Gradle and nextest write one of these for each try that was repeated.
            "flakyFailure" | "flakyError" | "rerunFailure" | "rerunError" => {
                self.current.iter_mut().for_each(|case| case.test.attempts += 1);
                return Ok(());
            }
            "failure" | "failed" => Outcome::Failed,
            "error" => Outcome::Error,
            "skipped" | "skip" | "ignored" | "pending" | "disabled" | "todo" => Outcome::Skipped,
            _ => return Ok(()),
        };
        let is_xfail = element.tag() == "skipped"
            && element.get("type").is_ok_and(|kind| kind.as_deref() == Some(XFAIL));
        let outcome = if is_xfail { Outcome::Xfailed } else { outcome };
        match &mut self.current {
            Some(Case { test, .. }) if outcome > test.outcome => {
                let says_nothing =
                    |message: &String| dialects().any(|dialect| dialect.is_placeholder(message));
                let message = element.get("message")?.filter(|message| !says_nothing(message));
                self.detail = message.is_none().then(String::new);
                (test.outcome, test.message) = (outcome, message.map(gist));
            }
            None if outcome.is_failure() => {
                let test = Test::new(TestId::new("(the suite itself)"), outcome);
                self.add(Test { message: element.get("message")?, ..test }, String::new());
            }
            _ => {}
        }
        Ok(())
    }

    fn open_suite(&mut self, element: &Element) -> Parsed {
        let sum = |names: &[&str]| {
            names
                .iter()
                .try_fold(0usize, |sum, name| Parsed::Ok(sum.saturating_add(element.count(name)?)))
        };
        let claimed = Counts {
            tests: element.count("tests")?,
            failures: sum(&["failures", "errors"])?,
            skips: sum(&["skipped", "skips", "skip", "disabled", "ignored"])?,
        };
        let name = element.get("name")?;
        let outer = self.suites.last().map_or("", |outer| &outer.path);
        let own = name.as_deref().filter(|_| element.tag() == "testsuite").unwrap_or("");
        let own: String = own.trim().chars().take(LONGEST).collect();
        let path = if own.is_empty() { outer.into() } else { format!("{outer}{own}::").into() };
        self.suites.push(Suite { name, path, claimed, before: self.listed });
        Ok(())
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
        self.current = Some(Case {
            test: Test { seconds, ..Test::new(TestId::new(id), Outcome::Passed) },
            file: element.get("file")?.unwrap_or_default(),
            stated: status::stated(element)?,
        });
        Ok(())
    }

    fn text(&mut self, text: &str) {
        if let Some(detail) = self.detail.as_mut().filter(|detail| detail.len() < LONGEST) {
            detail.push_str(text);
        }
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
        let Some(Case { mut test, file, stated: (outcome, message) }) = self.current.take() else {
            return;
        };
        if test.outcome == Outcome::Passed || outcome.is_failure() && !test.outcome.is_failure() {
            (test.outcome, test.message) = (outcome, message);
        }
        self.add(test, file);
    }

    fn add(&mut self, test: Test, file: String) {
        // Some versions of Surefire count each try as a test, and one that was retried as a failure.
        self.listed.tests += usize::try_from(test.attempts).unwrap_or(1);
        self.listed.failures += usize::from(test.outcome.is_failure() || test.attempts > 1);
        self.listed.skips += usize::from(test.outcome.is_skip());
        let suites = self.suites.last().map_or_else(|| "".into(), |suite| Rc::clone(&suite.path));
        self.places.push((suites, file));
        self.tests.push(test);
    }

    /// Holds what a suite counts against what it lists.
    fn close_suite(&mut self) -> Parsed {
        let Some(Suite { name, path, claimed, before }) = self.suites.pop() else { return Ok(()) };
        let (tests, is_root) = (self.listed.tests - before.tests, self.suites.is_empty());
        let (has_failures, has_skips) =
            (self.listed.failures > before.failures, self.listed.skips > before.skips);
        let subject = match &name {
            _ if is_root => "it".to_owned(),
            Some(name) => format!("its suite {name:?}"),
            None => "one of its suites".to_owned(),
        };
        // In an inner suite, some runners count subtests and suites as tests too.
        if claimed.tests > tests && (is_root || tests == 0 && claimed.skips == 0) {
            return Err(
                format!("{subject} counts {} tests and lists {tests}", claimed.tests).into()
            );
        }
        if claimed.failures > 0 && !has_failures {
            let failures = claimed.failures;
            return Err(format!("{subject} counts {failures} failures and lists none").into());
        }
        if claimed.skips > 0 && !has_skips {
            let id = TestId::new(format!("{path}(unlisted skips)"));
            let message = format!("the report counts {} as skipped, and lists none", claimed.skips);
            self.add(
                Test { message: Some(message), ..Test::new(id, Outcome::Skipped) },
                String::new(),
            );
        }
        self.root = (name, claimed.tests);
        Ok(())
    }

    /// Where tests of different suites or files have one id, each gets that place in front. An id
    /// that is unique stays as it is.
    fn tell_namesakes_apart(&mut self) {
        let mut first_with_id = HashMap::with_capacity(self.tests.len());
        let firsts = self.tests.iter().enumerate();
        let firsts: Vec<usize> =
            firsts.map(|(index, test)| *first_with_id.entry(&test.id).or_insert(index)).collect();
        // For the first test of each id: whether the suites differ, and whether the files do.
        let mut differences = vec![(false, false); firsts.len()];
        for (&first, (suites, file)) in firsts.iter().zip(&self.places) {
            differences[first].0 |= *suites != self.places[first].0;
            differences[first].1 |= *file != self.places[first].1;
        }
        for ((test, (suites, file)), first) in self.tests.iter_mut().zip(&self.places).zip(firsts) {
            let (suites_differ, files_differ) = differences[first];
            if suites_differ {
                test.id = TestId::new(format!("{suites}{}", test.id));
            }
            if files_differ {
                // A path may be absolute, and an id must be the same in every clone.
                let file = file.rsplit('/').next().unwrap_or_default();
                test.id = TestId::new(format!("{file}::{}", test.id));
            }
        }
    }

    fn read(&mut self, report: impl BufRead) -> Parsed {
        xml::read(report, |node| {
            match node {
                Node::Open(element) => self.open(element)?,
                Node::Close(tag) => self.close(tag)?,
                Node::Text(text) => self.text(text),
            }
            Ok(())
        })?;
        self.tell_namesakes_apart();
        let (name, tests) = (self.root.0.as_deref(), self.root.1);
        let overview = Overview { name, tests, properties: &self.properties };
        dialects().for_each(|dialect| dialect.finish(&overview, &mut self.tests));
        Ok(())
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

/// Whether this is XML of another kind, such as the summary that Failsafe keeps beside its reports.
pub fn is_other_xml(file: impl BufRead) -> bool {
    let mut is_other = false;
    // The error only stops the reading at the first element.
    let _ = xml::read(file, |node| match node {
        Node::Open(root) => {
            is_other = !is_suite(root.tag());
            Err("".into())
        }
        Node::Close(_) | Node::Text(_) => Ok(()),
    });
    is_other
}
