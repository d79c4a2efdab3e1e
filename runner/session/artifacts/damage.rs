//! What a run did to the artifacts: the damage to report, and the new versions to save.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Artifacts;
use super::tracked::Tracked;
use crate::golden::{Listing, Rewrite, Scan};
use crate::model::Code;
use crate::model::plan::Plan;
use crate::record::{Problem, Record};
use crate::runners::pytest::{self, ArtifactChange};
use crate::sandbox::Touched;
use crate::session::Job;
use crate::util::digest;
use crate::util::error::Result;
use crate::util::files::path;
use crate::util::text::{count, shell_word};

impl Tracked {
    /// The places in the artifact that `touched` damages.
    fn damaged(&self, checkout: &Path, touched: &[Touched]) -> BTreeSet<PathBuf> {
        let artifact = &self.artifact;
        // A change shows under the artifact's own path, or where one of its links leads.
        let mut regions = vec![(artifact.location.clone(), artifact.location.clone())];
        regions.extend(
            self.condition
                .scan
                .links
                .iter()
                .map(|link| (path::resolve(&link.at).real, artifact.place(&link.entry))),
        );
        let mut damaged = BTreeSet::new();
        for change in touched {
            let changed = checkout.join(&change.path);
            let places = regions.iter().filter_map(|(region, place)| {
                Some(path::join(place, changed.strip_prefix(region).ok()?))
            });
            damaged.extend(places.filter(|place| {
                !artifact
                    .allows(place.strip_prefix(&artifact.location).unwrap_or(place), change.kind)
            }));
        }
        damaged
    }
}

impl Artifacts {
    /// Saves each artifact that the suite rewrote, as the sandbox at `root` still has it.
    pub fn save_rewritten(
        &self,
        job: &Job,
        plan: &Plan,
        root: &Path,
        exit_code: u8,
        record: &mut Record,
    ) {
        for (index, Tracked { artifact, start, .. }) in self.all.iter().enumerate() {
            let save = || -> Result<Option<String>> {
                let after =
                    Scan::under(root, &plan.place(&artifact.location), start)?.without_bytecode();
                let started = Listing(
                    start.iter().map(|(name, (_, entry))| (name.clone(), entry.clone())).collect(),
                );
                if !artifact.is_rewritten(&started, &after.listing) {
                    return Ok(None);
                }
                let rewrite = Rewrite::new(
                    job.folder.id(),
                    &artifact.location,
                    after.listing.digest(),
                    exit_code,
                );
                self.store.save_rewrite(&artifact.name, &after, &rewrite)?;
                Ok(Some(rewrite.digest))
            };
            let name = &artifact.name;
            match save() {
                Ok(None) => {}
                Ok(Some(digest)) => {
                    let (short, word) = (digest::short(&digest), shell_word(name));
                    record.notices.push(format!(
                        "saved `{name}` as the run rewrote it, as version {short}; `sealrun \
                         golden promote {word}` adopts it"
                    ));
                    record.golden[index].rewritten = Some(digest);
                }
                Err(error) => record.notices.push(format!(
                    "could not save `{name}` as the run left it ({error}); `sealrun take --force` \
                     still reaches it"
                )),
            }
        }
    }

    pub fn damage(
        &self,
        job: &Job,
        plan: &Plan,
        touched: &[Touched],
        artifact_changes: &[ArtifactChange],
    ) -> Vec<Problem> {
        const CURE: &str = "have the test work on a temporary copy; `sealrun golden add --mutable \
                            GLOB` declares files that may change";
        let damage = |tracked: &Tracked| {
            let damaged = tracked.damaged(&job.context.checkout.root, touched);
            let blame = pytest::blame(artifact_changes, damaged.iter().map(|it| plan.place(it)));
            let (number, name) = (count(damaged.len(), "file"), &tracked.artifact.name);
            let doubt = if blame.is_guess {
                "; the tests named were running at the time, and may not all be at fault"
            } else {
                ""
            };
            let message = format!(
                "the suite changed {number} of the golden artifact `{name}`, and yours is \
                 intact{doubt}"
            );
            let problem = Problem::new(Code::GoldenDamaged, message)
                .paths(job.names(&damaged))
                .tests(Vec::from_iter(blame.tests));
            (!damaged.is_empty()).then(|| problem.cure(CURE))
        };
        self.all.iter().filter_map(damage).collect()
    }
}
