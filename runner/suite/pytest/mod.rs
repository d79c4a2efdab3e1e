//! Gets a report out of pytest, however it is started.
//!
//! The plugin is offered as an installed package, because pytest then loads it where it can and
//! runs unchanged where it cannot. It lies on `PYTHONPATH` for any interpreter, and in the site
//! folders of the known ones for wrappers that set `PYTHONPATH` themselves.

mod culprits;
mod journal;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::files::path;
use crate::plan::{Environment, Mount, MountKind, Seed};

pub use culprits::{Sighting, blame, sightings};
pub use journal::{Sessions, read};

/// What the record calls these additions.
pub const REPORTER: &str = "the pytest plugin sealrun_pytest, which writes the test report";
pub const WATCHER: &str =
    "the pytest plugin sealrun_golden, which looks at golden artifacts between tests";

const MODULE: &str = "sealrun_pytest";
/// The plugin has these paths too.
const PACKAGE: &str = "/run/sealrun/python";
const JOURNALS: &str = "/run/sealrun/pytest";
const GOLDEN: &str = "/run/sealrun/golden.json";

fn package() -> [(&'static str, String); 4] {
    [
        ("sealrun_golden.py", include_str!("sealrun_golden.py").into()),
        ("sealrun_pytest.py", include_str!("sealrun_pytest.py").into()),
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

/// `golden` are the places of the artifacts to watch.
pub fn mounts(journals: &Path, golden: &[&Path]) -> Vec<Mount> {
    let files = package()
        .map(|(name, content)| Mount::new(Path::new(PACKAGE).join(name), MountKind::File(content)));
    let mut mounts = Vec::from(files);
    mounts.push(Mount::new(JOURNALS, MountKind::Output(journals.to_owned())));
    if !golden.is_empty() {
        let list = serde_json::Value::from_iter(golden.iter().map(path::text));
        mounts.push(Mount::new(GOLDEN, MountKind::File(list.to_string())));
    }
    mounts
}

pub fn seeds(sites: &[PathBuf]) -> Vec<Seed> {
    sites
        .iter()
        .flat_map(|site| package().map(|(name, content)| Seed { path: site.join(name), content }))
        .collect()
}

pub fn add_variables(env: &mut Environment, command: &[OsString]) {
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
