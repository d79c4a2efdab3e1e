//! What another machine needs of a run's artifacts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Artifacts;
use super::tracked::Tracked;
use common::Result;
use golden::{Entry, Version};
use model::policy::Policy;

#[derive(Default)]
pub struct ArtifactsToSend {
    /// The other machine's store supplies these, by their names.
    pub versions: Vec<(String, Version)>,
    /// These go into its work tree: DVC's data, and the artifacts that the suite is to see otherwise than
    /// their manifests have them. Each has the real path of its content.
    pub files: BTreeMap<PathBuf, PathBuf>,
}

impl Artifacts {
    /// Saves what the store lacks, as a run here would.
    pub fn to_send(&self, policy: Policy) -> Result<ArtifactsToSend> {
        let mut found = ArtifactsToSend::default();
        for Tracked { artifact, condition, wanted, matches_dvc, .. } in &self.all {
            let (name, entries) = (&artifact.name, &artifact.manifest.entries);
            if matches_dvc.is_none() && (condition.differences.is_empty() || !wanted.is_empty()) {
                artifact.secure(condition, &self.store)?;
                if self.store.lacks(entries).is_empty()
                    && let Some(version) = self.store.version(name, &entries.digest())?
                {
                    found.versions.push((name.clone(), version.for_sending()));
                    let has_mutable_changes =
                        wanted.is_empty() && condition.scan.listing != *entries;
                    if !(has_mutable_changes && policy.shows_ignored_files) {
                        continue;
                    }
                }
            }
            for (entry, (real, _)) in &condition.scan.sources {
                let listing = &condition.scan.listing;
                let is_parent =
                    listing.0.get(entry) == Some(&Entry::Folder) && listing.has_children(entry);
                if !is_parent && !artifact.is_tracked_by_git(entry) {
                    found.files.insert(artifact.place(entry), real.clone());
                }
            }
        }
        Ok(found)
    }
}
