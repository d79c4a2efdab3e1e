//! Decides which of the files that the commit lacks `verify` still shows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::audit::Audit;
use common::pattern::PathPatterns;
use common::{Result, Sha256, digest};
use files::{OrCannot, path, tree};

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

impl Selection<'_> {
    fn keeps(&self, path: &Path) -> bool {
        self.keep.covers(self.base, path)
    }

    fn may_show_anything_in(&self, folder: &Path) -> bool {
        self.keep.may_cover_in(self.base, folder)
            || path::at_or_below(self.whole, folder).next().is_some()
    }
}

#[derive(Default)]
pub struct Visibility {
    pub hidden: BTreeSet<PathBuf>,
    /// Each file that `checkout.keep` shows, with its SHA-256.
    pub kept: BTreeMap<PathBuf, Sha256>,
}

enum TreeStep {
    Enter(PathBuf),
    /// A folder and its children, each of which is now shown or hidden.
    Leave(PathBuf, Vec<PathBuf>),
}

impl Visibility {
    /// Notes each of the committed `links` that `keep` names, and returns the others.
    pub fn keep_links(
        &mut self,
        links: Vec<PathBuf>,
        selection: &Selection,
    ) -> Result<Vec<PathBuf>> {
        let (kept, others): (Vec<_>, _) = links.into_iter().partition(|link| selection.keeps(link));
        for link in kept {
            self.kept.insert(link.clone(), hash(&link).cannot_at("read", &link)?);
        }
        Ok(others)
    }

    pub fn of(audit: &mut Audit, selection: &Selection) -> Result<Self> {
        let mut hidden = BTreeSet::new();
        let mut kept = BTreeMap::new();
        // An ignored tree may be too deep for recursion, and `Walk` would skip its deepest part.
        let mut steps = Vec::from_iter(audit.extra.iter().rev().cloned().map(TreeStep::Enter));
        while let Some(step) = steps.pop() {
            match step {
                TreeStep::Enter(path) => {
                    let is_kept = selection.keeps(&path);
                    if selection.never == Some(&path) {
                        hidden.insert(path);
                    } else if path.ancestors().any(|part| selection.whole.contains(part)) {
                        continue;
                    } else if (is_kept || selection.may_show_anything_in(&path))
                        && files::is_real_dir(&path)
                    {
                        // What sealrun cannot list, the suite cannot list either.
                        let children = tree::children_if_any(&path);
                        steps.push(TreeStep::Leave(path, children.clone()));
                        steps.extend(children.into_iter().rev().map(TreeStep::Enter));
                    } else if is_kept {
                        audit.watch.file(&path);
                        kept.insert(path.clone(), hash(&path).cannot_at("read", &path)?);
                    } else {
                        hidden.insert(path);
                    }
                }
                TreeStep::Leave(folder, children) => {
                    if selection.keeps(&folder) || children.iter().any(|it| !hidden.contains(it)) {
                        // What came since it was listed would otherwise be neither hidden nor watched.
                        let now = audit.watch.folder(&folder).cannot_at("list", &folder)?;
                        hidden.extend(
                            now.into_iter().filter(|it| children.binary_search(it).is_err()),
                        );
                    } else {
                        // A folder that shows nothing is hidden whole.
                        for child in &children {
                            hidden.remove(child);
                        }
                        hidden.insert(folder);
                    }
                }
            }
        }
        Ok(Self { hidden, kept })
    }
}

/// The SHA-256 of a file's content, or else of the link's text.
fn hash(path: &Path) -> std::io::Result<Sha256> {
    if path.is_file() {
        return files::hashes::of(path);
    }
    Ok(digest::sha256_bytes(fs::read_link(path).unwrap_or_default().as_os_str().as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_way_to_a_deep_artifact_is_shown_and_that_needs_little_stack() {
        let folder = tempfile::tempdir().expect("a folder");
        let base = folder.path().to_owned();
        let artifact = base.join("d/".repeat(400)).join("model");
        let hidden = BTreeSet::from([base.join("d/d/other"), base.join("unused")]);
        for folder in [&artifact, &base.join("d/d/other/inner"), &base.join("unused/inner")] {
            fs::create_dir_all(folder).expect("folders");
        }
        let decide = move || {
            let whole = &[artifact, base.join("unused/inner/absent")].into();
            let selection =
                Selection { whole, keep: &PathPatterns::default(), base: &base, never: None };
            let extra = [base.join("d"), base.join("unused")].into();
            Visibility::of(&mut Audit { extra, ..Audit::default() }, &selection)
        };
        let thread = std::thread::Builder::new().stack_size(128 << 10).spawn(decide);
        let visibility = thread.expect("a thread").join().expect("no panic").expect("an answer");
        assert_eq!(visibility.hidden, hidden);
    }
}
