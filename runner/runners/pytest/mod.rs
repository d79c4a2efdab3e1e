//! Gets a report out of pytest, however it is started.
//!
//! The plugin is offered as an installed package, because pytest then loads it where it can and
//! runs unchanged where it cannot. It lies on `PYTHONPATH` for any interpreter, and in the site
//! folders of the known ones for wrappers that set `PYTHONPATH` themselves.

mod blame;
mod journal;
mod loaded;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::model::Shard;
use crate::model::plan::{InjectedFile, Mount, MountKind, Variables};
use crate::util::files::path;

pub use blame::{ArtifactChange, artifact_changes, blame};
pub use journal::{Sessions, read};
pub use loaded::{Imports, imports};

/// What the record calls these additions.
pub const REPORTER: &str = "the pytest plugin sealrun_pytest, which writes the test report";
pub const WATCHER: &str =
    "the pytest plugin sealrun_golden, which looks at golden artifacts between tests";

pub const DIVIDER: &str =
    "the pytest plugin sealrun_shard, which deselects the other shards' tests";

const MODULE: &str = "sealrun_pytest";
/// The plugin has these paths too.
const PACKAGE: &str = "/run/sealrun/python";
const JOURNALS: &str = "/run/sealrun/pytest";
const GOLDEN: &str = "/run/sealrun/golden.json";

fn package(guarded_root: Option<&Path>) -> [(&'static str, String); 6] {
    let guarded_root = crate::util::text::python_literal(guarded_root.unwrap_or(Path::new("")));
    let plugin = include_str!("sealrun_pytest.py").replacen(
        "ROOT = \"\"",
        &format!("ROOT = {guarded_root}"),
        1,
    );
    [
        ("sealrun_golden.py", include_str!("sealrun_golden.py").into()),
        ("sealrun_loaded.py", include_str!("sealrun_loaded.py").into()),
        ("sealrun_shard.py", include_str!("sealrun_shard.py").into()),
        ("sealrun_pytest.py", plugin),
        (
            "sealrun_pytest-1.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: sealrun-pytest\nVersion: 1\n".into(),
        ),
        (
            "sealrun_pytest-1.dist-info/entry_points.txt",
            format!("[pytest11]\n{MODULE} = {MODULE}\n"),
        ),
    ]
}

/// `golden` are the places of the artifacts to watch, and `guarded_root` is the sandbox's root where that
/// is only a folder.
pub fn mounts(journals: &Path, golden: &[&Path], guarded_root: Option<&Path>) -> Vec<Mount> {
    let files = package(guarded_root)
        .map(|(name, content)| Mount::new(Path::new(PACKAGE).join(name), MountKind::File(content)));
    let mut mounts = Vec::from(files);
    mounts.push(Mount::new(JOURNALS, MountKind::Output(journals.to_owned())));
    if !golden.is_empty() {
        let placed =
            golden.iter().map(|it| path::under(guarded_root.unwrap_or(Path::new("/")), it));
        let list = serde_json::Value::from_iter(placed.map(path::text));
        mounts.push(Mount::new(GOLDEN, MountKind::File(list.to_string())));
    }
    mounts
}

pub fn shard(Shard { index, total }: Shard) -> Mount {
    Mount::new("/run/sealrun/shard.json", MountKind::File(format!("[{index}, {total}]")))
}

/// A digest of all the tests that each session divided into shards.
pub fn divided(journals: &Path) -> Vec<String> {
    #[derive(serde::Deserialize)]
    struct Note {
        digest: String,
    }
    let notes = journal::notes::<Note>(journals, ".divided").into_iter();
    Vec::from_iter(notes.map(|note| note.digest).collect::<std::collections::BTreeSet<_>>())
}

pub fn injected_files(sites: &[PathBuf], guarded_root: Option<&Path>) -> Vec<InjectedFile> {
    sites
        .iter()
        .flat_map(|site| {
            package(guarded_root)
                .map(|(name, content)| InjectedFile { path: site.join(name), content })
        })
        .collect()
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
pub fn block(env: &mut Variables, names: impl IntoIterator<Item = String>) {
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
