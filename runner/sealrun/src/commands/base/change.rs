//! The files in which a change differs from its base, sorted into tests and code.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use checkout::{EntryKind, Omission, Repository, Tree, Variant};
use common::pattern::PathPatterns;
use common::{Error, Kind, Result, digest};
use files::path;
use model::ties::TreeId;
use project::{Context, TOOLS};
use tools::runners::comparing::{ChangedTestFiles, EditedText};

use crate::commands::prove::sources;

pub struct ChangedFiles {
    pub repository: Repository,
    /// The commit that was named.
    pub target: String,
    /// The merge base.
    pub commit: String,
    pub tree: TreeId,
    before: Tree,
    now: Tree,
    /// Every file that differs from the base, from the checkout's root. Files of rules and omitted
    /// files are left out.
    pub changed: BTreeSet<PathBuf>,
    /// Those of them that are tests.
    pub tests: BTreeSet<PathBuf>,
    /// The files that hold a runner's settings among others, with the base's settings put back.
    pub settings: BTreeMap<PathBuf, String>,
}

#[derive(Clone, Copy)]
pub enum Side {
    Base,
    Change,
}

impl ChangedFiles {
    /// `rules` are the files that hold the profile's rules.
    pub fn new(
        context: &Context,
        revision: &str,
        rules: &BTreeSet<PathBuf>,
        omission: &Omission,
    ) -> Result<Self> {
        let root = &context.checkout.root;
        let repository = Repository::at(root);
        let commit = repository.merge_base(revision)?;
        let target = repository.commit(revision)?.unwrap_or_else(|| revision.to_owned());
        let (before, now) = (repository.tree(&commit)?, repository.tree("HEAD")?);
        let mut changed = before.differences(&now);
        changed.retain(|name| !rules.contains(&root.join(name)) && !omission.covers(name));
        let tree = TreeId {
            whole: repository.tree_id(&commit)?,
            without_omitted: omission.digest(&before),
        };

        // In a monorepo, the settings in the folders above a project are its own too.
        let is_in_project = |name: &&PathBuf| {
            let file = root.join(name);
            file.starts_with(&context.project) || context.project.starts_with(path::parent(&file))
        };
        let patterns = PathPatterns::new(&TOOLS.test_files()).map_err(Error::usage)?;
        let (tests, others): (BTreeSet<_>, BTreeSet<_>) =
            changed.iter().filter(is_in_project).cloned().partition(|name| patterns.matches(name));
        let mut settings = BTreeMap::new();
        for name in others.into_iter().filter(|name| holds_settings(name)) {
            let text = |commit| {
                let content = repository.file_at(commit, &name)?.unwrap_or_default();
                Result::Ok(String::from_utf8_lossy(&content).into_owned())
            };
            let earlier = TOOLS.with_earlier_settings(&name, &text("HEAD")?, &text(&commit)?);
            settings.extend(earlier.map(|text| (name.clone(), text)));
        }
        Ok(Self { repository, target, commit, tree, before, now, changed, tests, settings })
    }

    pub fn touches_tests(&self) -> bool {
        !self.tests.is_empty() || !self.settings.is_empty()
    }

    pub fn touches_code(&self) -> bool {
        self.changed.iter().any(|name| !self.tests.contains(name))
    }

    /// A digest of the content that these files have now.
    pub fn digest_of<'a>(&self, names: impl IntoIterator<Item = &'a PathBuf>) -> String {
        digest_in(&self.now, names.into_iter().map(PathBuf::as_path))
    }

    /// A digest of every file of both commits.
    pub fn digest_of_all(&self) -> String {
        digest_in(&self.before, self.before.names()) + &digest_in(&self.now, self.now.names())
    }

    /// Those of `names` that a runner can read as source.
    fn modules<'a>(&self, names: impl IntoIterator<Item = &'a PathBuf>) -> BTreeSet<&'a Path> {
        let patterns = sources::mutable_patterns();
        let is_plain = |tree: &Tree, name| {
            tree.get(name).is_none_or(|entry| matches!(entry.kind, EntryKind::File { .. }))
        };
        let names = names.into_iter().map(PathBuf::as_path).filter(|name| patterns.matches(name));
        names.filter(|name| is_plain(&self.before, name) && is_plain(&self.now, name)).collect()
    }

    fn texts<'a>(
        &self,
        side: Side,
        names: &BTreeSet<&'a Path>,
    ) -> Result<BTreeMap<&'a Path, String>> {
        let (commit, tree) = match side {
            Side::Base => (self.commit.as_str(), &self.before),
            Side::Change => ("HEAD", &self.now),
        };
        let contents = self.repository.contents(commit, tree, names.iter().copied())?;
        let text =
            |content: &[u8]| common::text::without_bom(&String::from_utf8_lossy(content)).into();
        Ok(contents.into_iter().map(|(name, content)| (name, text(&content))).collect())
    }

    /// What the runner must know in order to outline the tests of this `side`.
    pub fn test_files(&self, side: Side) -> Result<ChangedTestFiles> {
        let modules = self.modules(&self.tests);
        let mut files = ChangedTestFiles::default();
        let tree = if matches!(side, Side::Base) { &self.before } else { &self.now };
        for name in self.tests.iter().map(PathBuf::as_path) {
            if !modules.contains(name) && self.before.get(name).is_some() {
                files.data.insert(path::text(name), digest_in(tree, [name]));
            }
        }
        if matches!(side, Side::Change) {
            let mut earlier = self.texts(Side::Base, &modules)?;
            files.modules = modules.iter().map(|it| (path::text(it), earlier.remove(it))).collect();
        }
        Ok(files)
    }

    /// `modules_only_gain` is what the runner says of the changed modules, if it can read them.
    pub fn only_adds_tests(&self, modules_only_gain: Option<bool>) -> bool {
        let modules = self.modules(&self.tests);
        let is_harmless = |name: &PathBuf| {
            if modules.contains(name.as_path()) {
                return modules_only_gain == Some(true);
            }
            self.before.get(name).is_none() && !holds_settings(name)
        };
        self.settings.is_empty() && self.tests.iter().all(is_harmless)
    }

    /// The base's modules of tests that have changed, or else all such modules of the code. One that is gone
    /// is paired with the new module that has most of its lines.
    pub fn edited_modules(&self, of_tests: bool) -> Result<Vec<(PathBuf, EditedText)>> {
        let names = self.changed.iter().filter(|name| self.tests.contains(*name) == of_tests);
        let modules = self.modules(names);
        let (before, now) =
            (self.texts(Side::Base, &modules)?, self.texts(Side::Change, &modules)?);
        let mut new_lines: BTreeMap<&str, &Path> = BTreeMap::new();
        for (name, text) in now.iter().filter(|(name, _)| !before.contains_key(*name)) {
            new_lines.extend(text.lines().map(|line| (line, *name)));
        }
        let moved = |text: &str| {
            let mut shared: BTreeMap<&Path, usize> = BTreeMap::new();
            for line in text.lines() {
                if let Some(name) = new_lines.get(line) {
                    *shared.entry(name).or_default() += line.trim().len();
                }
            }
            now.get(shared.into_iter().max_by_key(|(_, size)| *size)?.0)
        };
        let edited = |(name, text): (&&Path, &String)| {
            let now = now.get(name).or_else(|| moved(text)).cloned().unwrap_or_default();
            (name.to_path_buf(), EditedText { before: text.clone(), now })
        };
        let mut all = Vec::from_iter(before.iter().map(edited));
        for (name, now) in now.iter().filter(|(name, _)| !of_tests && !before.contains_key(*name)) {
            all.push((name.to_path_buf(), EditedText { before: String::new(), now: now.clone() }));
        }
        Ok(all)
    }

    /// Puts `files` back as the base has them, in the new `folder`.
    pub fn as_at_base(&self, files: BTreeSet<PathBuf>, folder: &Path) -> Result<Variant> {
        Variant::of_files(&self.repository, &self.commit, files, folder).map_err(|error| {
            if error.kind != Kind::Usage {
                return error;
            }
            Error::refused(format!("cannot run the tests of the base: {error}"))
                .cure("fetch the base's files, as with `git lfs fetch`")
        })
    }
}

fn holds_settings(name: &Path) -> bool {
    TOOLS.runner_names(|names| names.inherited_files).contains(&path::name(name))
}

fn digest_in<'a>(tree: &Tree, names: impl IntoIterator<Item = &'a Path>) -> String {
    let lines: String =
        names.into_iter().map(|it| format!("{it:?} {:?}\n", tree.get(it))).collect();
    digest::sha256_bytes(lines.as_bytes()).to_string()
}
