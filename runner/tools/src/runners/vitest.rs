//! Vitest, which writes a plain JUnit report.

use std::path::Path;

use super::{Conventions, Runner, Suggestion, npm};

const SUGGESTION: Suggestion = Suggestion {
    command: "npx vitest run --reporter=default --reporter=junit --outputFile=junit.xml",
    junit: Some("junit.xml"),
    remark: None,
};

pub struct Vitest;

impl Runner for Vitest {
    fn conventions(&self) -> Conventions {
        Conventions { test_files: &["vitest.config.*", "vitest.setup.*"], ..Conventions::default() }
    }

    fn suggest(&self, project: &Path) -> Option<Suggestion> {
        if npm::depends_on(project, "vitest") { Some(SUGGESTION) } else { None }
    }
}
