//! Where nothing can be hidden, a suite can reach the real artifacts. They are then saved before it
//! runs, and put back afterwards.

use std::path::{Path, PathBuf};

use super::Artifacts;
use super::tracked::Tracked;
use common::Result;
use golden::{Reason, Scan};
use model::ChangeKind;
use model::facts::{GoldenRepair, RepairOutcome};
use project::Context;

impl Tracked {
    fn scan(&self) -> Result<Scan> {
        Ok(Scan::under(Path::new("/"), &self.artifact.location, &self.start)?.without_bytecode())
    }

    /// The places that are no longer as in `before`.
    fn harmed(&self, before: &Scan) -> Vec<PathBuf> {
        // What cannot be read any more has at least had its mode changed.
        let Ok(now) = self.scan() else { return vec![self.artifact.location.clone()] };
        let differences = before.listing.differences(&now.listing).into_iter();
        let is_chmodded = |name: &&String| {
            now.attributes
                .get(*name)
                .is_some_and(|found| found.mode != before.attributes[*name].mode)
        };
        let modes = before.attributes.keys().filter(is_chmodded);
        let modes = modes.map(|name| (name.clone(), ChangeKind::Modified));
        let all = differences.map(|difference| (difference.name, difference.kind)).chain(modes);
        let harmed = all.filter(|(name, kind)| !self.artifact.allows(Path::new(name), *kind));
        harmed.map(|(name, _)| self.artifact.place(&name)).collect()
    }
}

impl Artifacts {
    /// Saves each artifact as it is now, which need not be as its manifest has it.
    pub fn save_originals(&mut self) -> Result<()> {
        for tracked in self.all.iter_mut().filter(|tracked| !tracked.is_absent) {
            let scan = tracked.scan()?;
            if scan.listing.0.is_empty() {
                continue;
            }
            let name = &tracked.artifact.name;
            self.store.save(name, &scan, Reason::Rescued).map_err(|error| {
                let message =
                    format!("`{name}` must be saved before a run that can reach it: {error}");
                error.reworded(message)
            })?;
            tracked.original = Some(scan);
        }
        Ok(())
    }

    /// Restores what has changed since [`Self::save_originals`]. The suite must be gone.
    pub fn repair_originals(&self, context: &Context) -> Vec<GoldenRepair> {
        let repair = |tracked: &Tracked| {
            let before = tracked.original.as_ref()?;
            let harmed = Some(tracked.harmed(before)).filter(|places| !places.is_empty())?;
            let restored =
                golden::restore(&tracked.artifact, &before.listing, &self.store, &|_| false);
            let outcome = match restored {
                Ok(restored) => RepairOutcome::Restored { rescued: restored.rescued },
                Err(error) => RepairOutcome::Failed {
                    cause: error.message,
                    original: before.listing.digest(),
                },
            };
            Some(GoldenRepair {
                name: tracked.artifact.name.clone(),
                files: context.names(&harmed),
                outcome,
            })
        };
        self.all.iter().filter_map(repair).collect()
    }
}
