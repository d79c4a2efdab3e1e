//! The variables that activating the caller's Python environment has set.
//!
//! A conda package may need one to work at all, such as `MKL_INTERFACE_LAYER`. The scripts are never
//! run. They only say which of the caller's variables belong to the environment.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;

use files::tree;
use model::plan::Variables;

/// The shell's and the sandbox's own, which scripts set too.
const NEVER_PASSED: [&str; 14] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "PWD",
    "OLDPWD",
    "SHELL",
    "IFS",
    "PS1",
    "TMPDIR",
    "SHLVL",
    "VIRTUAL_ENV",
    "VIRTUAL_ENV_PROMPT",
    "PYTHONHOME",
];

pub fn variables(caller: &Variables) -> BTreeSet<String> {
    let prefix = |name: &str| {
        caller.get(OsStr::new(name)).map(Path::new).filter(|prefix| prefix.is_absolute())
    };
    let mut scripts = Vec::new();
    if let Some(conda) = prefix("CONDA_PREFIX") {
        // `env_vars.d` and `state` hold what packages and `conda env config vars` set, as JSON.
        for folder in ["etc/conda/activate.d", "etc/conda/env_vars.d"] {
            scripts.extend(tree::children_if_any(&conda.join(folder)));
        }
        scripts.push(conda.join("conda-meta/state"));
    }
    if let Some(venv) = prefix("VIRTUAL_ENV") {
        scripts.extend(["bin/activate", "bin/postactivate"].map(|name| venv.join(name)));
    }
    let mut names: BTreeSet<_> =
        scripts.iter().flat_map(|script| set_in(&files::head(script, 1 << 20))).collect();
    names.retain(|name| !NEVER_PASSED.contains(&name.as_str()) && !name.starts_with('_'));
    names
}

/// The names that `script` gives a value to.
fn set_in(script: &[u8]) -> Vec<String> {
    static FORMS: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            r"(?:^|[\s;&({\x22])(NAME)(?:\+|:)?=",
            r"(?:export|setenv|set\s+-\w*x\w*)\s+(NAME)",
            // JSON, and the lists in the scripts of conda-forge's compilers.
            r"\x22(NAME)(?:\x22\s*:|,)",
        ];
        Regex::new(&format!("(?-u){}", forms.join("|").replace("NAME", r"[A-Za-z_]\w*")))
            .expect("valid")
    });
    let lines =
        script.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().starts_with(b"#"));
    let mut names = Vec::new();
    for found in lines.flat_map(|line| FORMS.captures_iter(line)) {
        for name in found.iter().skip(1).flatten() {
            names.push(String::from_utf8_lossy(name.as_bytes()).into_owned());
        }
    }
    names
}
