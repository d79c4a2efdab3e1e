//! Reads one output from the work tree, and parts what DVC's hash covers from what it does not.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::ignore::{FolderRules, IGNORE_FILE};
use super::{DvcOutput, hash};
use crate::listing::{self, ROOT};
use crate::{Artifact, Condition, Entry, Link, Manifest, Scan};
use common::{Error, Result, parallel};
use files::{OrCannot, path, tree};

/// An output as the work tree has it.
pub struct DvcData {
    /// It has only the files that the hash covers, and the folders on the way to them.
    pub artifact: Artifact,
    pub condition: Condition,
    pub has_its_hash: bool,
    /// The real places of all else that lies in the output.
    pub left_out: Vec<PathBuf>,
    /// The first entry at which DVC itself would fail. It is left out too.
    pub obstacle: Option<Error>,
}

impl DvcOutput {
    /// None if the work tree lacks it.
    pub fn read(&self, name: &str) -> Result<Option<DvcData>> {
        let Some(mut found) = CoveredFiles::of(self)? else { return Ok(None) };
        found.keep_files(|_| true);
        // Bytecode is a part of the hash only if it was there when the folder was added.
        let mut has_its_hash = self.matches(&found.scan)?;
        if !has_its_hash && found.keep_files(|name| !listing::is_bytecode(Path::new(name))) {
            has_its_hash = self.matches(&found.scan)?;
        }
        let CoveredFiles { scan, left_out, obstacle } = found;
        let manifest = Manifest::new(name.to_owned(), Vec::new(), scan.listing.clone());
        let (location, file) = (self.location.clone(), self.declared_in.clone());
        // The store may keep a copy under this name, which cannot have a slash.
        let artifact = Artifact::new(&name.replace('/', "+"), manifest, location, file);
        let artifact = artifact.map_err(Error::usage)?;
        let condition = Condition { scan, differences: Vec::new() };
        Ok(Some(DvcData { artifact, condition, has_its_hash, left_out, obstacle }))
    }

    fn matches(&self, scan: &Scan) -> Result<bool> {
        let (location, is_legacy) = (&self.location, self.recorded.is_legacy);
        let md5 = |entry: &&str| {
            let (file, name) = scan.open_entry(entry).cannot_at("read", location)?;
            hash::of_file(&name, &file, is_legacy).cannot_at("read", &name)
        };
        if scan.listing.0.get(ROOT) != Some(&Entry::Folder) {
            return Ok(md5(&ROOT)? == self.recorded.md5);
        }
        let names = Vec::from_iter(scan.listing.files().map(|(name, ..)| name));
        let hashes: Vec<_> = parallel::map(&names, 16, md5).into_iter().collect::<Result<_>>()?;
        let files = names.into_iter().zip(hashes.iter().map(String::as_str));
        Ok(hash::of_folder(files.collect()) == self.recorded.md5)
    }
}

struct CoveredFiles {
    scan: Scan,
    left_out: Vec<PathBuf>,
    obstacle: Option<Error>,
}

struct UnlistedFolder {
    entry: String,
    real: PathBuf,
    rules: FolderRules,
}

impl CoveredFiles {
    /// Nothing that is left out is opened: it may be huge, unreadable, or a loop of links.
    fn of(output: &DvcOutput) -> Result<Option<Self>> {
        let location = &output.location;
        let metadata = tree::if_present(fs::metadata(location)).cannot_at("read", location)?;
        let Some(metadata) = metadata else { return Ok(None) };
        let name = location.file_name().unwrap_or_default();
        if output.rules.ignores(name, metadata.is_dir()) {
            let message = format!("{} is an output that DVC is told to ignore", location.display());
            return Err(Error::refused(message).cure("take its pattern out of the `.dvcignore`"));
        }
        let real = path::resolve(location).real;
        if path::parent(location).starts_with(&real) || !(metadata.is_dir() || metadata.is_file()) {
            let message = format!("{} is no file, and no folder of its own", location.display());
            return Err(Error::refused(message).cure("remove it, and run `dvc checkout`"));
        }
        let mut found = Self { scan: Scan::empty(), left_out: Vec::new(), obstacle: None };
        found.add(ROOT.into(), location, real.clone())?;
        let mut unlisted = Vec::new();
        if metadata.is_dir() {
            let mut rules = output.rules.clone();
            rules.leave_out_projects([name])?;
            unlisted.push(UnlistedFolder { entry: ROOT.into(), real, rules: rules.enter(name)? });
        }
        // `Walk` cannot give each folder its own rules.
        while let Some(folder) = unlisted.pop() {
            unlisted.extend(found.list(folder)?);
        }
        Ok(Some(found))
    }

    /// Adds the files and folders in `folder`, and returns the folders.
    fn list(&mut self, folder: UnlistedFolder) -> Result<Vec<UnlistedFolder>> {
        let UnlistedFolder { entry: parent, real, mut rules } = folder;
        let children = tree::children(&real).cannot_at("list", &real)?;
        let children = Vec::from_iter(children.into_iter().map(|it| (fs::metadata(&it).ok(), it)));
        let folders = children.iter().filter(|(it, _)| it.as_ref().is_some_and(|it| it.is_dir()));
        rules.leave_out_projects(folders.filter_map(|(_, place)| place.file_name()))?;
        let mut inner = Vec::new();
        for (target, place) in children {
            let name = place.file_name().unwrap_or_default();
            let is_folder = target.as_ref().is_some_and(|target| target.is_dir());
            // DVC follows a link to a file, and none to a folder.
            if rules.ignores(name, is_folder) || is_folder && place.is_symlink() {
                self.left_out.push(place);
                continue;
            }
            if let Some(error) = obstacle(&place, target.as_ref()) {
                self.obstacle.get_or_insert(error);
                self.left_out.push(place);
                continue;
            }
            let entry = listing::child(&parent, path::name(&place));
            let real = if place.is_symlink() { path::resolve(&place).real } else { place.clone() };
            self.add(entry.clone(), &place, real.clone())?;
            if is_folder {
                inner.push(UnlistedFolder { entry, real, rules: rules.enter(name)? });
            }
        }
        Ok(inner)
    }

    fn add(&mut self, entry: String, place: &Path, real: PathBuf) -> Result<()> {
        if place != real {
            self.scan.links.push(Link { entry: entry.clone(), at: place.to_owned() });
        }
        self.scan.add(entry, real)
    }

    /// Leaves out the other files, and each folder that has no file then, since the hash lists only
    /// files. Returns whether there were any.
    fn keep_files(&mut self, is_kept: impl Fn(&str) -> bool) -> bool {
        let Scan { listing, attributes, sources, links, .. } = &mut self.scan;
        let files = listing.files().map(|(name, ..)| name).filter(|name| is_kept(name));
        let kept: HashSet<_> = files.flat_map(listing::with_parents).chain([ROOT]).collect();
        let others = listing.0.keys().filter(|name| !kept.contains(name.as_str()));
        let others = Vec::from_iter(others.cloned());
        let mut linked = HashSet::new();
        for link in links.extract_if(.., |link| !kept.contains(link.entry.as_str())) {
            self.left_out.push(link.at);
            linked.insert(link.entry);
        }
        for name in &others {
            listing.0.remove(name);
            attributes.remove(name);
            if let Some((real, _)) = sources.remove(name)
                && !linked.contains(name)
            {
                self.left_out.push(real);
            }
        }
        !others.is_empty()
    }
}

/// Why the entry at `place`, which leads to `target`, cannot be hashed.
fn obstacle(place: &Path, target: Option<&fs::Metadata>) -> Option<Error> {
    let name = place.file_name().unwrap_or_default();
    let remove = "remove it, or name it in a `.dvcignore` above the data";
    let (what, cure) = match target {
        None => ("leads to nothing that can be read", "remove it, and run `dvc pull`"),
        Some(target) if !target.is_dir() && !target.is_file() => ("is no file or folder", remove),
        Some(target) if target.is_file() && name == IGNORE_FILE => {
            ("lies in an output, where DVC allows none", "move its patterns to one above the data")
        }
        Some(_) if name.to_str().is_none() => ("has a name that is not UTF-8", "rename it"),
        Some(_) => return None,
    };
    let message = format!("cannot check DVC's data: {} {what}", path::text(place));
    Some(Error::refused(message).cure(cure))
}
