//! What a run did to the artifacts: the damage to report, and the new versions to save.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::Artifacts;
use super::tracked::Tracked;
use common::{Result, Sha256};
use files::path;
use golden::unsaved::Note;
use golden::{Listing, Rewrite, Scan};
use model::RunId;
use model::facts::{GoldenDamage, Unknown};
use model::plan::Plan;
use project::Context;
use sandbox::{Sandbox, Touched};
use tools::runners::{self, ArtifactChange};

impl Tracked {
    /// The places in the artifact that `touched` damages.
    fn damaged(&self, checkout: &Path, touched: &[&Touched]) -> BTreeSet<PathBuf> {
        let artifact = &self.artifact;
        // A change shows under the artifact's own path, or where one of its links leads.
        let mut regions: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let links = self.condition.scan.links.iter();
        let linked = links.map(|link| (path::resolve(&link.at).real, artifact.place(&link.entry)));
        for (region, place) in
            linked.chain([(artifact.location.clone(), artifact.location.clone())])
        {
            regions.entry(region).or_default().push(place);
        }
        let mut damaged = BTreeSet::new();
        for change in touched {
            let changed = checkout.join(&change.path);
            let around = changed.ancestors().filter_map(|region| {
                Some((changed.strip_prefix(region).ok()?, regions.get(region)?))
            });
            let places = around
                .flat_map(|(below, places)| places.iter().map(|place| path::join(place, below)));
            damaged.extend(places.filter(|place| {
                !artifact
                    .allows(place.strip_prefix(&artifact.location).unwrap_or(place), change.kind)
            }));
        }
        damaged
    }
}

impl Artifacts {
    /// Those whose versions the store keeps.
    pub(super) fn stored(&self) -> impl Iterator<Item = &Tracked> {
        self.all.iter().filter(|tracked| tracked.matches_dvc.is_none())
    }

    /// Without DVC's data, of which a suite is not expected to use all.
    pub fn own_locations(&self) -> impl Iterator<Item = &PathBuf> {
        self.stored().map(|tracked| &tracked.artifact.location)
    }

    /// What another sealrun needs to save these artifacts, if this one cannot. None without any.
    pub fn unsaved_note(&self, checkout: &Path) -> Option<Vec<u8>> {
        let mut note = Note::new(&self.store);
        for Tracked { artifact, condition, .. } in self.stored() {
            let links = condition.scan.links.iter();
            let linked = links.map(|link| (link.entry.clone(), path::resolve(&link.at).real));
            let regions = linked.chain([(".".to_owned(), artifact.location.clone())]);
            let inside = regions.filter_map(|(entry, place)| {
                Some((entry, place.strip_prefix(checkout).ok()?.to_owned()))
            });
            note.add(artifact, inside);
        }
        self.stored().next().map(|_| note.to_json())
    }

    /// Saves each artifact that the suite rewrote, as `sandbox` still has it. Returns the name and
    /// the new version of each, and why any could not be saved.
    pub fn save_rewritten(
        &self,
        run: &RunId,
        plan: &Plan,
        sandbox: &Sandbox,
        exit_code: u8,
    ) -> (Vec<(String, Sha256)>, Vec<Unknown>) {
        let (mut rewrites, mut failures) = (Vec::new(), Vec::new());
        for Tracked { artifact, start, .. } in self.stored() {
            let save = || -> Result<Option<Sha256>> {
                let inside = plan.to_sandbox(&artifact.location);
                let after = Scan::under(&sandbox.root_path(), inside.as_inside(), start)?
                    .without_bytecode();
                let started = start.iter().map(|(name, (_, entry))| (name.clone(), entry.clone()));
                if !artifact.is_rewritten(&Listing(started.collect()), &after.listing) {
                    return Ok(None);
                }
                let rewrite = Rewrite::new(run, artifact, after.listing.digest(), exit_code);
                self.store.save_rewrite(&artifact.name, &after, &rewrite)?;
                Ok(Some(rewrite.digest))
            };
            let name = &artifact.name;
            match save() {
                Ok(version) => rewrites.extend(version.map(|version| (name.clone(), version))),
                Err(error) => failures.push(Unknown {
                    reason: format!(
                        "could not save `{name}` as the run left it ({error}); the next command \
                         tries again, and `sealrun take --force` reaches the files"
                    ),
                    cure: error.cure,
                }),
            }
        }
        (rewrites, failures)
    }

    /// The artifacts that `touched` damages, with the tests that were `seen` to change them.
    pub fn damage(
        &self,
        context: &Context,
        plan: &Plan,
        touched: &[&Touched],
        seen: &[ArtifactChange],
    ) -> Vec<GoldenDamage> {
        if touched.is_empty() {
            return Vec::new();
        }
        let damage = |tracked: &Tracked| {
            let damaged = tracked.damaged(&context.checkout.root, touched);
            if damaged.is_empty() {
                return None;
            }
            let blame = runners::blame(seen, damaged.iter().map(|file| plan.to_sandbox(file)));
            Some(GoldenDamage {
                name: tracked.artifact.name.clone(),
                is_dvc_data: tracked.matches_dvc.is_some(),
                files: context.names(&damaged),
                tests: Vec::from_iter(blame.tests),
                is_guess: blame.is_guess,
            })
        };
        self.all.iter().filter_map(damage).collect()
    }
}
