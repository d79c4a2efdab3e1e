//! gotestsum, which turns the output of `go test` into a JUnit report.

use std::path::Path;

use super::junit::Dialect;
use super::{Conventions, Runner, Suggestion};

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

    fn dialect(&self) -> Option<&dyn Dialect> {
        Some(self)
    }
}

impl Dialect for Gotestsum {
    fn is_placeholder(&self, message: &str) -> bool {
        message == "Failed"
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
