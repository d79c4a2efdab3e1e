//! Sorts what the work tree has beside the commit by what `verify` would make of it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use checkout::{Audit, Caches};
use common::pattern::wildcard;
use files::{Walk, path, tree};
use tools::runners;
use tools::toolchains::python;

const TRAINED: [&str; 15] = [
    "safetensors",
    "pt",
    "pth",
    "ckpt",
    "onnx",
    "gguf",
    "h5",
    "keras",
    "pb",
    "tflite",
    "joblib",
    "pkl",
    "npz",
    "bin",
    "model",
];
const BUILT: [&str; 6] = ["build", "dist", "target", "node_modules", ".tox", ".nox"];

#[derive(Default)]
pub struct Extras {
    /// Patterns for the ignored files that the code needs in order to run.
    pub keep: BTreeSet<String>,
    /// Ignored, trained by their looks, and not declared yet.
    pub artifacts: Vec<PathBuf>,
    /// Other ignored files inside the project's packages.
    pub doubtful: Vec<PathBuf>,
    /// Python environments that git does not ignore.
    pub environments: Vec<PathBuf>,
    /// What else git neither tracks nor ignores.
    pub untracked: Vec<PathBuf>,
}

impl Extras {
    /// `golden` are the places of the artifacts that have been declared.
    pub fn of(audit: &Audit, project: &Path, golden: &[PathBuf]) -> Self {
        let mut extras = Self::default();
        let runner_caches = runners::all(|names| names.cache_folders);
        for extra in &audit.extra.iter().flat_map(|extra| beside(extra, golden)).collect::<Vec<_>>()
        {
            let list = if audit.has_untracked_in(extra) {
                let is_environment = python::is_environment(extra);
                if is_environment { &mut extras.environments } else { &mut extras.untracked }
            } else if !extra.starts_with(project)
                || !python::environments_in(extra).is_empty()
                || Caches::is_named(extra, &runner_caches)
                || BUILT.contains(&path::name(extra))
            {
                continue;
            } else if let Some(pattern) = to_keep(extra, project) {
                extras.keep.insert(pattern);
                continue;
            } else if looks_trained(extra) {
                &mut extras.artifacts
            } else if python::package_around(extra, project).is_some() {
                &mut extras.doubtful
            } else {
                continue;
            };
            list.push(extra.clone());
        }
        extras
    }
}

/// The parts of `extra` that are no golden artifact. `golden/` is taken apart for its manifests.
fn beside(extra: &Path, golden: &[PathBuf]) -> Vec<PathBuf> {
    if golden.iter().any(|artifact| extra.starts_with(artifact)) {
        Vec::new()
    } else if golden.iter().any(|artifact| artifact.starts_with(extra)) || extra.ends_with("golden")
    {
        tree::children_if_any(extra).iter().flat_map(|child| beside(child, golden)).collect()
    } else {
        vec![extra.to_owned()]
    }
}

/// The pattern is anchored: one that floats has `verify` search every ignored folder.
fn to_keep(file: &Path, project: &Path) -> Option<String> {
    let pattern = |folder: &Path, rest: &str| {
        let folder = path::text(folder.strip_prefix(project).ok()?);
        Some(format!("{}/{rest}", globset::escape(&folder)))
    };
    let (folder, name) = (path::parent(file), path::name(file));
    let package = python::package_around(file, project);
    // A module that was written by hand, such as local settings, is what `verify` is there to hide.
    let is_generated = || {
        let header = String::from_utf8_lossy(&files::head(file, 300)).to_lowercase();
        let mut comments = header.lines().filter(|line| line.starts_with(['#', '"']));
        ["version.py", "__version__.py"].contains(&name)
            || ["_version.py", "_pb2.py", "_pb2_grpc.py"].iter().any(|end| name.ends_with(end))
            || package.is_some() && comments.any(|line| line.contains("generated"))
    };
    let is_test = runners::all(|names| names.test_files).iter().any(|test| wildcard(test, name));
    match file.extension()?.to_str()? {
        "so" => pattern(folder, "*.so"),
        "mo" => pattern(package?, "**/*.mo"),
        "egg-info" => pattern(folder, &globset::escape(name)),
        "py" if !is_test && is_generated() => pattern(folder, &globset::escape(name)),
        _ if name == "Cargo.lock" => pattern(folder, name),
        _ => None,
    }
}

fn looks_trained(top: &Path) -> bool {
    let is_trained = |file: &Path| {
        file.extension().is_some_and(|ending| TRAINED.iter().any(|known| ending == *known))
            && file.is_file()
    };
    let real = path::resolve(top).real;
    let walk = Walk::new(&real).skipping(python::is_environment).at_most(2000);
    is_trained(top) || walk.list().unwrap_or_default().iter().any(|found| is_trained(&found.path))
}
