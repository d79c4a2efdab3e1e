//! Decides which of a run's files are held: all but caches, reports and `checkout.discard`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::TOOLS;
use common::pattern::PathPatterns;
use evidence::{Fate, HoldingRules, Keeping, KeptFile};
use files::path;
use tools::CachePaths;

/// From the home folder. Tools fill these by themselves, and fill them again if they are lost.
const CACHES_IN_HOME: [&str; 11] = [
    ".cache",
    ".triton",
    ".nv",
    ".cupy/kernel_cache",
    ".npm",
    ".m2/repository",
    ".gradle",
    ".cargo/registry",
    ".cargo/git",
    "go/pkg/mod",
    ".config/go/telemetry",
];

pub fn choose_fates(root: &Path, rules: &HoldingRules, files: &[KeptFile]) -> Vec<Fate> {
    let discarded = DiscardPatterns::new(rules);
    let mut caches = CacheFinder::new(root, rules, files);
    let fate = |file: &KeptFile| {
        let is_lock = file.metadata.len() == 0 && path::name(&file.name).ends_with(".lock");
        if rules.holds_writes && discarded.matches(&file.name) {
            Fate::Discard
        } else if caches.is_cache(&file.name) {
            Fate::Keep(Keeping::Cache)
        } else if !rules.holds_writes || is_lock || is_coverage_report(&file.name) {
            Fate::Keep(Keeping::Recent)
        } else {
            Fate::Keep(Keeping::Held)
        }
    };
    files.iter().map(fate).collect()
}

/// By the names that coverage tools use unless they are told otherwise.
fn is_coverage_report(file: &Path) -> bool {
    let name = path::name(file);
    [".coverage", "coverage.xml", "coverage.lcov", "lcov.info"].contains(&name)
        || name.starts_with(".coverage.")
        || file.is_relative() && path::parent(file).ends_with("htmlcov")
}

/// `checkout.discard`. A pattern that starts with `~/` is for the home folder.
pub struct DiscardPatterns<'a> {
    rules: &'a HoldingRules,
    in_project: PathPatterns,
    in_home: PathPatterns,
}

impl<'a> DiscardPatterns<'a> {
    pub fn new(rules: &'a HoldingRules) -> Self {
        let (mut in_project, mut in_home) = (Vec::new(), Vec::new());
        for pattern in &rules.discard {
            match pattern.strip_prefix("~/") {
                Some(rest) => in_home.push(format!("/{rest}")),
                None => in_project.push(pattern.clone()),
            }
        }
        // The patterns were checked when the configuration was read. Without them, all is held.
        let compiled = |patterns: &[String]| PathPatterns::new(patterns).unwrap_or_default();
        Self { rules, in_project: compiled(&in_project), in_home: compiled(&in_home) }
    }

    /// `name` is a relative path in the checkout, or an absolute one outside.
    pub fn matches(&self, name: &Path) -> bool {
        let (base, patterns) = if name.is_absolute() {
            (&self.rules.home, &self.in_home)
        } else {
            (&self.rules.project, &self.in_project)
        };
        name.strip_prefix(base).is_ok_and(|below| patterns.matches(below))
    }
}

/// Tells caches from other files, in the checkout and outside it.
pub struct CacheFinder<'a> {
    root: &'a Path,
    rules: &'a HoldingRules,
    files: &'a [KeptFile],
    /// By the folder that each works in: the checkout, a shared folder, the home or the host's
    /// root.
    finders: HashMap<&'a Path, CachePaths<'a>>,
    build_folders: HashMap<PathBuf, bool>,
}

impl<'a> CacheFinder<'a> {
    /// `files` are what the run wrote, which may mark a folder as a cache.
    pub fn new(root: &'a Path, rules: &'a HoldingRules, files: &'a [KeptFile]) -> Self {
        Self { root, rules, files, finders: HashMap::new(), build_folders: HashMap::new() }
    }

    pub fn is_cache(&mut self, name: &Path) -> bool {
        let Self { root, rules, files, .. } = *self;
        if name.is_relative() {
            let written = files.iter().map(|file| &*file.name).filter(|name| name.is_relative());
            return self.finder(root, written).contains(name) || self.is_build_product(name);
        }
        // Whoever shares a folder by name wants what is in it, even if it lies in a cache.
        let home = Path::new(&rules.home);
        let tops = rules.shared.iter().map(Path::new).chain([home]);
        let top = tops.filter(|top| name.starts_with(top)).max_by_key(|top| top.iter().count());
        let top = top.filter(|top| top.is_absolute()).unwrap_or(Path::new("/"));
        let below = name.strip_prefix(top).unwrap_or(name);
        let written = files.iter().filter_map(|file| file.name.strip_prefix(top).ok());
        top == home && CACHES_IN_HOME.iter().any(|cache| below.starts_with(cache))
            || self.finder(top, written).contains(below)
    }

    fn finder(
        &mut self,
        top: &'a Path,
        written: impl Iterator<Item = &'a Path>,
    ) -> &mut CachePaths<'a> {
        let new = || CachePaths::new(&TOOLS, top, written);
        self.finders.entry(top).or_insert_with(new)
    }

    /// A build folder's `CACHEDIR.TAG` may be in sealrun's cache, and so neither on the host nor
    /// new.
    fn is_build_product(&mut self, name: &Path) -> bool {
        let (folder, root) = (path::parent(name), self.root);
        let is_in_one = || folder.ancestors().any(|it| TOOLS.is_build_folder(&root.join(it)));
        *self.build_folders.entry(folder.to_owned()).or_insert_with(is_in_one)
    }
}
