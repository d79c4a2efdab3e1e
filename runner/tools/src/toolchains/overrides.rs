//! The variables that inject code or options into a suite.

use std::ffi::OsStr;

use common::pattern::wildcard;

pub struct Overrides {
    always: Vec<&'static str>,
    when_passed: Vec<&'static str>,
}

impl Overrides {
    /// Those of every ecosystem, and those `of_runners`.
    pub fn new(of_runners: Vec<&'static str>) -> Self {
        Self {
            always: super::all(|layout| layout.overrides).chain(of_runners).collect(),
            when_passed: super::all(|layout| layout.overrides_when_passed).collect(),
        }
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
