//! Compares the work tree with the commit, works out what to hide, and watches for later edits.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::preflight::artifacts::Artifacts;
use crate::preflight::omitted::OmittedFiles;
use crate::preflight::suite::Suite;
use crate::request::Invocation;
use checkout::{
    Audit, Committed, Filtered, READ_BY_SEALRUN, Screen, Selection, Thoroughness, Visibility,
    Watch, questions,
};
use common::pattern::{PathPatterns, wildcard};
use common::{Error, Result, count};
use files::path;
use model::facts::{Git, Preflight};
use model::policy::Policy;
use project::{Context, TOOLS};
use tools::commit::Commit;

#[derive(Default)]
pub struct WorkTree {
    /// The ignored files that the suite does not see.
    pub hidden: BTreeSet<PathBuf>,
    pub committed: Committed,
    pub omitted: OmittedFiles,
    /// The committed pointers that stand in place of their content.
    pub pointers: BTreeSet<PathBuf>,
    /// The patterns of `checkout.keep`, and the ignored files that they show.
    pub keep: PathPatterns,
    pub kept: BTreeSet<PathBuf>,
    /// The folders of installed dependencies that are shown though they are ignored.
    pub dependencies: BTreeSet<PathBuf>,
    /// The files that differ from the commit only by what a clean filter takes out.
    pub filtered: Filtered,
    /// It mirrors the host's root, and has the commit's bytes of those.
    pub filtered_tree: Option<PathBuf>,
    pub watch: Watch,
    pub screen: Option<Screen>,
    pub commit: Option<String>,
}

pub fn audit(context: &Context, policy: Policy) -> (Git, Option<Audit>) {
    let thoroughness = if policy.refuses_uncommitted_changes {
        Thoroughness::ContentAndFilters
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
        // A file of variables may itself be DVC's data, which its hash holds to the commit.
        let is_golden = |file: &Path| file.ancestors().any(|part| golden.contains(part));
        let rules = rules.chain(artifacts.dvc_pipeline_files().filter(|file| !is_golden(file)));
        let rules = rules.flat_map(|file| [file.clone(), path::resolve(file).real]);
        let rules = BTreeSet::from_iter(rules);
        audit.untracked.extend(rules.iter().filter(|it| !audit.committed.contains(it)).cloned());
        // Giving the suite the commit's bytes would not keep an edit to one of these from counting.
        let is_read = |file: &&PathBuf| {
            rules.contains(*file)
                || READ_BY_SEALRUN.iter().any(|name| wildcard(name, path::name(file)))
                || is_golden(file)
        };
        audit.edited.extend(audit.filtered.paths().filter(is_read).cloned());
        if let Some(first) = audit.filtered.paths().next()
            && audit.edited.is_empty()
        {
            facts.notices.push(format!(
                "the suite gets the commit's bytes of {} that git cleans with a filter, such as {}",
                count(audit.filtered.paths().count(), "file"),
                context.name(first)
            ));
        }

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
            tree.keep =
                PathPatterns::leading_upwards(&invocation.settings.keep).map_err(Error::usage)?;
            tree.dependencies = dependencies(&audit, suite, invocation.root());
            let (visibility, links) =
                tree.visibility(invocation, &mut audit, golden.clone(), links, suite)?;
            facts.unverified_links = context.names(&links);
            for (file, sha256) in visibility.kept {
                facts.checkout.kept.insert(context.name(&file), sha256);
                tree.kept.insert(file);
            }
            tree.hidden = visibility.hidden;
        }
        let mut undeclared = artifacts.undeclared(*policy);
        if !policy.shows_ignored_files {
            undeclared.extend(artifacts.outside_dvcs_hashes(&mut audit));
        }
        tree.hidden.extend(undeclared.into_iter().filter(|path| !audit.committed.contains(path)));
        facts.checkout.hidden = context.names(&tree.hidden);

        let (root, omission) = (invocation.root(), context.omission(&invocation.settings.omit)?);
        let shown = audit.extra.difference(&tree.hidden).chain(&golden).chain([&invocation.cwd]);
        tree.omitted = OmittedFiles::find(&omission, root, &audit, shown);
        let image = invocation.settings.image.iter().map(|name| context.project.join(name));
        // A file that is never omitted may be a link to one that is.
        let linked = audit.committed.links().filter(|link| checkout::is_never_omitted(link));
        tree.omitted.require_none_of(rules.into_iter().chain(image).chain(linked), invocation)?;
        facts.tree = audit.tree_id(root, &omission);
        let Audit { committed, pointers, filtered, watch, commit, .. } = audit;
        Ok(Self { committed, pointers, filtered, watch, commit, ..tree })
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

    /// Writes the commit's bytes of the filtered files into a tree for the sandboxes.
    pub fn lay_out_filtered(&mut self, invocation: &Invocation) -> Result<()> {
        if self.filtered.paths().next().is_some() {
            let top = invocation.folder.scratch().join("filtered");
            self.filtered.lay_out(&top)?;
            self.filtered_tree = Some(top);
        }
        Ok(())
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

    fn place_of(&self, file: &Path) -> PathBuf {
        if self.omitted.covers(file) {
            self.omitted.compared.get_or_init(|| file.to_owned());
        }
        match &self.filtered_tree {
            Some(top) if self.filtered.contains(file) => path::under(top, file),
            _ => file.to_owned(),
        }
    }

    fn once_had(&self, file: &Path) -> Result<bool> {
        questions::was_removed(file)
    }
}
