//! Chooses the files and lines of which `prove --auto` makes mutants.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use super::auto::AutoFlags;
use checkout::{Checkout, Repository};
use common::pattern::PathPatterns;
use common::{Error, Result};
use files::{OrCannot, path, tree};
use project::{Context, TOOLS};

/// Code in these places is not expected to have tests. It counts only if a test runs it.
const ANCILLARY: [&str; 9] = [
    "docs",
    "doc",
    "examples",
    "benchmarks",
    "scripts",
    "tools",
    "setup.py",
    "noxfile.py",
    "versioneer.py",
];

/// The files by their paths from the checkout's root.
pub type SourceFiles = BTreeMap<String, SourceFile>;

pub struct SourceFile {
    pub content: Vec<u8>,
    /// Under `--since`, the lines that have changed.
    pub changed: Option<BTreeSet<u32>>,
    pub needs_tests: bool,
}

fn patterns(list: &[impl ToString], flag: &str) -> Result<PathPatterns> {
    PathPatterns::new(&Vec::from_iter(list.iter().map(ToString::to_string)))
        .map_err(|cause| Error::usage(format!("bad `{flag}` pattern: {cause}")))
}

/// The files that are tests: those `given` with `--tests`, or else the usual ones.
pub fn test_patterns(given: &[String]) -> Result<PathPatterns> {
    let usual = TOOLS.test_files();
    patterns(if given.is_empty() { &usual } else { given }, "--tests")
}

/// The files of which a runner can make mutants.
pub fn mutable_patterns() -> PathPatterns {
    patterns(&TOOLS.runner_names(|names| names.mutable_files), "--mutate").unwrap_or_default()
}

/// The files that match the patterns in `mutate`, or else the project's code, apart from its `tests`.
fn names(context: &Context, mutate: &[String], tests: &[String]) -> Result<Vec<PathBuf>> {
    let Checkout { root, repository, .. } = &context.checkout;
    let all = match repository {
        Some(repository) => repository.work_tree_files()?,
        None => {
            let files = tree::leaves(&context.project).cannot_at("list", &context.project)?;
            let names = files.iter().filter_map(|file| file.strip_prefix(root).ok());
            let own = names.filter(|name| name.iter().all(|part| part != "site-packages"));
            own.map(PathBuf::from).collect()
        }
    };
    let mutable = mutable_patterns();
    let tests = test_patterns(tests)?;
    let named = patterns(mutate, "--mutate")?;
    let is_wanted = |name: &PathBuf| {
        let file = root.join(name);
        let is_chosen = if mutate.is_empty() {
            file.starts_with(&context.project) && !tests.matches(name)
        } else {
            named.matches(name)
        };
        is_chosen && mutable.matches(name) && path::resolve(&file).real == file && file.is_file()
    };
    Ok(all.into_iter().filter(is_wanted).collect())
}

pub fn of_project(context: &Context) -> Result<Vec<String>> {
    Ok(names(context, &[], &[])?.iter().map(path::text).collect())
}

pub fn find(context: &Context, flags: &AutoFlags, tests: &[String]) -> Result<SourceFiles> {
    let Checkout { root, repository, .. } = &context.checkout;
    let ancillary = patterns(&ANCILLARY, "--mutate")?;
    let mut sources = BTreeMap::new();
    for name in &names(context, &flags.mutate, tests)? {
        let content = fs::read(root.join(name)).cannot_at("read", name)?;
        let needs_tests = !flags.mutate.is_empty() || !ancillary.matches(name);
        sources.insert(path::text(name), SourceFile { content, changed: None, needs_tests });
    }
    if sources.is_empty() && !flags.mutate.is_empty() {
        return Err(Error::usage("`--mutate` matches no source file")
            .cure("give paths or patterns from the checkout's root"));
    }
    if let Some(revision) = &flags.since {
        let repository =
            repository.as_ref().ok_or(Error::usage("`--since` needs a git checkout"))?;
        note_changes(repository, revision, &mut sources)?;
    }
    Ok(sources)
}

fn note_changes(repository: &Repository, revision: &str, sources: &mut SourceFiles) -> Result<()> {
    let commit = repository.merge_base(revision)?;
    let base = repository.tree(&commit)?;
    let gone = base.names().filter(|name| !repository.root.join(name).exists());
    let gone: BTreeMap<_, _> = gone.map(|name| (name.file_name(), name)).collect();
    // A file that has moved to another folder is compared with the file of that name that is gone.
    let earlier = |name: &String| {
        let name = PathBuf::from(name);
        if base.get(&name).is_some() {
            Some(name)
        } else {
            Some(gone.get(&name.file_name())?.into())
        }
    };
    let names = Vec::from_iter(sources.keys().map(earlier));
    let blobs =
        repository.contents(&commit, &base, names.iter().flatten().map(PathBuf::as_path))?;
    for (source, name) in sources.values_mut().zip(&names) {
        let before =
            name.as_deref().and_then(|name| blobs.get(name)).map_or(&[][..], Vec::as_slice);
        source.changed = Some(changed_lines(before, &source.content, false));
    }
    Ok(())
}

/// The lines that are new, and if `with_removals` those after which some were only removed.
pub fn changed_lines(before: &[u8], now: &[u8], with_removals: bool) -> BTreeSet<u32> {
    // git may have converted the ends of lines.
    let [before, now] = [before, now]
        .map(|text| Vec::from_iter(text.iter().copied().filter(|byte| *byte != b'\r')));
    let patch = diffy::DiffOptions::new().set_context_len(0).create_patch_bytes(&before, &now);
    let ranges = patch.hunks().iter().map(|hunk| hunk.new_range());
    let lines = ranges.flat_map(|it| it.start()..it.start() + it.len().max(with_removals.into()));
    lines.filter_map(|line| u32::try_from(line).ok()).collect()
}
