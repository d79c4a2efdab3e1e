//! At `guarded` a suite can reach the real artifacts, so they are saved before it and put back
//! after it.

use std::path::{Path, PathBuf};

use super::Artifacts;
use super::tracked::Tracked;
use crate::golden::{self, Reason, Scan};
use crate::model::{ChangeKind, Code};
use crate::record::Problem;
use crate::session::Job;
use crate::util::digest;
use crate::util::error::Result;
use crate::util::text::{count, shell_word};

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
            now.attributes.get(*name).is_some_and(|it| it.mode != before.attributes[*name].mode)
        };
        let modes = before.attributes.keys().filter(is_chmodded);
        let modes = modes.map(|name| (name.clone(), ChangeKind::Modified));
        let all = differences.map(|it| (it.name, it.kind)).chain(modes);
        let harmed = all.filter(|(name, kind)| !self.artifact.allows(Path::new(name), *kind));
        harmed.map(|(name, _)| self.artifact.place(&name)).collect()
    }
}

impl Artifacts {
    /// Saves each artifact as it is now, which need not be as its manifest has it.
    pub fn save_originals(&mut self) -> Result<()> {
        for tracked in self.all.iter_mut().filter(|it| !it.is_absent) {
            let scan = tracked.scan()?;
            if scan.listing.0.is_empty() {
                continue;
            }
            let name = &tracked.artifact.name;
            self.store.save(name, &scan, Reason::Rescued).map_err(|error| {
                let message = format!("`{name}` must be saved before a `guarded` run: {error}");
                error.reworded(message)
            })?;
            tracked.original = Some(scan);
        }
        Ok(())
    }

    /// Restores what has changed since [`Self::save_originals`]. The suite must be gone.
    pub fn repair_originals(&self, job: &Job) -> Vec<Problem> {
        let repair = |tracked: &Tracked| {
            let before = tracked.original.as_ref()?;
            let harmed = Some(tracked.harmed(before)).filter(|it| !it.is_empty())?;
            let name = &tracked.artifact.name;
            let restore = |version: &str| {
                format!(
                    "`sealrun golden restore {} --version {}`",
                    shell_word(name),
                    digest::short(version)
                )
            };
            let (outcome, cure) =
                match golden::restore(&tracked.artifact, &before.listing, &self.store) {
                    Ok(restored) => {
                        let rescued = restored
                            .rescued
                            .map(|it| format!("; {} brings back what the run left", restore(&it)));
                        (
                            "and it has been restored".to_owned(),
                            format!(
                                "have the tests use no absolute path to it{}",
                                rescued.unwrap_or_default()
                            ),
                        )
                    }
                    Err(error) => (
                        format!("and restoring it failed: {error}"),
                        format!("mend that, and run {}", restore(&before.listing.digest())),
                    ),
                };
            let number = count(harmed.len(), "file");
            let message = format!(
                "{number} of the real golden artifact `{name}` changed during the run, {outcome}"
            );
            Some(Problem::new(Code::GoldenDamaged, message).paths(job.names(&harmed)).cure(cure))
        };
        self.all.iter().filter_map(repair).collect()
    }
}
