//! Sorts what the work tree has beside the commit by what `verify` would make of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use checkout::Audit;
use files::{Walk, path, tree};
use project::TOOLS;
use tools::model_caches::is_in_model_format;

/// Trained files often have these endings too, but so do other files.
const MAY_BE_TRAINED: [&str; 4] = ["joblib", "pkl", "bin", "model"];
const BUILT: [&str; 6] = ["build", "dist", "target", "node_modules", ".tox", ".nox"];

#[derive(Default)]
pub struct Extras {
    /// The ignored files that the code needs in order to run, by their patterns for `checkout.keep`.
    pub products: BTreeMap<String, Vec<PathBuf>>,
    /// Ignored files that look trained, and are not declared as golden yet.
    pub artifacts: Vec<PathBuf>,
    /// Other ignored files inside the project's packages.
    pub doubtful: Vec<PathBuf>,
    /// Python environments that git does not ignore.
    pub environments: Vec<PathBuf>,
    /// What else git neither tracks nor ignores.
    pub untracked: Vec<PathBuf>,
}

impl Extras {
    /// `golden` are the places of the artifacts that have been declared, and `editable` the folders
    /// from which the environment imports, which may lie elsewhere in the checkout.
    pub fn of(audit: &Audit, project: &Path, golden: &[PathBuf], editable: &[PathBuf]) -> Self {
        let mut extras = Self::default();
        for extra in audit.extra.iter().flat_map(|extra| without_golden(extra, golden)) {
            let environments = || TOOLS.language.environments_in(&extra);
            let is_untracked = audit.has_untracked_in(&extra);
            if is_untracked && environments().contains(&extra) {
                extras.environments.push(extra);
            } else if is_untracked {
                extras.untracked.push(extra);
            } else if !environments().is_empty()
                || TOOLS.is_named_cache(&extra)
                || BUILT.contains(&path::name(&extra))
            {
                continue;
            } else if !extra.starts_with(project) {
                let source = editable.iter().filter(|source| extra.starts_with(source)).min();
                if let Some(pattern) = source.and_then(|source| to_keep(&extra, source, project)) {
                    extras.products.entry(pattern).or_default().push(extra);
                }
            } else if let Some(pattern) = to_keep(&extra, project, project) {
                extras.products.entry(pattern).or_default().push(extra);
            } else if looks_trained(&extra) {
                extras.artifacts.push(extra);
            } else if TOOLS.language.is_in_package(&extra, project) {
                extras.doubtful.push(extra);
            }
        }
        extras
    }
}

/// The parts of `extra` that are no golden artifact. `golden/` is taken apart for its manifests.
fn without_golden(extra: &Path, golden: &[PathBuf]) -> Vec<PathBuf> {
    if golden.iter().any(|artifact| extra.starts_with(artifact)) {
        Vec::new()
    } else if golden.iter().any(|artifact| artifact.starts_with(extra)) || extra.ends_with("golden")
    {
        tree::children_if_any(extra).iter().flat_map(|it| without_golden(it, golden)).collect()
    } else {
        vec![extra.to_owned()]
    }
}

/// The pattern for `checkout.keep` is anchored, or else `verify` would search every ignored folder.
fn to_keep(file: &Path, source: &Path, project: &Path) -> Option<String> {
    let (folder, pattern) = match path::name(file) {
        "Cargo.lock" => (path::parent(file), "Cargo.lock".into()),
        _ => TOOLS.language.build_product(file, source)?,
    };
    let way = if folder == project { String::new() } else { path::typed_from(project, folder) };
    Some(format!("{}/{pattern}", globset::escape(way.trim_end_matches('/'))))
}

fn looks_trained(top: &Path) -> bool {
    let is_trained = |file: &Path| {
        let has_ending = |ending: &&str| file.extension().is_some_and(|own| own == *ending);
        (is_in_model_format(file) || MAY_BE_TRAINED.iter().any(has_ending)) && file.is_file()
    };
    let real = path::resolve(top).real;
    let walk = Walk::new(&real).skipping(|place| TOOLS.holds_dependencies(place)).at_most(2000);
    is_trained(top) || walk.list().unwrap_or_default().iter().any(|found| is_trained(&found.path))
}
