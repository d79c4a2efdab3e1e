//! The golden artifacts of one run: checked before it, saved, shown, and checked for damage after.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Job;
use crate::checkout::Watch;
use crate::error::Result;
use crate::files::path;
use crate::golden::{Artifact, Condition, Link, Reason, Store};
use crate::record::{self, Code, Problem, Record, count};
use crate::report::shell_word;
use crate::sandbox::Touched;

pub struct Artifacts {
    store: Store,
    all: Vec<(Artifact, Condition)>,
}

impl Artifacts {
    pub fn gather(job: &Job, record: &mut Record) -> Result<Self> {
        let store = job.context.store()?;
        let mut all = Vec::new();
        for artifact in job.context.project().artifacts(&store)? {
            let condition = artifact.condition()?;
            record.golden.push(record::Golden {
                name: artifact.name.clone(),
                path: job.context.name(&artifact.location),
                digest: artifact.manifest.entries.digest(),
            });
            if let Some(problem) = mismatch(job, &artifact, &condition, &store) {
                if job.is_verify() {
                    record.problems.push(problem);
                } else {
                    record.notices.push(format!(
                        "{}; {}",
                        problem.message,
                        problem.cure.unwrap_or_default()
                    ));
                }
            }
            all.push((artifact, condition));
        }
        Ok(Self { store, all })
    }

    /// Saves each intact artifact that the store lacks, as on a new machine.
    pub fn snapshot(&self, record: &mut Record) -> Result<()> {
        for (artifact, condition) in
            self.all.iter().filter(|(_, condition)| condition.differences.is_empty())
        {
            let lacking = self.store.lacks(&artifact.manifest.entries);
            if lacking.iter().any(|name| {
                condition.scan.listing.0.get(*name) == artifact.manifest.entries.0.get(*name)
            }) {
                self.store.save(&artifact.name, &condition.scan, Reason::Added)?;
                record.notices.push(format!(
                    "saved the golden artifact `{}`, which the store lacked",
                    artifact.name
                ));
            }
        }
        Ok(())
    }

    pub fn manifests(&self) -> impl Iterator<Item = &PathBuf> {
        self.all.iter().map(|(artifact, _)| &artifact.manifest_file)
    }

    /// Each link that leaves an artifact, with the path under which the suite reaches it.
    pub fn links(&self) -> impl Iterator<Item = (&Link, PathBuf)> {
        self.all.iter().flat_map(|(artifact, condition)| {
            condition.scan.links.iter().map(|link| (link, artifact.place(&link.entry)))
        })
    }

    /// The artifacts, and whatever their links pass through or lead to, within `checkout`.
    pub fn places_in(&self, checkout: &Path) -> BTreeSet<PathBuf> {
        let resolved = self.links().map(|(link, _)| path::resolve(&link.at));
        let linked =
            resolved.flat_map(|it| it.links.into_iter().map(|(hop, _)| hop).chain([it.real]));
        let own = self.all.iter().map(|(artifact, _)| artifact.location.clone());
        own.chain(linked).filter(|place| place.starts_with(checkout)).collect()
    }

    /// What lies in an artifact without being in its manifest: mutable files that came later.
    pub fn undeclared(&self) -> impl Iterator<Item = PathBuf> {
        self.all.iter().flat_map(|(artifact, condition)| {
            let sources = condition
                .scan
                .sources
                .iter()
                .filter(|(name, _)| !artifact.manifest.entries.0.contains_key(*name));
            sources.map(|(name, (real, _))| {
                let link = condition.scan.links.iter().find(|link| link.entry == *name);
                link.map_or(real, |link| &link.at).clone()
            })
        })
    }

    pub fn watch(&self, watch: &mut Watch) {
        for (real, metadata) in
            self.all.iter().flat_map(|(_, condition)| condition.scan.sources.values())
        {
            watch.stamped(real, metadata);
        }
        self.links().for_each(|(link, _)| watch.file(&link.at));
    }

    pub fn damage(&self, job: &Job, touched: &[Touched]) -> Vec<Problem> {
        let damage = |(artifact, condition): &(Artifact, Condition)| {
            // A change shows under the artifact's own path, or where one of its links leads.
            let mut regions = vec![(artifact.location.clone(), PathBuf::new())];
            for link in &condition.scan.links {
                let within = artifact
                    .place(&link.entry)
                    .strip_prefix(&artifact.location)
                    .map(PathBuf::from)
                    .unwrap_or_default();
                regions.push((path::resolve(&link.at).real, within));
            }
            let mut damaged = BTreeSet::new();
            for change in touched {
                let place = job.context.checkout.root.join(&change.path);
                for (region, within) in &regions {
                    if let Ok(rest) = place.strip_prefix(region)
                        && !artifact.allows(&path::join(within, rest), change.kind)
                    {
                        damaged.insert(path::join(&artifact.location, &path::join(within, rest)));
                    }
                }
            }
            let message = format!(
                "the suite changed {} of the golden artifact `{}`; yours is intact",
                count(damaged.len(), "file"),
                artifact.name
            );
            let cure = "have the test work on a temporary copy; `sealrun golden add --mutable GLOB` declares files that may change";
            (!damaged.is_empty()).then(|| {
                Problem::new(Code::GoldenDamaged, message).paths(job.names(&damaged)).cure(cure)
            })
        };
        self.all.iter().filter_map(damage).collect()
    }
}

fn mismatch(
    job: &Job,
    artifact: &Artifact,
    condition: &Condition,
    store: &Store,
) -> Option<Problem> {
    let (name, is_missing) = (&artifact.name, condition.scan.listing.0.is_empty());
    let message = match condition.differences.len() {
        0 => return None,
        _ if is_missing => format!(
            "the golden artifact `{name}` is missing from {}",
            job.context.name(&artifact.location)
        ),
        number => format!(
            "the golden artifact `{name}` differs from its manifest in {}",
            count(number, "file")
        ),
    };
    let add = format!(
        "`sealrun golden add {}`",
        shell_word(&job.context.as_typed_from_here(&job.context.name(&artifact.location)))
    );
    let cure = if !store.lacks(&artifact.manifest.entries).is_empty() {
        format!(
            "this store lacks that version: copy the artifact here, point SEALRUN_STORE at a store that has it, or train it and run {add}"
        )
    } else if is_missing {
        format!("`sealrun golden restore {}` brings it back", shell_word(name))
    } else {
        format!(
            "`sealrun golden restore {}` brings the saved version back, and {add} accepts this one",
            shell_word(name)
        )
    };
    let places: Vec<_> =
        condition.differences.iter().map(|difference| artifact.place(&difference.name)).collect();
    Some(Problem::new(Code::GoldenMismatch, message).paths(job.names(&places)).cure(cure))
}
