//! One artifact at the start of a run: what the work tree has, and what the store must add.

use std::collections::BTreeSet;

use checkout::Audit;
use common::{Result, Sha256};
use golden::{Artifact, Condition, KnownEntries, Scan, Store};
use model::facts::{GoldenMismatch, MismatchKind};
use model::policy::Policy;
use project::Context;

pub struct Tracked {
    pub artifact: Artifact,
    pub condition: Condition,
    /// The manifest's entries that the suite gets from the store.
    pub wanted: BTreeSet<String>,
    /// Whether that is the whole artifact.
    pub is_absent: bool,
    /// The other saved version that the work tree holds, in place of which the suite gets the manifest's.
    pub instead_of: Option<Sha256>,
    /// For DVC's data, whether it has DVC's hash.
    pub matches_dvc: Option<bool>,
    /// What the suite starts with.
    pub start: KnownEntries,
    /// Where it cannot be hidden, the work tree's artifact as it was saved before the run.
    pub original: Option<Scan>,
}

/// Whether the work tree has none of the artifact, as opposed to a damaged one.
fn is_absent(artifact: &Artifact, condition: &Condition, audit: Option<&Audit>) -> bool {
    let found = &condition.scan.listing;
    // A fresh clone has the folder if a file in it, such as `.gitkeep`, is committed.
    let is_committed =
        |name: &str| audit.is_some_and(|audit| audit.committed.contains(&artifact.place(name)));
    let only_committed =
        found.files().next().is_some() && found.files().all(|(name, ..)| is_committed(name));
    !condition.differences.is_empty() && (found.0.is_empty() || only_committed)
}

impl Tracked {
    /// With `can_fetch`, what the store lacks can be had from a remote.
    pub fn new(
        mut artifact: Artifact,
        policy: Policy,
        audit: Option<&Audit>,
        store: &Store,
        can_fetch: bool,
    ) -> Result<Self> {
        let location = artifact.location.clone();
        artifact.leave_to_git(audit.iter().flat_map(|audit| audit.committed.below(&location)));
        let condition = artifact.condition()?;
        let (found, entries) = (&condition.scan, &artifact.manifest.entries.0);
        let is_absent = is_absent(&artifact, &condition, audit);
        let can_replace = !is_absent
            && !condition.differences.is_empty()
            && (can_fetch || store.lacks(&artifact.manifest.entries).is_empty());
        let instead_of =
            if can_replace { artifact.saved_version(&found.listing, store) } else { None };
        let resets =
            instead_of.is_some() || !policy.shows_ignored_files && condition.differences.is_empty();
        let is_wanted = |name: &&String| match found.listing.0.get(*name) {
            _ if artifact.is_tracked_by_git(name) => false,
            None => is_absent || resets,
            other => resets && other != entries.get(*name),
        };
        let wanted = entries.keys().filter(is_wanted).cloned().collect();
        let mut tracked =
            Self { wanted, is_absent, instead_of, ..Self::as_found(artifact, condition) };
        if tracked.instead_of.is_some() {
            let Self { artifact, start, .. } = &mut tracked;
            start.retain(|name, _| {
                artifact.is_tracked_by_git(name) || artifact.manifest.entries.0.contains_key(name)
            });
        }
        Ok(tracked)
    }

    pub fn as_found(artifact: Artifact, condition: Condition) -> Self {
        let Scan { listing, sources, .. } = &condition.scan;
        let mut start = KnownEntries::new();
        for (name, entry) in &listing.0 {
            start.insert(name.clone(), (sources[name].1.clone(), entry.clone()));
        }
        Self {
            artifact,
            condition,
            wanted: BTreeSet::new(),
            is_absent: false,
            instead_of: None,
            matches_dvc: None,
            start,
            original: None,
        }
    }

    pub fn mismatch_of(
        &self,
        context: &Context,
        kind: MismatchKind,
        files: Vec<String>,
    ) -> GoldenMismatch {
        let path = context.name(&self.artifact.location);
        let typed_path = context.as_typed(path.as_ref());
        GoldenMismatch { name: self.artifact.name.clone(), typed_path, path, files, kind }
    }

    pub fn mismatch(&self, context: &Context, store: &Store) -> Option<GoldenMismatch> {
        let Self { artifact, condition, .. } = self;
        let mismatch = |kind, files| self.mismatch_of(context, kind, files);
        if self.matches_dvc == Some(false) {
            let declared_in = context.name(&artifact.manifest_file);
            return Some(mismatch(
                MismatchKind::DiffersFromDvc { declared_in },
                vec![context.name(&artifact.location)],
            ));
        }
        if condition.differences.is_empty() && self.wanted.is_empty() {
            return None;
        }
        let lacking = store.lacks(&artifact.manifest.entries);
        let (kind, names): (_, Vec<_>) = if self.instead_of.is_some() && lacking.is_empty() {
            return None;
        } else if self.is_absent || condition.differences.is_empty() {
            let kind = if self.is_absent {
                MismatchKind::Nowhere
            } else {
                MismatchKind::MutableFilesNotStored
            };
            (kind, lacking.into_iter().filter(|name| self.wanted.contains(*name)).collect())
        } else {
            let names = condition.differences.iter().map(|difference| difference.name.as_str());
            (MismatchKind::Differs { is_stored: lacking.is_empty() }, names.collect())
        };
        if names.is_empty() {
            return None;
        }
        Some(mismatch(kind, names.iter().map(|name| context.name(&artifact.place(name))).collect()))
    }
}
