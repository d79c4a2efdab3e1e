//! pytest, which reports to sealrun through a plugin.

mod events;
mod plugin;
mod session;
mod settings;

use std::io;
use std::path::{Path, PathBuf};

use super::junit::Dialect;
use super::xml::Element;
use super::{Additions, Conventions, Results, Runner, Suggestion, SuiteSetup, Wishes};
use model::plan::Variables;
use model::{Outcome, RunnerWording};

pub const WORDING: &RunnerWording = &RunnerWording {
    name: "pytest",
    plugin_prefix: "pytest-",
    unfinished_cure: "look for `os._exit`, `pytest.exit` or a crash in the first of them",
    property_cure: "in pytest, a test does that with the `record_property` fixture",
    never_ran_cure: "derive its class from `unittest.IsolatedAsyncioTestCase`, or make it a plain \
                     function with no `async` or `yield`",
    needed_to_watch: "pytest, under Python 3.8 or later",
    is_missing_name,
    load_errors: &[
        "SyntaxError",
        "IndentationError",
        "TabError",
        "ImportError",
        "ModuleNotFoundError",
    ],
};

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

/// The group of entry points under which packages offer plugins.
pub const PLUGIN_GROUP: &str = "pytest11";

/// What `init` configures for a project of which it can tell nothing.
pub const USUAL: Suggestion = Suggestion { command: "python -m pytest", junit: None, remark: None };

pub const WHY_SILENT: &str = "pytest did not run, or ran with plugin autoloading off";

/// The `type` of the `<skipped>` element that stands for an expected failure.
pub const XFAIL: &str = "pytest.xfail";

/// The Python module with which sealrun compiles what the runner would rewrite.
pub const REWRITER: &str = include_str!("sealrun_rewriter.py");

/// The files that decide how modules are rewritten, in these `sites` and in the `folders` of a project.
pub fn rewriter_inputs<'a>(
    sites: &[PathBuf],
    folders: impl Iterator<Item = &'a Path>,
) -> Vec<PathBuf> {
    let names = Pytest.conventions().inherited_files;
    let settings = folders.flat_map(|folder| names.iter().map(|name| folder.join(name)));
    sites.iter().map(|site| site.join("_pytest/assertion/rewrite.py")).chain(settings).collect()
}

pub struct Pytest;

impl Runner for Pytest {
    fn conventions(&self) -> Conventions {
        Conventions {
            programs: &["pytest"],
            inherited_files: &[
                "pytest.ini",
                ".pytest.ini",
                "pytest.toml",
                ".pytest.toml",
                "pyproject.toml",
                "tox.ini",
                "setup.cfg",
                "conftest.py",
                ".env",
            ],
            override_variables: &[
                "PYTEST_ADDOPTS",
                "PYTEST_PLUGINS",
                "PYTEST_DISABLE_PLUGIN_AUTOLOAD",
            ],
            cache_folders: &[".pytest_cache"],
            mutable_files: &["*.py"],
            test_files: &[
                "test_*",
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
        files.iter().any(|file| project.join(file).exists()).then_some(USUAL)
    }

    fn instrument(&self, suite: &SuiteSetup, env: &mut Variables, additions: &mut Additions) {
        plugin::install(suite, env, additions);
    }

    fn ask(&self, folder: &Path, wishes: &Wishes, roots: &[&Path]) -> io::Result<()> {
        plugin::ask(folder, wishes, roots)
    }

    fn with_earlier_settings(&self, file: &Path, now: &str, before: &str) -> Option<String> {
        settings::with_earlier(file, now, before)
    }

    fn results(&self, folder: &Path) -> Option<Results> {
        events::read(folder)
    }

    fn dialect(&self) -> Option<&dyn Dialect> {
        Some(self)
    }
}

impl Dialect for Pytest {
    fn outcome(&self, element: &Element) -> Option<Outcome> {
        let kind = element.get("type").ok()??;
        (element.tag() == "skipped" && kind == XFAIL).then_some(Outcome::Xfailed)
    }
}
