//! `checkout.omit`: which of a commit's files the suite does not see, and a digest of the others.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::git::{EntryKind, Tree};
use common::pattern::{PathPatterns, wildcard};
use common::{Error, Result, Sha256, digest};
use files::path;

/// Besides its own files and Python's locks, sealrun reads these from the work tree to judge a run.
pub const READ_BY_SEALRUN: [&str; 10] = [
    ".gitignore",
    "pyproject.toml",
    "setup.cfg",
    "package*.json",
    "npm-shrinkwrap.json",
    "requirements*",
    "constraints*",
    "*.dvc",
    "dvc.*",
    ".dvcignore",
];

/// The other files that sealrun finds by their names. A commit that only adds one has other rules.
const FOUND_BY_NAME: [&str; 8] = [
    model::config::FILE_NAME,
    "golden",
    ".gitattributes",
    ".gitmodules",
    "*.lock",
    "pylock*.toml",
    "params.yaml",
    "setup.py",
];

/// A change to these rules changes the digests, so evidence from before it no longer carries over.
pub fn is_never_omitted(file: &Path) -> bool {
    let name = path::name(file);
    READ_BY_SEALRUN.iter().chain(&FOUND_BY_NAME).any(|pattern| wildcard(pattern, name))
        || path::parent(file).ends_with("golden") && name.ends_with(".json")
}

/// Every path here starts at the checkout's root.
pub struct Omission {
    /// None where the key is not set.
    patterns: Option<PathPatterns>,
    project: PathBuf,
}

impl Omission {
    /// The `patterns` are read from the folder `project`.
    pub fn new(patterns: &[String], project: &Path) -> Result<Self> {
        let patterns = match patterns {
            [] => None,
            some => Some(PathPatterns::leading_upwards(some).map_err(Error::usage)?),
        };
        Ok(Self { patterns, project: project.to_owned() })
    }

    pub fn is_set(&self) -> bool {
        self.patterns.is_some()
    }

    /// Whether this entry of a commit is omitted. A submodule is one entry.
    pub fn covers(&self, file: &Path) -> bool {
        self.patterns.as_ref().is_some_and(|patterns| patterns.covers(&self.project, file))
            && !is_never_omitted(file)
    }

    /// A digest of the name, kind and content of each entry that is left. None where the key is not set.
    pub fn digest(&self, tree: &Tree) -> Option<Sha256> {
        if !self.is_set() {
            return None;
        }
        let mut listing = b"sealrun tree, format 1\0".to_vec();
        for (name, entry) in tree.0.iter().filter(|(name, _)| !self.covers(name)) {
            let mode = match entry.kind {
                EntryKind::File { executable: false } => "100644",
                EntryKind::File { executable: true } => "100755",
                EntryKind::Symlink => "120000",
                EntryKind::Submodule => "160000",
            };
            listing.extend(format!("{mode} {}\t", entry.id).as_bytes());
            listing.extend(name.as_os_str().as_encoded_bytes());
            listing.push(0);
        }
        Some(digest::sha256_bytes(&listing))
    }

    /// What to hide, so that no trace of the omitted files is left. A folder goes with its last file,
    /// unless it is on the way to one of the `shown` paths, which the commit lacks.
    pub fn hidden<'a>(
        &self,
        tree: &'a Tree,
        shown: impl IntoIterator<Item = &'a Path>,
    ) -> BTreeSet<&'a Path> {
        let (omitted, left): (Vec<_>, Vec<_>) = tree.names().partition(|name| self.covers(name));
        let mut needed = HashSet::from([Path::new("")]);
        for file in left.into_iter().chain(shown) {
            for part in file.ancestors() {
                if !needed.insert(part) {
                    break;
                }
            }
        }
        let topmost = |file: &'a Path| {
            let above = file.ancestors().skip(1).take_while(|folder| !needed.contains(folder));
            above.last().unwrap_or(file)
        };
        omitted.into_iter().map(topmost).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::TreeEntry;

    /// Each word is `NAME`, or `NAME=CONTENT`. The content `x` also makes it executable.
    fn tree(words: &str) -> Tree {
        let entry = |word: &str| {
            let (name, id) = word.split_once('=').unwrap_or((word, ""));
            let kind = EntryKind::File { executable: id == "x" };
            (name.into(), TreeEntry { kind, id: id.replace('x', "") })
        };
        Tree(words.split_whitespace().map(entry).collect())
    }

    fn omission(patterns: &str, project: &str) -> Omission {
        let patterns = Vec::from_iter(patterns.split(' ').map(String::from));
        Omission::new(&patterns, Path::new(project)).expect("valid patterns")
    }

    #[test]
    fn only_a_change_to_omitted_files_leaves_the_digest_alone() {
        for (patterns, project, before, after, is_same) in [
            ("docs *.md", "", "a docs/b c.md", "a docs/b=2 docs/new d/e.md", true),
            ("docs", "", "a", "a=2", false),
            ("docs", "", "a", "a=x", false),
            ("docs", "", "a", "b", false),
            ("*.md", "app", "app/a.md", "app/a.md=2", true),
            ("*.md", "app", "lib/a.md", "lib/a.md=2", false),
            ("../lib", "app", "lib/a.md", "lib/a.md=2", true),
            ("*", "", "sealrun.toml", "sealrun.toml=2", false),
            ("*", "", "a", "a uv.lock", false),
            ("*", "", "a", "a golden/model.json", false),
            ("*", "", "a", "a data.dvc", false),
            ("*", "", "a", "a web/package-lock.json", false),
            ("*", "", "a", "a other/model.json", true),
        ] {
            let omission = omission(patterns, project);
            let [old, new] = [before, after].map(|words| omission.digest(&tree(words)));
            assert_eq!(old == new, is_same, "{patterns}: {before} -> {after}");
        }
    }

    #[test]
    fn a_folder_is_hidden_with_its_last_file_unless_something_else_in_it_is_shown() {
        let tree = tree("a.md a/b/c.md d/e.md d/f g/h/i.md g/j.md");
        let hidden = omission("*.md", "").hidden(&tree, [Path::new("g/model")]);
        let expected = ["a.md", "a", "d/e.md", "g/h", "g/j.md"];
        assert_eq!(hidden, expected.map(Path::new).into());
    }
}
