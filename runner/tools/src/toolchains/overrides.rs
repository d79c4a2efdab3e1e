//! The variables that inject code or options into a suite.

use std::ffi::OsStr;

use super::is_among;
use crate::Tools;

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

    /// Whether this counts as an override as soon as the caller has it set, passed or not.
    pub fn always_counts(&self, name: &str, value: &OsStr) -> bool {
        let is_colab_default = name == "PYTHONPATH" && value == "/env/python";
        !value.is_empty() && !is_colab_default && is_among(&self.always, name)
    }

    /// Whether this injects anything once it is in the suite's environment.
    pub fn injects(&self, name: &str, value: &OsStr) -> bool {
        // Projects also use `ENV` for "prod" or "test". It names a start-up file only as a path.
        let is_plain_word = name == "ENV" && !value.as_encoded_bytes().contains(&b'/');
        let is_listed = is_among(&self.always, name) || is_among(&self.when_passed, name);
        is_listed && !value.is_empty() && !is_plain_word
    }
}
