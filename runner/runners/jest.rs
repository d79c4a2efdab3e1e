//! Jest, whose JUnit report is written by jest-junit.

use std::path::Path;

use super::junit::{Dialect, Totals};
use super::{Conventions, Runner, Suggestion, npm};
use crate::model::{Outcome, Test, TestId};
use crate::util::text::count;

pub struct Jest;

impl Runner for Jest {
    fn conventions(&self) -> Conventions {
        let test_files = &["__tests__", "__snapshots__", "*.test.*", "*.spec.*"];
        Conventions { test_files, ..Conventions::default() }
    }

    fn suggest(&self, project: &Path) -> Option<Suggestion> {
        npm::depends_on(project, "jest").then_some(Suggestion {
            command: "npx jest --reporters=default --reporters=jest-junit",
            junit: Some("junit.xml"),
            remark: Some("This needs jest-junit."),
        })
    }

    fn dialect(&self) -> Option<&dyn Dialect> {
        Some(self)
    }
}

impl Dialect for Jest {
    /// jest-junit lists a `test.todo` as it does a pass, and only leaves it out of its count.
    fn finish(&self, totals: &Totals, tests: &mut Vec<Test>) {
        if totals.name.as_deref() == Some("jest tests") && totals.tests < tests.len() {
            let number = count(tests.len() - totals.tests, "test");
            let message = Some(format!("Jest lists {number} as passed that are only to do"));
            tests.push(Test { message, ..Test::new(TestId::new("(test.todo)"), Outcome::Skipped) });
        }
    }
}
