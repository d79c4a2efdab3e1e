//! What another machine needs of a run's artifacts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Artifacts;
use super::tracked::Tracked;
use common::Result;
use golden::{Entry, Version};

#[derive(Default)]
pub struct ArtifactsToSend {
    /// The other machine's store supplies these, by their names.
    pub versions: Vec<(String, Version)>,
    /// These go into its work tree: DVC's data, and artifacts that differ from their manifests. Each
    /// has the real path of its content.
    pub files: BTreeMap<PathBuf, PathBuf>,
}

impl Artifacts {
    /// Saves what the store lacks, as a run here would.
    pub fn to_send(&self) -> Result<ArtifactsToSend> {
        let mut found = ArtifactsToSend::default();
        for Tracked { artifact, condition, wanted, matches_dvc, .. } in &self.all {
            let (name, entries) = (&artifact.name, &artifact.manifest.entries);
            if matches_dvc.is_none() && (condition.differences.is_empty() || !wanted.is_empty()) {
                artifact.secure(condition, &self.store)?;
                if self.store.lacks(entries).is_empty()
                    && let Some(version) = self.store.version(name, &entries.digest())?
                {
                    found.versions.push((name.clone(), version.for_sending()));
                    continue;
                }
            }
            for (entry, (real, _)) in &condition.scan.sources {
                let is_folder = condition.scan.listing.0.get(entry) == Some(&Entry::Folder);
                if !is_folder && !artifact.is_tracked_by_git(entry) {
                    found.files.insert(artifact.place(entry), real.clone());
                }
            }
        }
        Ok(found)
    }
}
