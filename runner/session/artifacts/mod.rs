//! The golden artifacts of one run: checked, saved and supplied before it, and checked after it.

mod damage;
mod originals;
mod tracked;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use self::tracked::Tracked;
use super::Job;
use crate::checkout::{Audit, Watch};
use crate::golden::{self, Artifact, Condition, Link, Store};
use crate::model::{self, Code};
use crate::record::{Problem, Record};
use crate::util::error::{OrCannot, Result};
use crate::util::files::path;

pub use tracked::is_absent;

pub struct Artifacts {
    store: Store,
    all: Vec<Tracked>,
    /// The tree of what the store supplies, once there is any.
    supplied_root: Option<PathBuf>,
}

/// `verify` refuses what `run` only mentions.
fn refuse_or_note(job: &Job, problem: Problem, record: &mut Record) {
    if job.is_verify() {
        record.problems.push(problem);
    } else {
        record.notices.push(format!("{}; {}", problem.message, problem.cure.unwrap_or_default()));
    }
}

impl Artifacts {
    pub fn gather(job: &Job, audit: Option<&Audit>, record: &mut Record) -> Result<Self> {
        let store = job.context.store()?;
        let mut all = Vec::new();
        for artifact in job.context.project().artifacts(&store)? {
            let mut tracked = Tracked::new(job, artifact, audit)?;
            let Artifact { name, location, manifest, .. } = &tracked.artifact;
            let (path, digest) = (job.context.name(location), manifest.entries.digest());
            record.golden.push(model::Golden {
                name: name.clone(),
                path,
                digest,
                supplied: false,
                rewritten: None,
            });
            if let Some(problem) = tracked.mismatch(job, &store) {
                refuse_or_note(job, problem, record);
                tracked.wanted.clear();
            }
            all.push(tracked);
        }
        Ok(Self { store, all, supplied_root: None })
    }

    /// Saves what the store lacks, and takes from it what the work tree lacks.
    pub fn prepare(&mut self, job: &Job, record: &mut Record) -> Result<()> {
        let supplied_root = job.folder.scratch().join("supplied");
        let mut supplied = BTreeSet::new();
        for (index, Tracked { artifact, condition, wanted, is_absent, start, .. }) in
            self.all.iter_mut().enumerate()
        {
            if artifact.secure(condition, &self.store)? {
                record.notices.push(format!(
                    "saved the golden artifact `{}`, which the store lacked",
                    artifact.name
                ));
            }
            if wanted.is_empty() {
                continue;
            }
            let names: Vec<_> = wanted.iter().map(String::as_str).collect();
            let copies = golden::supply(artifact, &names, &self.store, &supplied_root)
                .inspect_err(|error| {
                    // Part of a model is worse than none, so `run` stops here too.
                    if error.kind == crate::util::error::Kind::Refused {
                        record.problems.push(Problem::from_error(Code::GoldenMismatch, error));
                    }
                })?;
            for (name, copy) in copies {
                let metadata = fs::symlink_metadata(&copy).cannot_at("read", &copy)?;
                start
                    .insert(name.to_owned(), (metadata, artifact.manifest.entries.0[name].clone()));
                supplied.insert(copy);
            }
            if *is_absent {
                record.golden[index].supplied = true;
                record.notices.push(format!(
                    "the store supplied the golden artifact `{}`, which the work tree lacks",
                    artifact.name
                ));
            }
        }
        if !supplied.is_empty() {
            let linked = self.links().map(|(link, _)| path::resolve(&link.at).real);
            for top in linked.chain([job.context.checkout.root.clone()]) {
                golden::copy_parent_attributes(&supplied_root, &top, &|copy| {
                    supplied.contains(copy)
                })
                .cannot_at("write in", &supplied_root)?;
            }
            self.supplied_root = Some(supplied_root);
        }
        Ok(())
    }

    pub fn supplied(&self) -> Option<PathBuf> {
        self.supplied_root.clone()
    }

    pub fn locations(&self) -> Vec<&Path> {
        self.all.iter().map(|it| it.artifact.location.as_path()).collect()
    }

    pub fn manifests(&self) -> impl Iterator<Item = &PathBuf> {
        self.all.iter().map(|it| &it.artifact.manifest_file)
    }

    /// Each link that leaves an artifact, with the path under which the suite reaches it.
    pub fn links(&self) -> impl Iterator<Item = (&Link, PathBuf)> {
        self.all.iter().flat_map(|it| {
            it.condition.scan.links.iter().map(|link| (link, it.artifact.place(&link.entry)))
        })
    }

    /// The artifacts, and whatever their links pass through or lead to, within `checkout`.
    pub fn places_in(&self, checkout: &Path) -> BTreeSet<PathBuf> {
        let resolved = self.links().map(|(link, _)| path::resolve(&link.at));
        let linked =
            resolved.flat_map(|it| it.links.into_iter().map(|(hop, _)| hop).chain([it.real]));
        let own = self.locations().into_iter().map(PathBuf::from);
        own.chain(linked).filter(|place| place.starts_with(checkout)).collect()
    }

    /// What lies in an artifact without being in its manifest: mutable files that came later.
    pub fn undeclared(&self) -> impl Iterator<Item = PathBuf> {
        self.all.iter().flat_map(
            |Tracked { artifact, condition: Condition { scan, .. }, .. }| {
                let sources = scan
                    .sources
                    .iter()
                    .filter(|(name, _)| !artifact.manifest.entries.0.contains_key(*name));
                sources.map(|(name, (real, _))| {
                    scan.links
                        .iter()
                        .find(|link| link.entry == *name)
                        .map_or(real, |link| &link.at)
                        .clone()
                })
            },
        )
    }

    pub fn watch(&self, watch: &mut Watch) {
        for (real, metadata) in self.all.iter().flat_map(|it| it.condition.scan.sources.values()) {
            watch.with_metadata(real, metadata);
        }
        self.links().for_each(|(link, _)| watch.file(&link.at));
    }
}
