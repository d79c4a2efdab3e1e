//! Jest, whose JUnit report is written by jest-junit.

use std::path::Path;

use super::{Conventions, Runner, Suggestion, npm};
use common::count;
use model::{Outcome, Test, TestId};

/// The name that jest-junit gives to the outermost element of its report.
pub const REPORT_NAME: &str = "jest tests";
/// What jest-junit calls the test that it makes up for a file which failed as a whole.
const FILE_FAILURES: [&str; 2] = ["Test suite failed to run", "Test execution failure"];

const SUGGESTION: Suggestion = Suggestion {
    command: "npx jest --reporters=default --reporters=jest-junit",
    junit: Some("junit.xml"),
    remark: Some("This needs jest-junit."),
};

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
        if npm::depends_on(project, "jest") { Some(SUGGESTION) } else { None }
    }
}

/// jest-junit lists a `test.todo` as it does a pass, and only leaves it out of the number of tests
/// that it has `counted`. It leaves out the errors that stand for a file which did not load, too.
pub fn add_todos(tests: &mut Vec<Test>, counted: usize) {
    let stands_for_a_file = |test: &Test| {
        test.outcome == Outcome::Error || FILE_FAILURES.iter().any(|name| test.id.contains(name))
    };
    let listed = tests.iter().filter(|test| !stands_for_a_file(test)).count();
    if counted < listed {
        let number = count(listed - counted, "test");
        let message = Some(format!("Jest lists {number} as passed that are only to do"));
        tests.push(Test { message, ..Test::new(TestId::new("(test.todo)"), Outcome::Skipped) });
    }
}
