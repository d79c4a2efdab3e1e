//! Jest, whose JUnit report is written by jest-junit.

use std::path::Path;

use super::junit::{Dialect, Overview};
use super::{Conventions, Runner, Suggestion, npm};
use common::count;
use model::{Outcome, Test, TestId};

/// What jest-junit calls the test that it makes up for a file which failed as a whole.
const FILE_FAILURES: [&str; 2] = ["Test suite failed to run", "Test execution failure"];

pub struct Jest;

impl Runner for Jest {
    fn conventions(&self) -> Conventions {
        let test_files = &[
            "__tests__",
            "__snapshots__",
            "*.test.*",
            "*.spec.*",
            "jest.config.*",
            "jest.setup.*",
        ];
        Conventions { test_files, ..Conventions::default() }
    }

    fn suggest(&self, project: &Path) -> Option<Suggestion> {
        npm::depends_on(project, "jest").then_some(Suggestion {
            command: "npx jest --reporters=default --reporters=jest-junit",
            junit: Some("junit.xml"),
            remark: Some("This needs jest-junit."),
        })
    }
}

impl Dialect for Jest {
    /// jest-junit lists a `test.todo` as it does a pass, and only leaves it out of its count.
    /// It leaves out the errors that stand for a file which did not load, too.
    fn finish(&self, report: &Overview, tests: &mut Vec<Test>) {
        let is_a_files = |test: &&Test| {
            test.outcome == Outcome::Error
                || FILE_FAILURES.iter().any(|name| test.id.contains(name))
        };
        let listed = tests.len() - tests.iter().filter(is_a_files).count();
        if report.name == Some("jest tests") && report.tests < listed {
            let number = count(listed - report.tests, "test");
            let message = Some(format!("Jest lists {number} as passed that are only to do"));
            tests.push(Test { message, ..Test::new(TestId::new("(test.todo)"), Outcome::Skipped) });
        }
    }
}
