//! One artifact at the start of a run: what the work tree has, and what the store must add.

use std::collections::BTreeSet;

use crate::checkout::Audit;
use crate::golden::{Artifact, Condition, HOW_TO_GET, KnownEntries, Scan, Store};
use crate::model::Code;
use crate::record::Problem;
use crate::session::Job;
use crate::util::error::Result;
use crate::util::text::{count, shell_word};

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
    pub fn new(job: &Job, artifact: Artifact, audit: Option<&Audit>) -> Result<Self> {
        let condition = artifact.condition()?;
        let (found, entries) = (&condition.scan, &artifact.manifest.entries.0);
        let is_absent = is_absent(&artifact, &condition, audit);
        let resets_mutable = job.is_verify() && condition.differences.is_empty();
        let is_wanted = |name: &&String| match found.listing.0.get(*name) {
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

    pub fn mismatch(&self, job: &Job, store: &Store) -> Option<Problem> {
        let Self { artifact, condition, .. } = self;
        if condition.differences.is_empty() && self.wanted.is_empty() {
            return None;
        }
        let (name, place) = (&artifact.name, job.context.name(&artifact.location));
        let lacking = store.lacks(&artifact.manifest.entries);
        let add =
            format!("`sealrun golden add {}`", shell_word(&job.context.as_typed_from_here(&place)));
        let mut names: Vec<_> = condition.differences.iter().map(|it| it.name.as_str()).collect();
        let (message, cure) = if self.is_absent || names.is_empty() {
            names = lacking.into_iter().filter(|name| self.wanted.contains(*name)).collect();
            names.first()?;
            if self.is_absent {
                (
                    format!("the golden artifact `{name}` is neither at {place} nor in the store"),
                    HOW_TO_GET.to_owned(),
                )
            } else {
                let message = format!(
                    "the store lacks {} of `{name}` as the manifest has it",
                    count(names.len(), "mutable file")
                );
                (message, format!("{add} accepts what is there now; or {HOW_TO_GET}"))
            }
        } else {
            let restore = format!(
                "`sealrun golden restore {}` brings the saved version back",
                shell_word(name)
            );
            let back = if lacking.is_empty() {
                restore
            } else {
                format!("for the manifest's version, {HOW_TO_GET}")
            };
            let message = format!(
                "the golden artifact `{name}` differs from its manifest in {}",
                count(names.len(), "file")
            );
            (message, format!("{add} accepts this version; {back}"))
        };
        let places: Vec<_> = names.iter().map(|name| artifact.place(name)).collect();
        Some(Problem::new(Code::GoldenMismatch, message).paths(job.names(&places)).cure(cure))
    }
}
