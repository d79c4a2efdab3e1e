//! One of the host's copies of a client's checkout.
//!
//! ```text
//! checkouts/ID-N/
//!   tree/NAME/     the work tree, with a repository of its own
//!   inbox/         the lists that describe it, and files that are on their way
//!   placed.json    the paths that sealrun has put there besides the commit's
//!   claim          the id of the job for which it was last opened
//!   job/           that job, from its start until its results have gone home
//! ```

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::job::JobFolder;
use crate::messages::{
    Blob, BlobPosition, CopyState, EntryContent, JobAddress, TreeDescription, TreeFile,
};
use crate::notes;
use crate::transfer::Inbox;
use crate::wire::RawText;
use checkout::{Checkout, Mirror, Repository, RepositoryState};
use common::{Error, Result};
use files::state::Locations;
use files::{OrCannot, hashes, path, privacy, tree};
use golden::{Store, Version};
use project::Context;

pub struct CheckoutCopy {
    folder: PathBuf,
    pub job_id: String,
    pub job: JobFolder,
    pub inbox: Inbox,
    pub context: Context,
}

fn invalid(name: &RawText) -> Error {
    Error::host(format!("the client sent the path {}, which is not valid", path::text(&name.0)))
}

/// Where `name` lies below `folder`. An empty name is that folder.
fn below(folder: &Path, name: &RawText) -> Result<PathBuf> {
    match name.downward_path() {
        Some(name) if name.is_relative() => Ok(folder.join(name)),
        _ if name.0.is_empty() => Ok(folder.to_owned()),
        _ => Err(invalid(name)),
    }
}

impl CheckoutCopy {
    pub fn at(address: &JobAddress) -> Result<Self> {
        let locations = Locations::find()?;
        let all = locations.replaced.with_file_name("checkouts");
        privacy::create(&all).cannot_at("create", &all)?;
        let name = RawText::new(format!("{}-{}", address.checkout_id, address.copy));
        let folder = below(&path::resolve(&all).real, &name)?;
        let root = below(&folder.join("tree"), &address.folder_name)?;
        fs::create_dir_all(&root).cannot_at("create", &root)?;
        let repository = Some(Repository::at(&root));
        let checkout = Checkout { cwd: root.clone(), root: root.clone(), repository };
        Ok(Self {
            job_id: address.job.clone(),
            job: JobFolder(folder.join("job")),
            inbox: Inbox(folder.join("inbox")),
            context: Context { checkout, config: None, project: root, locations },
            folder,
        })
    }

    pub fn root(&self) -> &Path {
        &self.context.checkout.root
    }

    /// A server whose connection was cut may still be at work. The lock is never held while waiting
    /// for the client.
    pub fn lock(&self) -> Result<File> {
        let lock =
            files::open_lock(&self.folder.join("lock")).cannot_at("write in", &self.folder)?;
        // Some cluster file systems have no locks.
        let _ = lock.lock();
        Ok(lock)
    }

    pub fn open(&self, repositories: &[RawText]) -> Result<CopyState> {
        let _lock = self.lock()?;
        match self.job.note()? {
            Some(note) if note.id == self.job_id => return Ok(CopyState::HasThisJob),
            Some(_) => return Ok(CopyState::HasAnotherJob),
            None => {}
        }
        files::write_atomically(&self.folder.join("claim"), self.job_id.as_bytes())
            .cannot_at("write in", &self.folder)?;
        let received = |name| Ok(Mirror::at(&below(self.root(), name)?).received());
        repositories.iter().map(received).collect::<Result<_>>().map(CopyState::Free)
    }

    /// Fails unless this copy may be changed for our job. The caller has the lock.
    pub fn require_claim(&self) -> Result<()> {
        let claim = fs::read(self.folder.join("claim")).unwrap_or_default();
        if claim == self.job_id.as_bytes() && self.job.note()?.is_none() {
            return Ok(());
        }
        Err(Error::host("another command has taken this copy of the checkout").cure("try again"))
    }

    /// Makes the work tree and the store as described, or else returns what must be sent first.
    pub fn update(&self, description: &TreeDescription) -> Result<Vec<BlobPosition>> {
        let _lock = self.lock()?;
        self.require_claim()?;
        let TreeDescription { repositories, file_lists, ignored, versions } = description;
        let states = repositories.iter().map(|repository| &repository.state);
        let lists =
            states.chain(file_lists).chain([ignored]).chain(versions.iter().map(|it| &it.1));
        let packs = repositories.iter().flat_map(|repository| &repository.pack);
        let lacking = self.inbox.lacks(lists.clone().chain(packs))?;
        if !lacking.is_empty() {
            return Ok(lacking);
        }

        let mut files = Vec::new();
        for list in file_lists {
            for file in self.inbox.json::<Vec<TreeFile>>(list)? {
                files.push((below(self.root(), &file.name)?, file));
            }
        }
        let store = self.context.store()?;
        let _hold = store.prepare()?;
        let versions = versions.iter().map(|(name, blob)| Ok((name, self.inbox.json(blob)?)));
        let versions = versions.collect::<Result<Vec<(&String, Version)>>>()?;
        let objects = objects_lacking(&store, &versions)?;
        let outdated =
            Vec::from_iter(files.iter().filter(|(at, file)| !self.is_in_place(at, file)));
        let contents = outdated.iter().filter_map(|(_, file)| match &file.content {
            EntryContent::File { blob, .. } => Some(blob),
            _ => None,
        });
        let lacking = self.inbox.lacks(contents.chain(&objects))?;
        if !lacking.is_empty() {
            return Ok(lacking);
        }

        for Blob { sha256, .. } in &objects {
            store.receive_file(&self.inbox.place(sha256)?, sha256)?;
        }
        for (name, version) in versions {
            store.receive_version(name, version)?;
        }
        self.check_out(description, &files)?;
        let mut placed = Vec::new();
        for (at, file) in outdated {
            match file.content {
                EntryContent::Deleted => Mirror::remove(self.root(), file.name.path())?,
                _ => placed.push((file, at.clone(), self.root().to_owned())),
            }
        }
        self.inbox.put_in_place(&placed)?;
        for (at, file) in &files {
            set_attributes(at, file).cannot_at("write", at)?;
        }
        self.inbox.keep_only(&lists.map(|blob| blob.sha256.as_str()).collect());
        Ok(Vec::new())
    }

    /// Brings each repository to its commit, and removes what an earlier job needed and this one does not.
    fn check_out(
        &self,
        description: &TreeDescription,
        files: &[(PathBuf, TreeFile)],
    ) -> Result<()> {
        let own = files.iter().filter(|(_, file)| !matches!(file.content, EntryContent::Committed));
        let submodules = description.repositories.iter().skip(1).map(|it| &it.folder);
        let names = BTreeSet::from_iter(own.map(|(_, file)| &file.name).chain(submodules));
        let list = self.folder.join("placed.json");
        let earlier: BTreeSet<RawText> = notes::read(&list)?.unwrap_or_default();
        for name in earlier.iter().filter(|name| !names.contains(name)) {
            Mirror::remove(self.root(), name.path())?;
        }
        if !earlier.iter().eq(names.iter().copied()) {
            notes::write(&list, &names)?;
        }
        let spared = names.iter().map(|name| self.root().join(name.path())).collect();
        for repository in &description.repositories {
            let root = below(self.root(), &repository.folder)?;
            if !path::upward(&root, self.root()).all(files::is_real_dir) {
                tree::make_way(&root, self.root()).cannot_at("create", &root)?;
            }
            let state: RepositoryState = self.inbox.json(&repository.state)?;
            let pack =
                repository.pack.as_ref().map(|it| self.inbox.place(&it.sha256)).transpose()?;
            let mirror = Mirror::at(&root);
            mirror.receive(&state, pack.as_deref())?;
            mirror.check_out(&state.commit, &spared)?;
            let ignored = self.inbox.json::<Vec<RawText>>(&description.ignored)?;
            let names =
                ignored.iter().map(|name| name.path().strip_prefix(repository.folder.path()));
            mirror.ignore(names.flatten())?;
        }
        Ok(())
    }

    fn is_in_place(&self, place: &Path, file: &TreeFile) -> bool {
        let is_reached = path::upward(path::parent(place), self.root()).all(files::is_real_dir);
        let found = if is_reached { fs::symlink_metadata(place).ok() } else { None };
        match (&file.content, found) {
            (EntryContent::Committed, _) | (EntryContent::Deleted, None) => true,
            // A folder there is for the files that have taken a deleted one's place.
            (EntryContent::Deleted | EntryContent::Folder, Some(found)) => found.is_dir(),
            (EntryContent::Link(text), Some(_)) => {
                fs::read_link(place).is_ok_and(|found| found.as_os_str() == text.0)
            }
            (EntryContent::File { blob, .. }, Some(found)) => {
                found.is_file()
                    && found.len() == blob.size
                    && hashes::of(place).is_ok_and(|sha256| sha256 == blob.sha256)
            }
            (_, None) => false,
        }
    }
}

fn objects_lacking(store: &Store, versions: &[(&String, Version)]) -> Result<BTreeSet<Blob>> {
    let mut lacking = BTreeSet::new();
    for (name, version) in versions {
        version.check_received(name)?;
        for (_, size, sha256) in version.entries.files() {
            if !store.has(size, sha256) {
                lacking.insert(Blob { sha256: sha256.clone(), size });
            }
        }
    }
    Ok(lacking)
}

/// What is right already is left alone, so that all that is known of the file stays valid.
fn set_attributes(place: &Path, file: &TreeFile) -> std::io::Result<()> {
    let Some(found) = tree::if_present(fs::symlink_metadata(place))? else { return Ok(()) };
    if let EntryContent::File { mode, .. } = file.content
        && found.is_file()
        && found.mode() & 0o777 != mode
    {
        files::set_mode(place, mode & 0o777)?;
    }
    if !found.is_dir() && (found.mtime(), found.mtime_nsec()) != file.mtime {
        tree::set_mtime(place, file.mtime.0, file.mtime.1)?;
    }
    Ok(())
}
