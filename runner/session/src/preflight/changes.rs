//! Tells how the checkout changed during a run, and keeps new ignored files from mattering.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::work_tree::WorkTree;
use crate::request::Invocation;
use checkout::{Audit, Screen, Screened, Thoroughness, questions};
use common::parallel;
use common::pattern::wildcard;
use files::disk::FileSystem;
use files::path;
use model::facts::{CheckoutChanges, Unknown};
use project::TOOLS;

/// Each folder that is screened must be made and removed in every run.
const MOST_SCREENED: usize = 200;

fn is_of_an_editor(name: &str) -> bool {
    let is_swap_file = name.starts_with('.')
        && [".swp", ".swo", ".swx", ".swpx"].iter().any(|end| name.ends_with(end));
    // Vim tries whether it may write in a folder with a file called 4913.
    is_swap_file || name.starts_with(".#") || name.ends_with('~') || name == "4913"
}

fn has_harmless_name(file: &Path) -> bool {
    TOOLS.is_named_cache(file) || is_of_an_editor(path::name(file))
}

/// A runner finds its settings and modules by listing a folder, which leaves no trace.
fn is_for_a_runner(file: &Path) -> bool {
    let settings = TOOLS.runner_names(|names| names.inherited_files);
    let code = TOOLS.runner_names(|names| names.mutable_files);
    let matches = |patterns: &[&str]| patterns.iter().any(|it| wildcard(it, path::name(file)));
    matches(&settings) || matches(&code)
}

impl WorkTree {
    /// From now on, hides the files that appear beside the commit's, though not those in the `golden`
    /// places. Where that cannot be done, such a file counts as a change.
    pub fn start_screen(&mut self, invocation: &Invocation, golden: &BTreeSet<PathBuf>) {
        let root = invocation.root();
        let mut listings = Vec::from_iter(self.watch.listings());
        listings.retain(|listing| {
            let is_shown_whole = |it: &Path| golden.contains(it) || self.dependencies.contains(it);
            listing.folder.starts_with(root) && !listing.folder.ancestors().any(is_shown_whole)
        });
        // Ignored files mostly appear near the top, or where there are some already.
        let hidden = self.hidden.iter().filter(|file| !has_harmless_name(file));
        let in_use = BTreeSet::from_iter(hidden.map(|file| path::parent(file)).chain([root]));
        listings.sort_by_cached_key(|it| (!in_use.contains(&*it.folder), it.folder.iter().count()));
        listings.truncate(MOST_SCREENED);
        let tree = invocation.folder.scratch().join("screen");
        let started = Screen::start(root, &listings, tree, has_harmless_name);
        self.screen = started.inspect_err(|error| tracing::debug!(%error, "no screen")).ok();
    }

    /// Keep the result for as long as anything runs in the sandbox whose root is at `sandbox`.
    pub fn screen_from(&self, sandbox: PathBuf) -> Option<Screened<'_>> {
        Some(self.screen.as_ref()?.enter(sandbox))
    }

    /// How the checkout has changed since the audit.
    pub fn changes(&self, invocation: &Invocation) -> CheckoutChanges {
        let Invocation { context, policy, .. } = invocation;
        let is_harmless = |path: &Path| has_harmless_name(path) || evidence::holds_evidence(path);
        let head = || context.checkout.repository.as_ref().map_or(Ok(None), |git| git.head());
        let (mut head, mut changed) = parallel::both(head, || self.watch.changed(is_harmless));
        if let Some(screen) = &self.screen
            && !changed.is_empty()
        {
            let (mut unseen, seen) = screen.unseen_and_seen();
            // If the watch lost events, these may have come and gone behind a file that is excused.
            let out = invocation.out.as_ref().map(|out| &out.path);
            let new = unseen.iter().chain(&seen).filter(|it| !is_harmless(it) && Some(*it) != out);
            changed.extend(new.cloned());
            unseen.retain(|it| !is_for_a_runner(it) && !self.keep.covers(&context.project, it));
            // If git fails, no file is known to be ignored.
            changed = &changed - &questions::ignored_among(&unseen).unwrap_or_default();
        }
        // On tmpfs, an edit through a mapping leaves a file's times alone, so the files are read
        // again.
        let is_in_memory = FileSystem::at(&context.checkout.root) == FileSystem::Memory;
        if let Some(repository) = &context.checkout.repository
            && is_in_memory
            && policy.refuses_uncommitted_changes
        {
            match Audit::of(repository, Thoroughness::Content) {
                Ok(audit) => changed
                    .extend(audit.edited.into_iter().filter(|it| !self.filtered.contains(it))),
                Err(error) => head = Err(error),
            }
        }
        let has_head_moved = head.map(|head| head != self.commit).map_err(|error| {
            Unknown::because(format!("cannot tell whether HEAD moved during the run: {error}"))
        });
        CheckoutChanges { paths: context.names(&changed), has_head_moved }
    }
}
