//! Chooses the files that another machine gets besides those of the commit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::request::{Invocation, is_env_file, is_example};
use checkout::{Audit, Selection, Visibility, WorkInProgress};
use common::pattern::PathPatterns;
use common::{Error, Result, count};
use files::{OrCannot, Walk, path, tree};
use project::TOOLS;
use tools::CachePaths;

/// How many entries of a folder that the commit lacks are looked at for empty folders.
const LOOKED_AT: usize = 2000;

/// Every path is absolute.
pub struct FilesToSend {
    /// The root and the commit of the repository, and then of each of its submodules.
    pub repositories: Vec<(PathBuf, String)>,
    /// The files and empty folders that the commits do not give, each with the real path of its content.
    /// A committed file that has been deleted is among them.
    pub files: BTreeMap<PathBuf, PathBuf>,
    /// The topmost of those files and of their folders that git ignores here.
    pub ignored: Vec<PathBuf>,
    /// The committed files whose times count, since a kept product must not be older than its sources.
    pub dated: Vec<PathBuf>,
    pub notice: Option<String>,
    /// What to say if the suite fails there.
    pub hint: Option<String>,
}

fn has_any_in(files: &BTreeMap<PathBuf, PathBuf>, top: &Path) -> bool {
    files.range(top.to_owned()..).next().is_some_and(|(file, _)| file.starts_with(top))
}

/// `golden` are the places of the artifacts, and `files` those of their files that go into the work tree.
pub fn choose(
    invocation: &Invocation,
    mut audit: Audit,
    golden: &BTreeSet<PathBuf>,
    mut files: BTreeMap<PathBuf, PathBuf>,
) -> Result<FilesToSend> {
    let Invocation { context, policy, settings, out, .. } = invocation;
    let WorkInProgress { repositories, mut changed, filtered, untracked } =
        WorkInProgress::of(&audit)?;
    if !policy.refuses_uncommitted_changes {
        changed.extend(filtered);
    }
    let keep = PathPatterns::leading_upwards(&settings.keep).map_err(Error::usage)?;
    let never = out.as_ref().map(|out| out.path.as_path());
    let selection =
        Selection { whole: &BTreeSet::new(), keep: &keep, base: &context.project, never };
    let kept = BTreeSet::from_iter(Visibility::of(&mut audit, &selection)?.kept.into_keys());
    let (new, left_out) = untracked_files(invocation.root(), &untracked, &kept)?;
    for file in changed.iter().chain(&new).chain(&kept) {
        files.entry(file.clone()).or_insert_with(|| file.clone());
    }

    let mut caches = CachePaths::new(&TOOLS, invocation.root(), std::iter::empty());
    let mut first_missed = None;
    for top in &audit.extra {
        let is_kept =
            keep.covers(&context.project, top) || keep.may_cover_in(&context.project, top);
        let name = context.checkout.relative(top).unwrap_or(top);
        if !policy.shows_ignored_files && !is_kept
            || path::at_or_below(golden, top).next().is_some()
            || never.is_some_and(|out| out.starts_with(top))
            || caches.contains(&name.join("file"))
            || TOOLS.holds_dependencies(top)
        {
            continue;
        }
        let (empty, has_files) = empty_folders(top);
        if has_files && !has_any_in(&files, top) {
            first_missed = first_missed.or(Some(top));
            continue;
        }
        let is_shown =
            |it: &PathBuf| policy.shows_ignored_files || keep.covers(&context.project, it);
        files.extend(empty.into_iter().filter(is_shown).map(|folder| (folder.clone(), folder)));
    }

    let is_ignored = |top: &&PathBuf| has_any_in(&files, top) && !audit.has_untracked_in(top);
    let ignored = audit.extra.iter().filter(is_ignored).cloned().collect();
    let dated = audit.committed.named(|_| !kept.is_empty()).collect();
    let notice = left_out.first().map(|first| {
        format!(
            "did not send {} that may hold secrets or this machine's packages, such as {}; \
             `checkout.keep` in sealrun.toml sends one",
            count(left_out.len(), "untracked path"),
            context.name(first)
        )
    });
    // `verify` hides those files on any machine.
    let missed = if policy.shows_ignored_files { first_missed } else { None };
    let hint = missed.map(|file| {
        format!(
            "files that git ignores, such as {}, were not sent; if the suite needs some, name them in \
             `checkout.keep` in sealrun.toml",
            context.name(file)
        )
    });
    Ok(FilesToSend { repositories, files, ignored, dated, notice, hint })
}

/// git lists no empty folder, and a suite may count on one. Also returns whether `top` has any file.
fn empty_folders(top: &Path) -> (Vec<PathBuf>, bool) {
    let is_skipped = |entry: &Path| entry.ends_with(".git") || TOOLS.holds_dependencies(entry);
    // What cannot be listed here, a suite could not list either.
    let all = Walk::new(top).skipping(is_skipped).at_most(LOOKED_AT).list().unwrap_or_default();
    let has_files = all.iter().any(|found| found.has_content());
    let leaves = all.into_iter().filter(|found| found.metadata.is_dir() && !found.has_entries);
    let is_empty = |folder: &PathBuf| tree::children(folder).is_ok_and(|inside| inside.is_empty());
    (leaves.map(|found| found.path).filter(is_empty).collect(), has_files)
}

/// Returns the files to send, and the paths that stay here unless they are `kept`.
fn untracked_files(
    root: &Path,
    untracked: &BTreeSet<PathBuf>,
    kept: &BTreeSet<PathBuf>,
) -> Result<(Vec<PathBuf>, BTreeSet<PathBuf>)> {
    let (mut sent, mut left_out) = (Vec::new(), BTreeSet::new());
    let mut holds_packages = BTreeMap::new();
    for top in untracked {
        let walk = Walk::new(top).skipping(|entry| entry.ends_with(".git"));
        for found in walk.list_whole().cannot_at("list", top)? {
            if !found.has_content() || kept.contains(&found.path) {
                continue;
            }
            let mut folders = path::upward(path::parent(&found.path), root);
            let environment = folders.find(|folder| {
                let entry = holds_packages.entry(folder.to_path_buf());
                *folder != root && *entry.or_insert_with(|| TOOLS.holds_dependencies(folder))
            });
            if let Some(folder) = environment {
                left_out.insert(folder.to_owned());
            } else if is_env_file(&found.path) && !is_example(&found.path) {
                left_out.insert(found.path.clone());
            } else {
                sent.push(found.path.clone());
            }
        }
    }
    Ok((sent, left_out))
}
