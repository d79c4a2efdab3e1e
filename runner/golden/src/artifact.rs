//! A declared artifact: its manifest, its place, and how the two compare.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::listing::{self, Difference, Entry, Listing};
use super::manifest::Manifest;
use super::scan::Scan;
use super::store::{Reason, Store};
use common::pattern::PathPatterns;
use common::{Result, Sha256};
use model::ChangeKind;

pub struct Artifact {
    pub name: String,
    pub manifest: Manifest,
    pub location: PathBuf,
    pub manifest_file: PathBuf,
    mutable: PathPatterns,
    /// The entries that git tracks. The commit vouches for them, and the manifest does not.
    tracked_by_git: BTreeSet<String>,
}

/// The work tree's copy, compared with the manifest.
pub struct Condition {
    pub scan: Scan,
    /// These leave out what is mutable, and what git tracks.
    pub differences: Vec<Difference>,
}

impl Artifact {
    pub fn new(
        name: &str,
        manifest: Manifest,
        location: PathBuf,
        manifest_file: PathBuf,
    ) -> Result<Self, String> {
        let mutable = PathPatterns::new(&manifest.mutable)?;
        let tracked_by_git = BTreeSet::new();
        Ok(Self { name: name.into(), manifest, location, manifest_file, mutable, tracked_by_git })
    }

    /// Notes the files that git tracks. A link that leaves the artifact does not count, because git
    /// does not have what lies behind it.
    pub fn leave_to_git(&mut self, tracked: impl IntoIterator<Item = impl AsRef<Path>>) {
        for file in tracked {
            let inside = file.as_ref().strip_prefix(&self.location).ok().and_then(Path::to_str);
            let Some(name) = inside.filter(|name| !name.is_empty()) else { continue };
            if fs::read_link(&file).ok().is_none_or(|to| listing::link_stays_inside(name, &to)) {
                self.tracked_by_git.insert(name.to_owned());
            }
        }
    }

    pub fn is_tracked_by_git(&self, entry: &str) -> bool {
        self.tracked_by_git.contains(entry)
    }

    pub fn place(&self, entry: &str) -> PathBuf {
        if entry == listing::ROOT { self.location.clone() } else { self.location.join(entry) }
    }

    /// Whether a change to `entry`, a path within the artifact, is no damage. A pattern may be
    /// written from the artifact or from the project.
    pub fn allows(&self, entry: &Path, kind: ChangeKind) -> bool {
        let matches = |entry: &Path| {
            self.mutable.matches(entry)
                || self.mutable.matches_below(Path::new(&self.manifest.path), entry)
        };
        // A model that ships code gets compiled when it is imported.
        let is_bytecode = listing::is_bytecode(entry);
        let is_whole = entry.as_os_str().is_empty() || entry == Path::new(listing::ROOT);
        // `cache/*` also lets the folder `cache` come and go.
        let holds_only_mutable =
            kind != ChangeKind::Modified && matches(&entry.join("*")) && !matches(Path::new("*"));
        !is_whole && (matches(entry) || is_bytecode || holds_only_mutable)
    }

    pub fn condition(&self) -> Result<Condition> {
        let scan = Scan::of(&self.location)?;
        Ok(Condition { differences: self.differences(&self.manifest.entries, &scan.listing), scan })
    }

    fn differences(&self, saved: &Listing, found: &Listing) -> Vec<Difference> {
        let mut differences = saved.differences(found);
        differences.retain(|Difference { name, kind }| {
            !self.is_tracked_by_git(name) && !self.allows(Path::new(name), *kind)
        });
        differences
    }

    /// The saved version that `found` is, if the store has all of it. What was only rescued does
    /// not count, because nobody chose to save that.
    pub fn saved_version(&self, found: &Listing, store: &Store) -> Option<Sha256> {
        let is_match = |digest: &Sha256| {
            let Ok(Some(version)) = store.version(&self.name, digest) else { return false };
            version.reason != Reason::Rescued
                && self.differences(&version.entries, found).is_empty()
                && store.lacks(&version.entries).is_empty()
        };
        let exact = Some(found.digest()).filter(is_match);
        exact.or_else(|| store.digests(&self.name).ok()?.into_iter().find(is_match))
    }

    /// Makes sure that the store keeps the manifest's version, saving it from the work tree where
    /// that has it. Returns whether anything had to be saved.
    pub fn secure(&self, condition: &Condition, store: &Store) -> Result<bool> {
        let (wanted, found) = (&self.manifest.entries, &condition.scan.listing);
        let can_save = |name: &&str| found.0.get(*name) == wanted.0.get(*name);
        let mut lacking = store.lacks(wanted);
        let saves = condition.differences.is_empty() && lacking.iter().any(can_save);
        if saves {
            store.save(&self.name, &condition.scan, Reason::Added)?;
            lacking = store.lacks(wanted);
        }
        if lacking.is_empty() {
            // A read-only store still supplies what it has.
            let _ = store.protect(&self.name, wanted, Reason::Added);
        }
        Ok(saves)
    }

    /// Whether `after` holds new content that is worth keeping, as opposed to being what the suite
    /// `started` with, less what it deleted or emptied.
    pub fn is_rewritten(&self, started: &Listing, after: &Listing) -> bool {
        after.files().any(|(name, size, _)| {
            size > 0
                && started.0.get(name) != after.0.get(name)
                && !self.allows(Path::new(name), ChangeKind::Modified)
        })
    }

    /// A file that has content in the manifest and none in `after`, though it is not mutable.
    pub fn emptied_in(&self, after: &Listing) -> Option<&str> {
        let is_emptied = |name: &&str| {
            matches!(after.0.get(*name), Some(Entry::File { size: 0, .. }))
                && !self.allows(Path::new(name), ChangeKind::Modified)
        };
        let filled = self.manifest.entries.files().filter(|(_, size, _)| *size > 0);
        filled.map(|(name, ..)| name).find(is_emptied)
    }
}
