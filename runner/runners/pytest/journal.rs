//! Reads the plugin's journals, one for each pytest session that the command started.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::model::{Outcome, Test};
use crate::runners::TestReport;
use crate::util::files::{path, tree};

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum Event {
    Start {
        python: Option<PathBuf>,
    },
    Selected {
        ids: Vec<String>,
    },
    /// A module that was skipped or could not be imported.
    Collected {
        id: String,
        outcome: Outcome,
        message: Option<String>,
    },
    Phase(Phase),
    Stopped,
    Finish {
        status: i64,
        junit: Option<PathBuf>,
    },
}

#[derive(Deserialize)]
struct Phase {
    id: String,
    when: Option<String>,
    outcome: String,
    seconds: f64,
    message: Option<String>,
    /// All that the test has recorded so far.
    properties: Vec<(String, String)>,
}

#[derive(Default)]
pub struct Sessions {
    pub report: TestReport,
    pub pythons: Vec<PathBuf>,
    /// The JUnit reports that these sessions wrote by themselves.
    pub junits: Vec<PathBuf>,
}

/// None if pytest never ran.
pub fn read(folder: &Path) -> Option<Sessions> {
    let mut journals = tree::children_if_any(folder);
    journals.retain(|file| {
        path::name(file).ends_with(".jsonl") && !file.is_symlink() && file.is_file()
    });
    let mut sessions = Sessions::default();
    for journal in &journals {
        match File::open(journal) {
            Ok(file) => read_one(BufReader::new(file), &mut sessions),
            Err(error) => sessions
                .report
                .merge(TestReport::missing(format!("cannot read pytest's report: {error}"))),
        }
    }
    (!journals.is_empty()).then_some(sessions)
}

/// The lines of each file in `folder` whose name has this `ending`.
pub(super) fn notes<T: DeserializeOwned>(folder: &Path, ending: &str) -> Vec<T> {
    let files = tree::children_if_any(folder).into_iter();
    let files = files.filter(|file| path::name(file).ends_with(ending) && file.is_file());
    let texts: Vec<_> = files.filter_map(|file| std::fs::read_to_string(file).ok()).collect();
    let lines = texts.iter().flat_map(|text| text.lines());
    lines.filter_map(|line| serde_json::from_str(&without_lone_surrogates(line)).ok()).collect()
}

/// A test between its first phase and its last.
struct Progress {
    test: Test,
    /// Its body ran, or there is a reason why not. `--setup-only` gives neither.
    decided: bool,
}

#[derive(Default)]
struct Session {
    selected: Vec<String>,
    running: HashMap<String, Progress>,
    tests: Vec<Test>,
}

impl Session {
    fn phase(&mut self, phase: Phase) {
        let outcome = match phase.outcome.as_str() {
            "passed" => Outcome::Passed,
            "skipped" => Outcome::Skipped,
            "xfailed" => Outcome::Xfailed,
            "error" => Outcome::Error,
            "rerun" => return drop(self.running.remove(&phase.id)),
            _ => Outcome::Failed,
        };
        let begun =
            || Progress { test: Test::new(phase.id.clone(), Outcome::Passed), decided: false };
        let Progress { test, decided } = self.running.entry(phase.id.clone()).or_insert_with(begun);
        *decided |= phase.when.as_deref() == Some("call") || outcome != Outcome::Passed;
        test.seconds += phase.seconds;
        if !phase.properties.is_empty() {
            (test.properties, test.earlier_properties) = Default::default();
            phase.properties.into_iter().for_each(|(name, value)| test.add_property(name, value));
        }
        // A failed test whose teardown fails too is still a failed test.
        if outcome > test.outcome && !test.outcome.is_failure() {
            (test.outcome, test.message) = (outcome, phase.message);
        }
        if phase.when.as_deref() == Some("teardown") {
            self.tests
                .extend(self.running.remove(&phase.id).filter(|it| it.decided).map(|it| it.test));
        }
    }

    fn into_report(mut self, error: Option<String>) -> TestReport {
        // A test that crashed its xdist worker has no teardown.
        let mut crashed: Vec<_> = self
            .running
            .into_values()
            .map(|it| it.test)
            .filter(|test| test.outcome.is_failure())
            .collect();
        crashed.sort_by(|a, b| a.id.cmp(&b.id));
        self.tests.extend(crashed);
        let mut outcomes: HashMap<&str, usize> = HashMap::new();
        self.tests.iter().for_each(|test| *outcomes.entry(&test.id).or_default() += 1);
        self.selected.retain(|id| match outcomes.get_mut(id.as_str()) {
            Some(left @ 1..) => {
                *left -= 1;
                false
            }
            _ => true,
        });
        TestReport { tests: self.tests, unfinished: self.selected, error, ..TestReport::default() }
    }
}

fn read_one(journal: impl BufRead, sessions: &mut Sessions) {
    let mut session = Session::default();
    let mut ending = Some("pytest died before the end of its session".to_owned());
    let mut flaw = None;
    for line in journal.lines() {
        match line.ok().and_then(|line| serde_json::from_str(&without_lone_surrogates(&line)).ok())
        {
            Some(Event::Start { python }) => sessions.pythons.extend(python),
            Some(Event::Selected { ids }) => session.selected = ids,
            Some(Event::Collected { id, outcome, message }) => {
                // Every xdist worker reports the same modules.
                if session.tests.iter().all(|test| test.id != id) {
                    session.tests.push(Test { message, ..Test::new(id, outcome) });
                }
            }
            Some(Event::Phase(phase)) => session.phase(phase),
            Some(Event::Stopped) => {
                flaw = Some("pytest was stopped before the end of its session".to_owned())
            }
            Some(Event::Finish { status, junit }) => {
                sessions.junits.extend(junit);
                // 5 is "no tests". A wrapper may swallow any other status, such as a coverage
                // floor's.
                ending = (!matches!(status, 0 | 5))
                    .then(|| format!("pytest ended with status {status}"));
            }
            None => {
                flaw = Some("pytest's report is cut short or garbled".to_owned());
                break;
            }
        }
    }
    sessions.report.merge(session.into_report(flaw.or(ending)));
}

/// Python writes an undecodable byte of a name or message as `\udcXX`, which is not Unicode.
fn without_lone_surrogates(line: &str) -> String {
    let mut clean = String::with_capacity(line.len());
    let mut rest = line;
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    while let Some(start) = rest.find('\\') {
        clean.push_str(&rest[..start]);
        rest = &rest[start..];
        let length = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => 12,
            (Some(0xD800..0xE000), _) => {
                clean.push('\\');
                6
            }
            _ => 2,
        };
        let (escape, after) = rest.split_at_checked(length).unwrap_or((rest, ""));
        clean.push_str(escape);
        rest = after;
    }
    clean + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_surrogate_becomes_text_and_a_pair_stays_a_character() {
        let json = without_lone_surrogates(r#""a\udcff \ud83d\ude00 \\udc80 \n""#);
        assert_eq!(
            serde_json::from_str::<String>(&json).expect("valid"),
            "a\\udcff \u{1f600} \\udc80 \n"
        );
    }
}
