//! Decides which of the files that the commit lacks `verify` still shows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::audit::Audit;
use super::watch::Watch;
use common::pattern::PathPatterns;
use common::{Result, Sha256, digest};
use files::{OrCannot, tree};

/// What to show besides the commit.
pub struct Selection<'a> {
    /// Shown with all that is in them: golden artifacts and installed dependencies.
    pub whole: &'a BTreeSet<PathBuf>,
    /// `checkout.keep`, and the folder that it is relative to.
    pub keep: &'a PathPatterns,
    pub base: &'a Path,
    /// Hidden even where `keep` matches.
    pub never: Option<&'a Path>,
}

#[derive(Default)]
pub struct Visibility {
    pub hidden: BTreeSet<PathBuf>,
    /// Each file that `checkout.keep` shows, with its SHA-256.
    pub kept: BTreeMap<PathBuf, Sha256>,
}

impl Visibility {
    /// Enters each of the committed `links` that `keep` names, and returns the others.
    pub fn keep_links(
        &mut self,
        links: Vec<PathBuf>,
        selection: &Selection,
    ) -> Result<Vec<PathBuf>> {
        let is_kept = |link: &PathBuf| {
            link.strip_prefix(selection.base).is_ok_and(|relative| selection.keep.matches(relative))
        };
        let (kept, others): (Vec<_>, Vec<_>) = links.into_iter().partition(is_kept);
        for link in kept {
            self.kept.insert(link.clone(), hash(&link).cannot_at("read", &link)?);
        }
        Ok(others)
    }

    pub fn of(audit: &mut Audit, selection: &Selection) -> Result<Self> {
        let mut visibility = Self::default();
        for path in &audit.extra {
            if !visibility.show(path, selection, &mut audit.watch)? {
                visibility.hidden.insert(path.clone());
            }
        }
        Ok(visibility)
    }

    /// Returns whether any of `path` is shown. If so, the rest of it has been hidden.
    fn show(&mut self, path: &Path, selection: &Selection, watch: &mut Watch) -> Result<bool> {
        if selection.never == Some(path) {
            return Ok(false);
        }
        if path.ancestors().any(|part| selection.whole.contains(part)) {
            return Ok(true);
        }
        let relative = path.strip_prefix(selection.base).ok();
        let kept = relative.is_some_and(|relative| selection.keep.matches(relative));
        if !files::is_real_dir(path) {
            if kept {
                watch.file(path);
                self.kept.insert(path.to_owned(), hash(path).cannot_at("read", path)?);
            }
            return Ok(kept);
        }
        let promising = relative.is_some_and(|relative| selection.keep.reaches_into(relative))
            || files::path::at_or_below(selection.whole, path).next().is_some();
        if !kept && !promising {
            return Ok(false);
        }
        // What we cannot list, the suite cannot list either.
        let children = tree::children_if_any(path);
        let mut unshown = Vec::new();
        for child in &children {
            if !self.show(child, selection, watch)? {
                unshown.push(child.clone());
            }
        }
        let shown = kept || unshown.len() < children.len();
        if shown {
            watch.folder(path).cannot_at("list", path)?;
            self.hidden.extend(unshown);
        }
        Ok(shown)
    }
}

/// The SHA-256 of a file's content, or else of the link's text.
fn hash(path: &Path) -> std::io::Result<Sha256> {
    if path.is_file() {
        return files::hashes::of(path);
    }
    Ok(digest::sha256_bytes(fs::read_link(path).unwrap_or_default().as_os_str().as_bytes()))
}
