//! The variables that inject code or options into a suite.

use std::ffi::OsStr;

use crate::Tools;
use common::pattern::wildcard;

pub struct Overrides {
    always: Vec<&'static str>,
    when_passed: Vec<&'static str>,
}

impl Overrides {
    pub fn new(tools: &Tools) -> Self {
        let mut always = tools.ecosystem_names(|layout| layout.overrides);
        always.extend(tools.runner_names(|names| names.override_variables));
        Self { always, when_passed: tools.ecosystem_names(|layout| layout.overrides_when_passed) }
    }

    /// Whether the caller's having this set is worth a refusal.
    pub fn is_alarming(&self, name: &str, value: &OsStr) -> bool {
        let is_colabs = name == "PYTHONPATH" && value == "/env/python";
        !value.is_empty() && !is_colabs && self.always.iter().any(|pattern| wildcard(pattern, name))
    }

    /// Whether this injects anything once it is in the suite's environment.
    pub fn injects(&self, name: &str, value: &OsStr) -> bool {
        // Projects also use `ENV` for "prod" or "test". It names a start-up file only as a path.
        let is_plain_word = name == "ENV" && !value.as_encoded_bytes().contains(&b'/');
        let mut patterns = self.always.iter().chain(&self.when_passed);
        !value.is_empty() && !is_plain_word && patterns.any(|pattern| wildcard(pattern, name))
    }
}
