//! The variables that inject code or options into a suite.

use crate::util::pattern::wildcard;

/// Refused by `verify` when the caller has them set.
const ALWAYS: [&str; 24] = [
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONOPTIMIZE",
    "PYTHONPYCACHEPREFIX",
    "PYTHONUSERBASE",
    "PYTHONPLATLIBDIR",
    "PYTHONEXECUTABLE",
    "PYTEST_ADDOPTS",
    "PYTEST_PLUGINS",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD",
    "COVERAGE_PROCESS_START",
    "LD_PRELOAD",
    "LD_AUDIT",
    "GCONV_PATH",
    "NODE_OPTIONS",
    "NODE_PATH",
    "PERL5OPT",
    "PERL5LIB",
    "RUBYOPT",
    "RUBYLIB",
    "JAVA_TOOL_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "_JAVA_OPTIONS",
    "CARGO_TARGET_*_RUNNER",
];

/// Editors, `make`, Colab and cluster modules set these on their own, so they are dropped quietly
/// and refused only when someone passes them in.
const WHEN_PASSED: [&str; 14] = [
    "PYTHONWARNINGS",
    "PYTHONSTARTUP",
    "BASH_ENV",
    "ENV",
    "BASH_FUNC_*",
    "MAKEFLAGS",
    "MAKEFILES",
    "RUSTFLAGS",
    "CARGO_ENCODED_RUSTFLAGS",
    "RUSTDOCFLAGS",
    "RUSTC_WRAPPER",
    "RUSTC",
    "GOFLAGS",
    "npm_config_node_options",
];

/// Whether the caller's having this set is worth a refusal.
pub fn is_alarming(name: &str, value: &std::ffi::OsStr) -> bool {
    let is_colabs = name == "PYTHONPATH" && value == "/env/python";
    !value.is_empty() && !is_colabs && ALWAYS.iter().any(|pattern| wildcard(pattern, name))
}

/// Whether this injects anything once it is in the suite's environment.
pub fn injects(name: &str, value: &std::ffi::OsStr) -> bool {
    // Projects also use `ENV` for "prod" or "test". It names a start-up file only as a path.
    let is_plain_word = name == "ENV" && !value.as_encoded_bytes().contains(&b'/');
    !value.is_empty()
        && !is_plain_word
        && ALWAYS.iter().chain(&WHEN_PASSED).any(|pattern| wildcard(pattern, name))
}
