//! Compares the work tree with the commit, works out what to hide, and watches for later edits.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::preflight::artifacts::Artifacts;
use crate::preflight::suite::Suite;
use crate::request::Invocation;
use checkout::{Audit, Committed, Selection, Thoroughness, Visibility, Watch, questions};
use common::pattern::PathPatterns;
use common::{Error, Result, parallel};
use files::disk::FileSystem;
use files::path;
use model::facts::{CheckoutChanges, Git, Preflight, Unknown};
use model::policy::Policy;
use project::{Context, TOOLS};
use tools::commit::Commit;

#[derive(Default)]
pub struct WorkTree {
    /// The ignored files that the suite does not see.
    pub hidden: BTreeSet<PathBuf>,
    pub committed: Committed,
    /// The committed pointers that stand in place of their content.
    pub pointers: BTreeSet<PathBuf>,
    /// The patterns of `checkout.keep`, and the ignored files that they show.
    pub keep: PathPatterns,
    pub kept: BTreeSet<PathBuf>,
    /// The folders of installed dependencies that are shown though they are ignored.
    pub dependencies: BTreeSet<PathBuf>,
    pub watch: Watch,
    pub commit: Option<String>,
}

pub fn audit(context: &Context, policy: Policy) -> (Git, Option<Audit>) {
    let thoroughness = if policy.refuses_uncommitted_changes {
        Thoroughness::Content
    } else {
        Thoroughness::TrustIndex
    };
    match context.checkout.repository.as_ref().map(|repository| Audit::of(repository, thoroughness))
    {
        None => (Git::NoRepository, None),
        Some(Err(error)) => (Git::Unknown(error.into()), None),
        Some(Ok(audit)) => {
            let (edited, untracked) = (audit.edited.len(), audit.untracked.len());
            tracing::debug!(commit = ?audit.commit, edited, untracked, "audited the work tree");
            (Git::Audited, Some(audit))
        }
    }
}

impl WorkTree {
    /// Also tells `suite` of the environments that lie in the checkout.
    pub fn gather(
        invocation: &Invocation,
        mut audit: Audit,
        artifacts: &Artifacts,
        suite: &mut Suite,
        facts: &mut Preflight,
    ) -> Result<Self> {
        let Invocation { context, policy, .. } = invocation;
        if let Some(out) = &invocation.out {
            audit.exempt(&out.path);
        }
        let golden = artifacts.places_in(invocation.root());
        audit.untracked.retain(|file| !file.ancestors().any(|part| golden.contains(part)));
        let is_committed = |file: &Path| audit.committed.contains(file);
        let locks = suite.installations.read_locks(
            &invocation.project_view(&suite.shared),
            &is_committed,
            facts,
        );
        // These decide what is tested, so an ignore rule does not excuse them from being committed.
        let rules = context.config.iter().chain(&invocation.tests_file);
        let rules = rules.chain(artifacts.manifests()).chain(&locks);
        let rules = rules.flat_map(|file| [file.clone(), path::resolve(file).real]);
        let uncommitted: Vec<_> = rules.filter(|file| !audit.committed.contains(file)).collect();
        audit.untracked.extend(uncommitted);

        let links = if policy.refuses_uncommitted_changes {
            audit.check_links_into(&context.checkout.git_folders())?
        } else {
            Vec::new()
        };

        let extra = audit.extra.iter().filter(|extra| !golden.contains(*extra));
        for environment in extra.flat_map(|extra| TOOLS.language.environments_in(extra)) {
            suite.add_environment(invocation, &environment);
            if facts.untracked_environment.is_none() && audit.has_untracked_in(&environment) {
                facts.untracked_environment = Some(context.name(&environment));
            }
        }
        if policy.refuses_uncommitted_changes {
            for folder in context.names(&audit.absent_submodules) {
                facts.notices.push(format!("the submodule {folder} is not checked out"));
            }
        }
        facts.commit.clone_from(&audit.commit);
        facts.checkout.edited = context.names(&audit.edited);
        facts.checkout.untracked = context.names(&audit.untracked);

        let mut tree = Self::default();
        if !policy.shows_ignored_files {
            tree.keep = PathPatterns::new(&invocation.settings.keep).map_err(Error::usage)?;
            tree.dependencies = dependencies(&audit, suite, invocation.root());
            let (visibility, links) =
                tree.visibility(invocation, &mut audit, golden, links, suite)?;
            facts.unverified_links = context.names(&links);
            for (file, sha256) in visibility.kept {
                facts.checkout.kept.insert(context.name(&file), sha256);
                tree.kept.insert(file);
            }
            tree.hidden = visibility.hidden;
        }
        let undeclared = artifacts.undeclared(*policy).into_iter();
        tree.hidden.extend(undeclared.filter(|path| !audit.committed.contains(path)));
        facts.checkout.hidden = context.names(&tree.hidden);
        let Audit { committed, pointers, watch, commit, .. } = audit;
        Ok(Self { committed, pointers, watch, commit, ..tree })
    }

    /// Sorts the ignored files into those that are hidden and those that are kept. The folders in
    /// `whole` are shown with all that is in them. Also returns the `links` that are not kept.
    fn visibility(
        &self,
        invocation: &Invocation,
        audit: &mut Audit,
        mut whole: BTreeSet<PathBuf>,
        links: Vec<PathBuf>,
        suite: &Suite,
    ) -> Result<(Visibility, Vec<PathBuf>)> {
        whole.extend(self.dependencies.iter().cloned());
        if !invocation.policy.refuses_uncommitted_changes {
            whole.extend(audit.untracked.iter().cloned());
        }
        let selection = Selection {
            whole: &whole,
            keep: &self.keep,
            base: &invocation.context.project,
            never: invocation.out.as_ref().map(|out| out.path.as_path()),
        };
        let mut visibility = Visibility::of(audit, &selection)?;
        let links = visibility.keep_links(links, &selection)?;
        visibility.hidden.extend(
            self.dependencies.iter().flat_map(|folder| TOOLS.language.loose_modules(folder)),
        );
        for site in suite.installations.package_folders() {
            // One that cannot be listed has nothing that the suite could import.
            let _ = audit.watch.folder(site);
        }
        Ok((visibility, links))
    }

    pub fn require_visible_cwd(&self, Invocation { cwd, context, .. }: &Invocation) -> Result<()> {
        if !cwd.ancestors().any(|folder| self.hidden.contains(folder)) {
            return Ok(());
        }
        let folder = context.name(cwd);
        let message =
            format!("the current folder {folder} is not in the commit, so `verify` hides it");
        Err(Error::usage(message).cure("run it from a committed folder"))
    }

    /// How the checkout has changed since the audit.
    pub fn changes(&self, Invocation { context, policy, .. }: &Invocation) -> CheckoutChanges {
        let is_of_an_editor = |name: &str| {
            name.starts_with('.') && [".swp", ".swo", ".swx", ".swpx"].iter().any(|end| name.ends_with(end))
                || name.starts_with(".#")
                || name.ends_with('~')
 // Vim tries whether it may write in a folder with a file of this name.
 || name == "4913"
        };
        let is_harmless = |path: &Path| {
            TOOLS.is_named_cache(path)
                || is_of_an_editor(path::name(path))
                || evidence::holds_evidence(path)
        };
        let head = || context.checkout.repository.as_ref().map_or(Ok(None), |git| git.head());
        let (mut head, mut changed) = parallel::both(head, || self.watch.changed(is_harmless));
        // On tmpfs, an edit through a mapping leaves a file's times alone, so the files are read
        // again.
        let is_in_memory = FileSystem::at(&context.checkout.root) == FileSystem::Memory;
        if let Some(repository) = &context.checkout.repository
            && is_in_memory
            && policy.refuses_uncommitted_changes
        {
            match Audit::of(repository, Thoroughness::Content) {
                Ok(audit) => changed.extend(audit.edited),
                Err(error) => head = Err(error),
            }
        }
        let has_head_moved = head.map(|head| head != self.commit).map_err(|error| {
            Unknown::because(format!("cannot tell whether HEAD moved during the run: {error}"))
        });
        CheckoutChanges { paths: context.names(&changed), has_head_moved }
    }
}

/// The installed dependencies in the checkout, which `verify` shows though they are ignored.
pub fn dependencies(audit: &Audit, suite: &Suite, root: &Path) -> BTreeSet<PathBuf> {
    let mut found: BTreeSet<_> =
        audit.extra.iter().filter(|extra| TOOLS.holds_dependencies(extra)).cloned().collect();
    // These include environments deep in an ignored folder, such as `.pixi` or `.direnv`.
    for prefix in
        suite.installations.environments().into_iter().filter(|prefix| prefix.starts_with(root))
    {
        if prefix == root {
            found.extend(["pyvenv.cfg", "bin", "lib", "lib64"].map(|part| root.join(part)));
        } else {
            found.insert(prefix.to_owned());
        }
    }
    found
}

impl Commit for WorkTree {
    fn has(&self, file: &Path) -> bool {
        self.committed.contains(file)
    }

    fn files(&self, is_wanted: &dyn Fn(&Path) -> bool) -> Vec<PathBuf> {
        self.committed.named(is_wanted).collect()
    }

    fn once_had(&self, file: &Path) -> Result<bool> {
        questions::was_removed(file)
    }
}
