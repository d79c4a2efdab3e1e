//! A reason why a run is not complete.

use std::ffi::OsStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use common::Error;
use model::facts::Unknown;
use model::{Code, TestId};

// Anyone may read a problem, or load one from a record. Only this crate can make one, because the
// constructors are private to it and the struct is not exhaustive.
#[non_exhaustive]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub code: Code,
    pub message: String,
    pub paths: Vec<String>,
    pub tests: Vec<TestId>,
    pub cure: Option<String>,
}

impl Problem {
    pub(super) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), paths: Vec::new(), tests: Vec::new(), cure: None }
    }

    pub(super) fn paths(mut self, paths: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.paths = paths.into_iter().map(common::path::text).collect();
        self
    }

    pub(super) fn tests(mut self, tests: Vec<TestId>) -> Self {
        self.tests = tests;
        self
    }

    pub(super) fn cure(mut self, cure: impl Into<String>) -> Self {
        self.cure = Some(cure.into());
        self
    }

    pub(super) fn from_error(code: Code, error: &Error) -> Self {
        Self { cure: error.cure.clone(), ..Self::new(code, &error.message) }
    }

    pub(super) fn from_unknown(Unknown { reason, cure }: &Unknown) -> Self {
        Self { cure: cure.clone(), ..Self::new(Code::CollectionError, reason) }
    }

    /// The same problem, said of a part of the whole, such as "run 2".
    pub(super) fn within(self, part: &str) -> Self {
        Self { message: format!("in {part}, {}", self.message), ..self }
    }
}
