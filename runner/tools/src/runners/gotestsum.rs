//! gotestsum, which turns the output of `go test` into a JUnit report.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::junit::{Dialect, Overview};
use super::{Conventions, Runner, Suggestion};
use model::{Outcome, Test};

pub struct Gotestsum;

impl Runner for Gotestsum {
    fn conventions(&self) -> Conventions {
        Conventions { test_files: &["testdata", "*_test.*"], ..Conventions::default() }
    }

    fn suggest(&self, project: &Path) -> Option<Suggestion> {
        project.join("go.mod").exists().then_some(Suggestion {
            command: "gotestsum --junitfile junit.xml -- -count=1 ./...",
            junit: Some("junit.xml"),
            remark: None,
        })
    }
}

impl Dialect for Gotestsum {
    fn is_placeholder(&self, message: &str) -> bool {
        message == "Failed"
    }

    /// Under `--rerun-fails`, each try is listed as a test. Go gives no two tests one name.
    fn finish(&self, report: &Overview, tests: &mut Vec<Test>) {
        if report.properties.iter().all(|(name, _)| name != "go.version") {
            return;
        }
        let passed = tests.iter().filter(|test| test.outcome == Outcome::Passed);
        let passed: HashSet<_> = passed.map(|test| test.id.clone()).collect();
        let mut failures = HashMap::new();
        for test in
            tests.extract_if(.., |test| test.outcome.is_failure() && passed.contains(&test.id))
        {
            *failures.entry(test.id).or_insert(0) += 1;
        }
        tests.iter_mut().for_each(|test| test.attempts += failures.remove(&test.id).unwrap_or(0));
    }

    /// Takes out Go's framing and line numbers, so that skips with one reason read the same.
    fn clean(&self, message: String) -> String {
        let is_framing =
            |line: &&str| ["=== ", "--- "].iter().any(|mark| line.trim_start().starts_with(mark));
        let lines = message.lines().filter(|line| !is_framing(line)).map(|line| {
            let located = line.split_once("_test.go:").and_then(|(_, rest)| rest.split_once(": "));
            located.map_or(line, |(_, said)| said)
        });
        lines.collect::<Vec<_>>().join("\n")
    }
}
