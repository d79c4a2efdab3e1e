//! Decides which files a build depends on: those that it opened, mapped, replaced or deleted.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::products::Products;
use super::signature::{self, Signature};
use super::usage::Usage;
use super::view::SetupView;
use crate::preflight::Inputs;
use common::parallel;
use files::path;
use model::facts::Preflight;
use model::plan::Plan;
use project::TOOLS;

pub struct BuildInputs {
    pub paths: BTreeSet<PathBuf>,
    /// None if the build must not be kept, because a file changed while it ran or cannot be read.
    pub signatures: Option<Vec<(PathBuf, Signature)>>,
}

/// A build that has ended well.
pub struct FinishedBuild<'a> {
    pub inputs: &'a Inputs<'a>,
    pub plan: &'a Plan,
    pub view: &'a SetupView,
    pub usage: &'a Usage,
    pub products: &'a Products,
}

impl FinishedBuild<'_> {
    pub fn dependencies(&self, preflight: &Preflight) -> BuildInputs {
        let paths = self.paths();
        let listed = Vec::from_iter(&paths);
        let signed = parallel::map(&listed, 64, |file| match signature::of(self.inputs, file) {
            Ok((signature, changed)) if changed <= self.usage.begun => {
                Some(((*file).clone(), signature))
            }
            outcome => {
                tracing::debug!(?file, error = ?outcome.err(), "this file keeps the build from being kept");
                None
            }
        });
        let is_steady = self.has_work_tree_stayed(&paths, preflight);
        tracing::debug!(files = paths.len(), unseen = ?self.usage.unseen, is_steady, "found what the build used");
        let signatures = if is_steady { signed.into_iter().collect() } else { None };
        BuildInputs { paths, signatures }
    }

    fn paths(&self) -> BTreeSet<PathBuf> {
        let Self { products, usage: Usage { used, unseen, .. }, .. } = self;
        let Inputs { invocation, suite, artifacts, .. } = self.inputs;
        let root = invocation.root();
        let covered = products.replaced.iter().chain(&products.deleted);
        let covered = covered.filter(|file| !suite.is_in_tool_cache(file));
        let mut paths = BTreeSet::new();
        for file in used.iter().chain(covered) {
            // Python opens a module's bytecode, and looks only at the times of its source.
            let source = suite.installations.source_of(file).filter(|source| source.exists());
            let file = source.unwrap_or_else(|| file.clone());
            let is_supplied = || self.inputs.supplied_file(&file).is_some();
            // The others were made by the build itself.
            if self.plan.mounts.show(&file) && files::present(&file) || is_supplied() {
                paths.insert(file);
            }
        }
        // A build that made nothing may have found its products up to date by their times alone.
        let counts_all =
            unseen.contains(root) || !products.are_for_project || self.view.audit.is_none();
        // Following a link is not opening it.
        let sources = self.view.sources(root).into_iter();
        paths.extend(sources.filter(|file| counts_all || file.is_symlink()));
        paths.extend(unseen.iter().filter(|top| *top != root).cloned());
        if unseen.contains(root) {
            let extra = self.view.audit.iter().flat_map(|audit| &audit.extra);
            paths.extend(extra.filter(|extra| self.plan.mounts.show(extra)).cloned());
            paths.extend(suite.installations.package_folders().into_iter().map(PathBuf::from));
            paths.extend(artifacts.manifests().cloned());
        }
        // Listing a folder is not opening a file either: a new tag or a new model may count.
        let has_used =
            |paths: &BTreeSet<_>, top: &Path| path::at_or_below(paths, top).next().is_some();
        for git in invocation.context.checkout.git_folders().iter().map(|it| path::resolve(it).real)
        {
            if unseen.contains(root) || has_used(&paths, &git) {
                paths.extend(
                    ["HEAD", "packed-refs", "refs/heads", "refs/tags"].map(|it| git.join(it)),
                );
            }
        }
        if artifacts.locations().into_iter().any(|location| has_used(&paths, location)) {
            paths.extend(artifacts.manifests().cloned());
        }
        paths
    }

    /// Whether the build had the files that the key names, and no others even for a moment.
    fn has_work_tree_stayed(&self, paths: &BTreeSet<PathBuf>, preflight: &Preflight) -> bool {
        let Some(audit) = &self.view.audit else { return true };
        let context = &self.inputs.invocation.context;
        let changed =
            audit.watch.changed(|new| TOOLS.is_named_cache(new) || evidence::holds_evidence(new));
        let is_unused = |file: &PathBuf| file.is_file() && !paths.contains(file);
        let was_untracked: BTreeSet<_> = preflight.checkout.untracked.iter().collect();
        audit.commit == preflight.commit
            && context.names(&audit.edited) == preflight.checkout.edited
            && context.names(&audit.untracked).iter().all(|name| was_untracked.contains(name))
            && changed.iter().all(|file| audit.committed.contains(file) && is_unused(file))
    }
}
