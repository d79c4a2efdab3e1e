//! What a suite needs to run and to be read: toolchains, environment, pytest and JUnit.

pub mod coverage;
pub mod junit;
pub mod pytest;
pub mod shard;

use crate::model::Test;

/// What a test report says.
#[derive(Debug, Default)]
pub struct TestReport {
    pub tests: Vec<Test>,
    /// Selected tests that have no outcome.
    pub unfinished: Vec<String>,
    /// Why the report is missing, or is not the whole story.
    pub error: Option<String>,
    /// Those of the suite as a whole.
    pub properties: Vec<(String, String)>,
}

impl TestReport {
    pub fn missing(why: impl Into<String>) -> Self {
        Self { error: Some(why.into()), ..Self::default() }
    }

    pub fn merge(&mut self, other: Self) {
        self.tests.extend(other.tests);
        self.unfinished.extend(other.unfinished);
        self.properties.extend(other.properties);
        self.error = self.error.take().or(other.error);
    }
}
