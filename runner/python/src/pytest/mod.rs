//! pytest, which reports to sealrun through a plugin.

pub mod events;
pub mod plugin;
mod session;
mod settings;

use std::path::Path;

use common::pattern::wildcard;
use model::{RunnerWording, TestFailure};
use tools::runners::{Conventions, Runner, Suggestion};

pub const WORDING: &RunnerWording = &RunnerWording {
    name: "pytest",
    plugin_prefix: "pytest-",
    unfinished_cure: "look for `os._exit`, `pytest.exit` or a crash in the first of them",
    property_cure: "in pytest, a test does that with the `record_property` fixture",
    never_ran_cure: "derive its class from `unittest.IsolatedAsyncioTestCase`, or make it a plain \
                     function with no `async` or `yield`",
    needed_to_watch: "pytest, under Python 3.8 or later",
    branch_coverage_cure: "turn branch coverage on, as with `--cov-branch`",
    no_mutate_comment: "# sealrun: no mutate, REASON",
    why_silent: "pytest did not run, or ran with plugin autoloading off",
};

pub fn failure(message: &str) -> TestFailure {
    const LOAD_ERRORS: [&str; 5] =
        ["SyntaxError", "IndentationError", "TabError", "ImportError", "ModuleNotFoundError"];
    let mut lines = message.trim_start_matches(['E', ' ']).lines();
    let summary = message.lines().next().unwrap_or("it failed").trim_start_matches("E   ");
    TestFailure {
        summary: summary.to_owned(),
        is_load_error: lines.any(|line| LOAD_ERRORS.iter().any(|error| line.starts_with(error))),
        is_missing_name: is_missing_name(summary),
    }
}

pub fn is_test_file(name: &str) -> bool {
    Pytest.conventions().test_files.iter().any(|pattern| wildcard(pattern, name))
}

fn is_missing_name(message: &str) -> bool {
    // A test of a command line asserts that the exception which its runner caught is not there.
    let message = message.trim_start_matches("assert not ");
    let (error, detail) = message.split_once([':', '(']).unwrap_or((message, ""));
    match error {
        "ImportError" | "ModuleNotFoundError" | "NameError" | "DeprecationWarning" => true,
        // A function returns another number of values.
        "ValueError" => detail.contains("values to unpack"),
        // An attribute that is missing from None is a result that has changed.
        "AttributeError" => !detail.contains("'NoneType'"),
        "TypeError" => {
            detail.contains("() ") && detail.contains("argument") && !detail.contains("must be")
        }
        _ => false,
    }
}

/// What `init` configures for a project of which it can tell nothing.
pub const USUAL: Suggestion = Suggestion { command: "python -m pytest", junit: None, remark: None };

pub const SETTINGS_FILES: &[&str] = &[
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
    "conftest.py",
    ".env",
];

pub struct Pytest;

impl Runner for Pytest {
    fn conventions(&self) -> Conventions {
        Conventions {
            programs: &["pytest"],
            inherited_files: SETTINGS_FILES,
            override_variables: &[
                "PYTEST_ADDOPTS",
                "PYTEST_PLUGINS",
                "PYTEST_DISABLE_PLUGIN_AUTOLOAD",
            ],
            cache_folders: &[".pytest_cache"],
            mutable_files: &["*.py"],
            test_files: &[
                "test_*",
                "tests.py",
                "conftest.py",
                "pytest.ini",
                ".pytest.ini",
                "pytest.toml",
                ".pytest.toml",
            ],
        }
    }

    fn suggest(&self, project: &Path) -> Option<Suggestion> {
        let files = ["pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "requirements.txt"];
        if files.iter().any(|file| project.join(file).exists()) { Some(USUAL) } else { None }
    }

    fn with_earlier_settings(&self, file: &Path, now: &str, before: &str) -> Option<String> {
        settings::with_earlier(file, now, before)
    }
}
