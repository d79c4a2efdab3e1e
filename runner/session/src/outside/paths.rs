//! Turns the paths that a suite looked for into the files and folders to try on it.
//!
//! A folder is shown with its content only if the suite listed it, or sought several things in it.
//! Otherwise it is shown empty, and the next attempt tells what the suite wants in there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::places::{HostPlaces, Objection};
use files::{path, tree};
use model::explanation::{Grant, Grants};
use model::lookups::Sought;
use project::TOOLS;
use tools::hub;

/// A folder is granted whole once the suite has sought this many of its entries.
const ENOUGH_FOR_A_FOLDER: usize = 3;
/// Where a listed folder cannot be granted whole, this many of its entries are tried.
const MOST_ENTRIES: usize = 1000;

#[derive(Default)]
pub struct SoughtPaths {
    /// The files and folders to show with their content.
    content: BTreeSet<PathBuf>,
    /// The folders that need only be there.
    folders: BTreeSet<PathBuf>,
    /// The folders that the suite makes by itself.
    made: BTreeSet<PathBuf>,
    credential_files: BTreeSet<PathBuf>,
}

impl SoughtPaths {
    pub fn note_new_folder(&mut self, folder: &Path) {
        self.made.insert(path::resolve(folder).real);
    }

    /// Returns the path of the host that the sealed sandbox lacks for this, if there is one.
    pub fn note(&mut self, sought: &Sought, places: &HostPlaces) -> Option<PathBuf> {
        match sought {
            Sought::Missing(place) => {
                let place = places.lacking(place.as_ref())?;
                self.add(&place, places);
                // A folder may come to stand for a link in it, and does not show what that leads to.
                let path::Resolved { real, links } = path::resolve(&place);
                let hops = links.iter().skip(1).map(|(link, _)| link).chain([&real]);
                if !places.is_credential(&place) {
                    for hop in hops.filter_map(|hop| places.lacking(hop)) {
                        self.add(&hop, places);
                    }
                }
                Some(place)
            }
            Sought::Listing(folder) => self.note_listing(&places.lacking(folder.as_ref())?, places),
            Sought::Written(place) | Sought::NewFolder(place) => {
                self.note_write(&path::resolve(place.as_ref()).real, places)
            }
            Sought::Variable(_) | Sought::Network | Sought::Port(_) => None,
        }
    }

    fn add(&mut self, place: &Path, places: &HostPlaces) {
        let list = if place.is_dir() {
            // Only a link to it can be what the sandbox lacks.
            if places.has_folder(place) { &mut self.content } else { &mut self.folders }
        } else {
            match places.objection(place) {
                None => &mut self.content,
                Some(Objection::Credential) if place.is_file() => &mut self.credential_files,
                Some(_) => return,
            }
        };
        list.insert(place.to_owned());
    }

    fn note_listing(&mut self, folder: &Path, places: &HostPlaces) -> Option<PathBuf> {
        // An earlier bare run has left its temporary folders on the host, under the same names.
        let is_temporary = folder.starts_with("/tmp") && !folder.starts_with(places.home());
        if !folder.is_dir() || is_temporary && folder.ancestors().any(|it| self.made.contains(it)) {
            return None;
        }
        if places.objection(folder).is_none() {
            self.content.insert(folder.to_owned());
        } else {
            for entry in tree::children_if_any(folder).iter().take(MOST_ENTRIES) {
                if let Some(entry) = places.lacking(entry) {
                    self.add(&entry, places);
                }
            }
        }
        Some(folder.to_owned())
    }

    fn note_write(&mut self, file: &Path, places: &HostPlaces) -> Option<PathBuf> {
        let folder = file.parent().filter(|folder| folder.is_dir())?;
        if places.is_only_readable_inside(folder) {
            let is_cache = file.ancestors().any(|part| TOOLS.is_named_cache(part));
            if is_cache || file.is_dir() || places.objection(folder).is_some() {
                return None;
            }
            self.content.insert(folder.to_owned());
        } else if places.has_folder(folder) {
            return None;
        } else {
            self.folders.insert(places.lacking(folder)?);
        }
        Some(folder.to_owned())
    }

    pub fn grants(&self, places: &HostPlaces, with_stand_ins: bool) -> Grants {
        let content = self.widened(places);
        let is_covered = |place: &Path| place.ancestors().any(|part| content.contains(part));
        let mut grants = Grants::from_iter(content.iter().cloned().map(Grant::Path));
        let mut leaves = content.clone();
        if with_stand_ins {
            grants.extend(self.credential_files.iter().cloned().map(Grant::StandInFile));
            leaves.extend(self.credential_files.iter().cloned());
        }
        // The deepest come first. Whatever is in a folder brings that folder along.
        for folder in self.folders.iter().rev().filter(|folder| !self.made.contains(*folder)) {
            if !is_covered(folder) && path::at_or_below(&leaves, folder).next().is_none() {
                grants.insert(Grant::EmptyFolder(folder.clone()));
                leaves.insert(folder.clone());
            }
        }
        grants
    }

    /// The paths with content, each as the outermost folder that may stand for it.
    fn widened(&self, places: &HostPlaces) -> BTreeSet<PathBuf> {
        let mut entries: BTreeMap<&Path, BTreeSet<&Path>> = BTreeMap::new();
        for part in self.content.iter().flat_map(|place| place.ancestors()) {
            entries.entry(path::parent(part)).or_default().insert(part);
        }
        let stands_for_entries = |folder: &Path| {
            let is_wanted = self.content.contains(folder)
                // The files of a Hugging Face repository are links to its blobs.
                || hub::repository_around(folder) == Some(folder)
                || entries.get(folder).is_some_and(|all| all.len() >= ENOUGH_FOR_A_FOLDER);
            is_wanted && places.objection(folder).is_none()
        };
        let outermost = |place: &PathBuf| {
            let parts = Vec::from_iter(place.ancestors());
            parts.into_iter().rev().find(|part| stands_for_entries(part)).map(Path::to_owned)
        };
        self.content.iter().filter_map(outermost).collect()
    }
}
