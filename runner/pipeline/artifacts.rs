//! The golden artifacts of one run: checked, saved and supplied before it, and checked after it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::Job;
use crate::checkout::{Audit, Watch};
use crate::digest;
use crate::error::{Context, Result, status};
use crate::files::path;
use crate::golden::{
    self, Artifact, Condition, HOW_TO_GET, Known, Link, Listing, Rewrite, Scan, Store,
};
use crate::record::{self, Code, Problem, Record, count};
use crate::report::shell_word;
use crate::sandbox::Touched;
use crate::suite::pytest::{self, Sighting};

pub struct Artifacts {
    store: Store,
    all: Vec<Tracked>,
    /// The tree of what the store supplies, once there is any.
    mirror: Option<PathBuf>,
}

struct Tracked {
    artifact: Artifact,
    condition: Condition,
    /// The manifest's entries that the suite gets from the store.
    wanted: Vec<String>,
    /// Whether that is the whole artifact.
    is_absent: bool,
    /// What the suite starts with.
    start: Known,
}

impl Tracked {
    fn new(job: &Job, artifact: Artifact, audit: Option<&Audit>) -> Result<Self> {
        let condition = artifact.condition()?;
        let (found, entries) = (&condition.scan, &artifact.manifest.entries.0);
        // A fresh clone has the folder if a file in it, such as `.gitkeep`, is committed.
        let is_committed =
            |name: &str| audit.is_some_and(|audit| audit.committed.contains(&artifact.place(name)));
        let only_committed = found.listing.files().next().is_some()
            && found.listing.files().all(|(name, ..)| is_committed(name));
        let is_absent =
            !condition.differences.is_empty() && (found.listing.0.is_empty() || only_committed);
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
        Ok(Self { artifact, condition, wanted, is_absent, start })
    }

    fn mismatch(&self, job: &Job, store: &Store) -> Option<Problem> {
        let Self { artifact, condition, .. } = self;
        let (name, place) = (&artifact.name, job.context.name(&artifact.location));
        let lacking = store.lacks(&artifact.manifest.entries);
        let add =
            format!("`sealrun golden add {}`", shell_word(&job.context.as_typed_from_here(&place)));
        let mut names: Vec<_> = condition.differences.iter().map(|it| it.name.as_str()).collect();
        let (message, cure) = if self.is_absent || names.is_empty() {
            names = lacking
                .into_iter()
                .filter(|name| self.wanted.iter().any(|wanted| wanted == name))
                .collect();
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
            record.golden.push(record::Golden {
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
        Ok(Self { store, all, mirror: None })
    }

    /// Saves what the store lacks, and takes from it what the work tree lacks.
    pub fn prepare(&mut self, job: &Job, record: &mut Record) -> Result<()> {
        let mirror = job.folder.scratch().join("supplied");
        let mut supplied = BTreeSet::new();
        for (index, Tracked { artifact, condition, wanted, is_absent, start }) in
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
            let copies =
                golden::supply(artifact, &names, &self.store, &mirror).inspect_err(|error| {
                    // Part of a model is worse than none, so `run` stops here too.
                    if error.status == status::REFUSED {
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
                golden::blend(&mirror, &top, &|copy| supplied.contains(copy))
                    .cannot_at("write in", &mirror)?;
            }
            self.mirror = Some(mirror);
        }
        Ok(())
    }

    pub fn supplied(&self) -> Option<PathBuf> {
        self.mirror.clone()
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
            watch.stamped(real, metadata);
        }
        self.links().for_each(|(link, _)| watch.file(&link.at));
    }

    /// Saves each artifact that the suite rewrote, as the sandbox at `root` still has it.
    pub fn save_rewritten(&self, job: &Job, root: &Path, exit_code: u8, record: &mut Record) {
        for (index, Tracked { artifact, start, .. }) in self.all.iter().enumerate() {
            let save = || -> Result<Option<String>> {
                let after = Scan::under(root, &artifact.location, start)?.without_bytecode();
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
                    record.notices.push(format!("saved `{name}` as the run rewrote it, as version {short}; `sealrun golden promote {word}` adopts it"));
                    record.golden[index].rewritten = Some(digest);
                }
                Err(error) => record.notices.push(format!("could not save `{name}` as the run left it ({error}); `sealrun take --force` still reaches it")),
            }
        }
    }

    pub fn damage(&self, job: &Job, touched: &[Touched], sightings: &[Sighting]) -> Vec<Problem> {
        const CURE: &str = "have the test work on a temporary copy; `sealrun golden add --mutable GLOB` declares files that may change";
        let damage = |tracked: &Tracked| {
            let damaged = tracked.damaged(&job.context.checkout.root, touched);
            let blame = pytest::blame(sightings, damaged.iter().map(PathBuf::as_path));
            let (number, name) = (count(damaged.len(), "file"), &tracked.artifact.name);
            let doubt = if blame.is_guess {
                "; the tests named were running at the time, and may not all be at fault"
            } else {
                ""
            };
            let message = format!(
                "the suite changed {number} of the golden artifact `{name}`, and yours is intact{doubt}"
            );
            let problem = Problem::new(Code::GoldenDamaged, message)
                .paths(job.names(&damaged))
                .tests(Vec::from_iter(blame.tests));
            (!damaged.is_empty()).then(|| problem.cure(CURE))
        };
        self.all.iter().filter_map(damage).collect()
    }
}
