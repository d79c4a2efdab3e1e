//! gotestsum, which turns the output of `go test` into a JUnit report.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::{Conventions, Runner, Suggestion, TestReport};
use model::Outcome;

/// The `message` attribute of every failure. The real message is the text of its element.
pub const PLACEHOLDER: &str = "Failed";

const SUGGESTION: Suggestion = Suggestion {
    command: "gotestsum --junitfile junit.xml -- -count=1 ./...",
    junit: Some("junit.xml"),
    remark: None,
};

pub struct Gotestsum;

impl Runner for Gotestsum {
    fn conventions(&self) -> Conventions {
        Conventions { test_files: &["testdata", "*_test.*"], ..Conventions::default() }
    }

    fn suggest(&self, project: &Path) -> Option<Suggestion> {
        if project.join("go.mod").exists() { Some(SUGGESTION) } else { None }
    }
}

/// Under `--rerun-fails`, each try is listed as a test. Go gives no two tests one name.
pub fn join_reruns(TestReport { tests, properties, .. }: &mut TestReport) {
    if properties.iter().all(|(name, _)| name != "go.version") {
        return;
    }
    let passed = tests.iter().filter(|test| test.outcome == Outcome::Passed);
    let passed: HashSet<_> = passed.map(|test| test.id.clone()).collect();
    let mut failures = HashMap::new();
    for test in tests.extract_if(.., |it| it.outcome.is_failure() && passed.contains(&it.id)) {
        *failures.entry(test.id).or_insert(0) += 1;
    }
    for test in tests {
        test.attempts += failures.remove(&test.id).unwrap_or(0);
    }
}

/// Takes out Go's framing and line numbers, so that skips with one reason read the same.
pub fn without_framing(message: &str) -> String {
    let is_framing =
        |line: &str| ["=== ", "--- "].iter().any(|it| line.trim_start().starts_with(it));
    let lines = message.lines().filter(|line| !is_framing(line)).map(|line| {
        let located = line.split_once("_test.go:").and_then(|(_, rest)| rest.split_once(": "));
        located.map_or(line, |(_, text)| text)
    });
    Vec::from_iter(lines).join("\n")
}
