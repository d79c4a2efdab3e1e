//! Saves the training of a run that could not save it itself.
//!
//! Before a suite starts, its run leaves a note that says which artifacts it has. The run removes the
//! note once it has saved what the suite made of them. If the note outlives the run, whatever the
//! suite wrote into an artifact is laid over the version that it started from, and saved.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::listing::{Entry, Listing, ROOT};
use super::{Artifact, Manifest, Rewrite, Scan, Store, listing};
use common::{Error, Result, Sha256, status};
use model::RunId;

#[derive(Serialize, Deserialize)]
pub struct Note {
    store: OsString,
    artifacts: Vec<NotedArtifact>,
}

#[derive(Serialize, Deserialize)]
struct NotedArtifact {
    name: String,
    location: OsString,
    path: String,
    mutable: Vec<String>,
    version: Sha256,
    /// Each entry under which writes can arrive, with the path in the checkout where they land.
    regions: Vec<(String, OsString)>,
}

impl Note {
    pub fn new(store: &Store) -> Self {
        Self { store: store.root.clone().into(), artifacts: Vec::new() }
    }

    /// `regions` are the artifact itself, and the targets of its links that lie in the checkout.
    pub fn add(&mut self, artifact: &Artifact, regions: impl Iterator<Item = (String, PathBuf)>) {
        self.artifacts.push(NotedArtifact {
            name: artifact.name.clone(),
            location: artifact.location.clone().into(),
            path: artifact.manifest.path.clone(),
            mutable: artifact.manifest.mutable.clone(),
            version: artifact.manifest.entries.digest(),
            regions: regions.map(|(entry, place)| (entry, place.into())).collect(),
        });
    }

    pub fn to_json(&self) -> Vec<u8> {
        super::to_json(self)
    }
}

/// `files` holds what the run wrote, by its paths in the checkout. Returns the name and the new
/// version of each artifact that it rewrote.
pub fn save(note: &[u8], run: &RunId, files: &Path) -> Result<Vec<(String, Sha256)>> {
    let note: Note = serde_json::from_slice(note)
        .map_err(|cause| Error::refused(format!("its list of artifacts is damaged: {cause}")))?;
    let store = Store::open(note.store.as_ref())?;
    let mut saved = Vec::new();
    for noted in note.artifacts {
        let _hold = store.hold();
        let NotedArtifact { name, location, path, mutable, version, regions } = noted;
        let mut after = starting_point(&store, &name, &version)?;
        let before = after.listing.clone();
        for (entry, place) in regions {
            let written = Scan::under(files, &Path::new("/").join(place), &Default::default())?;
            after.lay_over(&entry, written.without_bytecode());
        }
        let manifest = Manifest::new(path, mutable, before.clone());
        let artifact = Artifact::new(&name, manifest, location.into(), PathBuf::new())
            .map_err(Error::refused)?;
        if artifact.is_rewritten(&before, &after.listing) {
            let killed = status::of_signal(libc::SIGKILL);
            let mut rewrite = Rewrite::new(run, &artifact, after.listing.digest(), killed);
            rewrite.based_on = Some(version);
            rewrite.unfinished = true;
            store.save_rewrite(&name, &after, &rewrite)?;
            saved.push((name, rewrite.digest));
        }
    }
    Ok(saved)
}

/// As much of `version` as the store has intact.
fn starting_point(store: &Store, name: &str, version: &Sha256) -> Result<Scan> {
    let mut scan = Scan::default();
    if let Some(version) = store.version(name, version)? {
        scan.listing = version.entries;
        scan.attributes = version.attributes;
    }
    let Listing(entries) = &mut scan.listing;
    entries.retain(|_, entry| match entry {
        Entry::File { sha256, .. } => store.is_intact(sha256),
        Entry::Folder | Entry::Symlink { .. } => true,
    });
    scan.attributes.retain(|name, _| entries.contains_key(name));
    Ok(scan)
}

impl Scan {
    /// Puts the entries of `written` at and below the entry `top`, in place of any that are there.
    fn lay_over(&mut self, top: &str, written: Self) {
        let Self { root, listing, attributes, mut sources, .. } = written;
        self.root = root;
        for (inner, entry) in listing.0 {
            let name = if inner == ROOT { top.to_owned() } else { listing::child(top, &inner) };
            if entry != Entry::Folder && self.listing.has_children(&name) {
                self.listing.0.retain(|other, _| !listing::is_within(other, &name));
                self.attributes.retain(|other, _| !listing::is_within(other, &name));
            }
            for parent in listing::with_parents(&name).filter(|parent| *parent != name) {
                self.listing.0.insert(parent.to_owned(), Entry::Folder);
            }
            self.attributes.insert(name.clone(), attributes[&inner]);
            if let Some(source) = sources.remove(&inner) {
                self.sources.insert(name.clone(), source);
            }
            self.listing.0.insert(name, entry);
        }
    }
}
