//! The golden artifacts of one run: checked, saved and supplied before it, and checked after it.

mod damage;
mod diagnosis;
mod dvc;
mod gathering;
mod originals;
mod sending;
mod supplied;
mod tracked;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use self::dvc::DvcExtras;
pub use self::sending::ArtifactsToSend;
use self::supplied::Supplied;
use self::tracked::Tracked;
use crate::request::Invocation;
use checkout::Watch;
use common::digest::short;
use common::{Result, Sha256, shell_word};
use files::{OrCannot, path};
use golden::{Condition, Entry, Link, Store, Supply};
use model::Golden;
use model::policy::Policy;
use project::Context;

/// The kernel follows no more links than this in one path.
const MOST_HOPS: usize = 40;

/// A file of an artifact, as the suite starts with it.
#[derive(Clone)]
pub struct GoldenFile {
    /// The path by which the suite knows it.
    pub name: PathBuf,
    pub metadata: fs::Metadata,
    pub sha256: Sha256,
}

pub struct Artifacts {
    store: Store,
    all: Vec<Tracked>,
    /// The tree of what the store supplies, once there is any.
    supplied: Option<Supplied>,
    dvc: DvcExtras,
}

impl Artifacts {
    /// The artifacts as the record lists them.
    pub fn described(&self, context: &Context) -> Vec<Golden> {
        let describe = |tracked: &Tracked| Golden {
            dvc: tracked.matches_dvc.is_some(),
            name: tracked.artifact.name.clone(),
            path: context.name(&tracked.artifact.location),
            digest: tracked.artifact.manifest.entries.digest(),
            supplied: tracked.instead_of.is_some()
                || self.supplied.is_some() && tracked.is_absent && !tracked.wanted.is_empty(),
            rewritten: None,
        };
        self.all.iter().map(describe).collect()
    }

    /// Saves what the store lacks, and takes from it what the work tree lacks. Returns notices.
    pub fn save_and_supply(&mut self, invocation: &Invocation) -> Result<Vec<String>> {
        let mut notices = Vec::new();
        let (mut supplies, mut starts) = (Vec::new(), Vec::new());
        for Tracked { artifact, condition, wanted, is_absent, instead_of, start, .. } in
            self.all.iter_mut().filter(|tracked| tracked.matches_dvc.is_none())
        {
            let name = &artifact.name;
            if let Some(other) = instead_of {
                let own = artifact.manifest.entries.digest();
                notices.push(format!(
                    "the work tree has version {} of `{name}`, so the store supplied the manifest's, {}; \
                     `sealrun golden restore {}` puts that in place",
                    short(other), short(&own), shell_word(name)));
            }
            if artifact.secure(condition, &self.store)? {
                notices.push(format!("saved the golden artifact `{name}`, which the store lacked"));
            }
            if wanted.is_empty() {
                continue;
            }
            let names: Vec<_> = wanted.iter().map(String::as_str).collect();
            supplies.push(Supply::new(artifact, &names, &self.store));
            starts.push((&artifact.manifest.entries, start));
            // A copy of another machine's checkout always lacks it.
            if *is_absent && invocation.request.options.host.is_none() {
                notices.push(format!(
                    "the store supplied the golden artifact `{name}`, which the work tree lacks"
                ));
            }
        }
        if supplies.is_empty() {
            return Ok(notices);
        }
        let supplied = Supplied::lay_out(invocation, &supplies, &self.store)?;
        let mut copies = BTreeSet::new();
        for (supply, (entries, start)) in supplies.iter().zip(starts) {
            for (name, host) in &supply.placed {
                let copy = path::under(&supplied.root, host);
                let metadata = fs::symlink_metadata(&copy).cannot_at("read", &copy)?;
                start.insert((*name).to_owned(), (metadata, entries.0[*name].clone()));
                copies.insert(copy);
            }
        }
        let linked = self.links().map(|(link, _)| path::resolve(&link.at).real);
        for top in linked.chain([invocation.root().to_owned()]) {
            golden::copy_parent_attributes(&supplied.root, &top, &|copy| copies.contains(copy))
                .cannot_at("write in", &supplied.root)?;
        }
        self.supplied = Some(supplied);
        Ok(notices)
    }

    pub fn supplied(&self) -> Option<PathBuf> {
        self.supplied.as_ref().map(|supplied| supplied.root.clone())
    }

    pub fn locations(&self) -> Vec<&Path> {
        self.all.iter().map(|tracked| tracked.artifact.location.as_path()).collect()
    }

    /// Every file by its real path, with each name that the artifacts' links give it.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<GoldenFile>> {
        let mut files: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for Tracked { artifact, condition, start, wanted, .. } in &self.all {
            let (mut links, mut hops) = (Vec::new(), BTreeMap::new());
            for (entry, (metadata, content)) in start {
                let (name, source) = (artifact.place(entry), condition.scan.sources.get(entry));
                let real = match source {
                    Some((real, _)) if !wanted.contains(entry) => real.clone(),
                    _ => path::locate(&name),
                };
                match content {
                    Entry::File { sha256, .. } => {
                        let file =
                            GoldenFile { name, metadata: metadata.clone(), sha256: sha256.clone() };
                        files.entry(real).or_default().push(file);
                    }
                    Entry::Symlink { target } => {
                        let next = path::resolve(&real.with_file_name(target)).real;
                        hops.insert(real, next.clone());
                        links.push((name, next));
                    }
                    Entry::Folder => {}
                }
            }
            for (name, target) in links {
                // A link may lead to another, which the work tree lacks if the store supplies it.
                let way = std::iter::successors(Some(&target), |hop| hops.get(*hop));
                if let Some(names) = way.take(MOST_HOPS).last().and_then(|end| files.get_mut(end)) {
                    names.push(GoldenFile { name, ..names[0].clone() });
                }
            }
        }
        files
    }

    pub fn manifests(&self) -> impl Iterator<Item = &PathBuf> {
        self.all.iter().map(|tracked| &tracked.artifact.manifest_file)
    }

    /// Each link that leaves an artifact, with the path under which the suite reaches it.
    pub fn links(&self) -> impl Iterator<Item = (&Link, PathBuf)> {
        self.all.iter().flat_map(|Tracked { artifact, condition, .. }| {
            condition.scan.links.iter().map(|link| (link, artifact.place(&link.entry)))
        })
    }

    /// The artifacts, and whatever their links pass through or lead to, within `checkout`.
    pub fn places_in(&self, checkout: &Path) -> BTreeSet<PathBuf> {
        self.places().filter(|place| place.starts_with(checkout)).collect()
    }

    fn places(&self) -> impl Iterator<Item = PathBuf> {
        let resolved = self.links().map(|(link, _)| path::resolve(&link.at));
        let linked =
            resolved.flat_map(|way| way.links.into_iter().map(|(hop, _)| hop).chain([way.real]));
        self.locations().into_iter().map(PathBuf::from).chain(linked)
    }

    /// What lies in an artifact without being in its manifest, and that `policy` does not show: mutable
    /// files that came later, and the files of another version.
    pub fn undeclared(&self, policy: Policy) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for Tracked { artifact, condition: Condition { scan, .. }, instead_of, .. } in &self.all {
            if policy.shows_ignored_files && instead_of.is_none() {
                continue;
            }
            let links: BTreeMap<_, _> = scan.links.iter().map(|it| (&it.entry, &it.at)).collect();
            for (name, (real, _)) in &scan.sources {
                if !artifact.manifest.entries.0.contains_key(name) {
                    found.push(links.get(name).copied().unwrap_or(real).clone());
                }
            }
        }
        found
    }

    pub fn watch(&self, watch: &mut Watch) {
        for (real, metadata) in
            self.all.iter().flat_map(|tracked| tracked.condition.scan.sources.values())
        {
            watch.with_metadata(real, metadata);
        }
        for (link, _) in self.links() {
            watch.file(&link.at);
        }
    }
}
