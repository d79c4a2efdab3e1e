//! One artifact at the start of a run: what the work tree has, and what the store must add.

use std::collections::BTreeSet;

use crate::checkout::Audit;
use crate::golden::{Artifact, Condition, KnownEntries, Scan, Store};
use crate::model::facts::{GoldenMismatch, MismatchKind};
use crate::model::policy::Policy;
use crate::session::Context;
use crate::util::error::Result;

pub struct Tracked {
    pub artifact: Artifact,
    pub condition: Condition,
    /// The manifest's entries that the suite gets from the store.
    pub wanted: BTreeSet<String>,
    /// Whether that is the whole artifact.
    pub is_absent: bool,
    /// What the suite starts with.
    pub start: KnownEntries,
    /// At `guarded`, the work tree's artifact as it was saved before the run.
    pub original: Option<Scan>,
}

/// Whether the work tree has none of the artifact, as opposed to a damaged one.
pub fn is_absent(artifact: &Artifact, condition: &Condition, audit: Option<&Audit>) -> bool {
    let found = &condition.scan.listing;
    // A fresh clone has the folder if a file in it, such as `.gitkeep`, is committed.
    let is_committed =
        |name: &str| audit.is_some_and(|audit| audit.committed.contains(&artifact.place(name)));
    let only_committed =
        found.files().next().is_some() && found.files().all(|(name, ..)| is_committed(name));
    !condition.differences.is_empty() && (found.0.is_empty() || only_committed)
}

impl Tracked {
    pub fn new(mut artifact: Artifact, policy: Policy, audit: Option<&Audit>) -> Result<Self> {
        let location = artifact.location.clone();
        artifact.leave_to_git(audit.iter().flat_map(|audit| audit.committed.below(&location)));
        let condition = artifact.condition()?;
        let (found, entries) = (&condition.scan, &artifact.manifest.entries.0);
        let is_absent = is_absent(&artifact, &condition, audit);
        let resets_mutable = !policy.shows_ignored_files && condition.differences.is_empty();
        let is_wanted = |name: &&String| match found.listing.0.get(*name) {
            _ if artifact.is_gits(name) => false,
            None => is_absent || resets_mutable,
            other => resets_mutable && other != entries.get(*name),
        };
        let wanted = entries.keys().filter(is_wanted).cloned().collect();
        let start = found
            .listing
            .0
            .iter()
            .map(|(name, entry)| (name.clone(), (found.sources[name].1.clone(), entry.clone())))
            .collect();
        Ok(Self { artifact, condition, wanted, is_absent, start, original: None })
    }

    pub fn mismatch(&self, context: &Context, store: &Store) -> Option<GoldenMismatch> {
        let Self { artifact, condition, .. } = self;
        if condition.differences.is_empty() && self.wanted.is_empty() {
            return None;
        }
        let lacking = store.lacks(&artifact.manifest.entries);
        let (kind, names): (_, Vec<_>) = if self.is_absent || condition.differences.is_empty() {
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
        let path = context.name(&artifact.location);
        (!names.is_empty()).then(|| GoldenMismatch {
            name: artifact.name.clone(),
            typed_path: context.as_typed_from_here(&path),
            path,
            files: names.iter().map(|name| context.name(&artifact.place(name))).collect(),
            kind,
        })
    }
}
