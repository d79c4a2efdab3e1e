//! Gets a report out of pytest, however it is started.
//!
//! The plugin is offered as an installed package, because pytest then loads it where it can and
//! runs unchanged where it cannot. It lies on `PYTHONPATH` for any interpreter. For wrappers that
//! set `PYTHONPATH` themselves, a `.pth` file in the known site folders leads to it. The package
//! itself is never in a site folder, where uv would take it for a part of the environment.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::layout::path_literal;
use files::path;
use model::Shard;
use model::plan::{InjectedFile, Mount, MountKind, Variables};
use tools::language::{Additions, RunnerSetup};
use tools::runners::RunnerOptions;

/// What the record calls the parts of the plugin.
const REPORTER: &str = "the pytest plugin sealrun_pytest, which writes the test report";
const WATCHER: &str =
    "the pytest plugin sealrun_golden, which looks at golden artifacts between tests";
const DIVIDER: &str = "the pytest plugin sealrun_shard, which deselects the other shards' tests";

const MODULE: &str = "sealrun_pytest";
const METADATA: &str = "Metadata-Version: 2.1\nName: sealrun-pytest\nVersion: 1\n";
const ENTRY_POINTS: &str = "[pytest11]\nsealrun_pytest = sealrun_pytest\n";
/// The plugin has these paths too.
const PACKAGE: &str = "/run/sealrun/python";
const EVENTS: &str = "/run/sealrun/pytest";
const GOLDEN: &str = "/run/sealrun/golden.json";
const SHARD: &str = "/run/sealrun/shard.json";

/// The names and the contents of these modules of the plugin, which lie in `folder`.
macro_rules! modules {
    ($folder:literal: $($module:literal),*) => {
        vec![$((concat!($module, ".py"), include_str!(concat!($folder, $module, ".py")))),*]
    };
}

/// Puts `options` in the `folder` for the plugin's events, with the parts of it that they need.
pub fn pass_options(folder: &Path, options: &RunnerOptions, roots: &[&Path]) -> io::Result<()> {
    if *options == RunnerOptions::default() {
        return Ok(());
    }
    let mut audit = modules!("optional/": "sealrun_audit", "sealrun_checks", "sealrun_swallowed");
    audit.extend(modules!("optional/": "sealrun_constant", "sealrun_executed", "sealrun_unrun"));
    audit.extend(modules!("optional/": "sealrun_generated", "sealrun_helpers", "sealrun_own_code"));
    let screens = options.screening.is_some();
    let mutates = screens || !options.mutate.is_empty();
    let parts = [
        (options.outlines.is_some(), modules!("optional/": "sealrun_outline", "sealrun_parts")),
        (screens, modules!("optional/": "sealrun_screening", "sealrun_reruns")),
        (screens, modules!("optional/": "sealrun_subtle", "sealrun_swap")),
        (options.only.is_some() || options.list_only, modules!("optional/": "sealrun_choice")),
        (mutates, modules!("optional/": "sealrun_mutants")),
        (options.marks, modules!("optional/": "sealrun_marks")),
        (options.later_clock, modules!("optional/": "sealrun_clock")),
        (options.audit, audit),
        (options.audit || mutates, modules!("optional/": "sealrun_trace")),
    ];
    let needed = parts.into_iter().filter(|(is_needed, _)| *is_needed);
    for (name, content) in needed.flat_map(|(_, files)| files) {
        fs::write(folder.join(name), content)?;
    }
    let mut all = serde_json::json!(options);
    all["roots"] = roots.iter().map(path::text).collect();
    fs::write(folder.join("options.json"), all.to_string())
}

/// `sites` are the site folders in which a `.pth` file may be put.
pub fn install(suite: &RunnerSetup, sites: &[PathBuf]) -> Additions {
    let mut additions = Additions::default();
    let Additions { mounts, files, descriptions, .. } = &mut additions;
    let root = format!("ROOT = {}", path_literal(suite.root_folder.unwrap_or(Path::new(""))));
    let main = include_str!("sealrun_pytest.py").replacen("ROOT = \"\"", &root, 1);
    let mut package =
        modules!("": "sealrun_golden", "sealrun_loaded", "sealrun_shard", "sealrun_tries");
    package.extend(modules!("": "sealrun_definitions", "sealrun_lost", "sealrun_unheeded"));
    package.extend(modules!("": "sealrun_hub"));
    package.extend([
        ("sealrun_pytest.py", &*main),
        ("sealrun_pytest-1.dist-info/METADATA", METADATA),
        ("sealrun_pytest-1.dist-info/entry_points.txt", ENTRY_POINTS),
    ]);
    for (name, content) in package {
        mounts.push(Mount::new(Path::new(PACKAGE).join(name), MountKind::File(content.into())));
    }
    let root = suite.root_folder.unwrap_or(Path::new("/"));
    let folder = path_literal(&path::under(root, Path::new(PACKAGE)));
    let content = format!("import sys; {folder} in sys.path or sys.path.append({folder})\n");
    let in_site = |site: &PathBuf| InjectedFile {
        is_rewritten: false,
        path: site.join(format!("{MODULE}.pth")),
        content: content.clone(),
    };
    files.extend(sites.iter().map(in_site));
    mounts.push(Mount::new(EVENTS, MountKind::Output(suite.results.to_owned())));
    descriptions.push(REPORTER.into());
    if !suite.golden.is_empty() {
        let inside = suite.golden.iter().map(|artifact| path::text(path::under(root, artifact)));
        let list = serde_json::Value::from_iter(inside);
        mounts.push(Mount::new(GOLDEN, MountKind::File(list.to_string())));
        descriptions.push(WATCHER.into());
    }
    if let Some(Shard { index, total }) = suite.shard {
        mounts.push(Mount::new(SHARD, MountKind::File(format!("[{index}, {total}]"))));
        descriptions.push(DIVIDER.into());
    }
    additions
}

pub fn add_variables(env: &mut Variables, command: &[OsString]) {
    let mut append = |name: &str, separator: &str, value: &str| {
        let list = env.entry(name.into()).or_default();
        list.extend([if list.is_empty() { "" } else { separator }, value].map(OsStr::new));
    };
    append("PYTHONPATH", ":", PACKAGE);
    // Naming the plugin works with autoloading off, but breaks a pytest that cannot import it.
    if starts_pytest_directly(command) {
        append("PYTEST_PLUGINS", ",", MODULE);
    }
}

/// Keeps the plugins with these entry point `names` from loading. Turning autoloading off would
/// take sealrun's own plugin with them, behind a wrapper.
pub fn block(env: &mut Variables, names: &BTreeSet<String>) {
    for name in names {
        let options = env.entry("PYTEST_ADDOPTS".into()).or_default();
        options.push(format!(" -p 'no:{}'", name.replace('\'', r"'\''")));
    }
}

fn starts_pytest_directly(command: &[OsString]) -> bool {
    match command {
        [program, ..] if matches!(path::name(Path::new(program)), "pytest" | "py.test") => true,
        [program, flag, module, ..] => {
            path::name(Path::new(program)).starts_with("python")
                && flag == "-m"
                && module == "pytest"
        }
        _ => false,
    }
}
