//! Describes the work tree to the host, and sends what the host lacks of it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::connection::{ConnectionFault, HostConnection};
use crate::messages::{
    EntryContent, FromHost, RepositoryDescription, ToHost, TreeDescription, TreeFile,
};
use crate::transfer::Outbox;
use crate::wire::RawText;
use checkout::{ReceivedHistory, Repository, RepositoryState};
use common::{Error, Result, digest};
use files::{OrCannot, path, progress, tree};
use project::Context;
use session::ProjectToSend;

/// About this many files are in one list.
const LIST: usize = 128;
/// A transfer of at least this size is announced.
pub const LARGE: u64 = 1 << 20;

pub struct TreeToSend {
    /// It names no pack, since those depend on what the host has.
    pub description: TreeDescription,
    repositories: Vec<(Repository, RepositoryState)>,
    outbox: Outbox,
}

impl TreeToSend {
    /// `base` is the commit that `--base` names.
    pub fn new(context: &Context, project: &ProjectToSend, base: Option<&str>) -> Result<Self> {
        let root = &context.checkout.root;
        let name = |file: &Path| RawText::new(file.strip_prefix(root).unwrap_or(file));
        let mut outbox = Outbox::default();
        let (mut repositories, mut described) = (Vec::new(), Vec::new());
        for (folder, commit) in &project.work_tree.repositories {
            let repository = Repository::at(folder);
            let state = repository.state(commit, if folder == root { base } else { None })?;
            let blob = outbox.add_json(&state);
            described.push(RepositoryDescription { folder: name(folder), state: blob, pack: None });
            repositories.push((repository, state));
        }
        let (store, mut versions) = (context.store()?, Vec::new());
        for (name, version) in &project.versions {
            outbox.add_files_of(version, &store);
            versions.push((name.clone(), outbox.add_json(version)));
        }
        let mut files = Vec::new();
        for (file, source) in &project.work_tree.files {
            files.push(describe(&mut outbox, name(file), source).cannot_at("read", source)?);
        }
        for file in project
            .work_tree
            .dated
            .iter()
            .filter(|file| !project.work_tree.files.contains_key(*file))
        {
            let metadata = fs::symlink_metadata(file).cannot_at("read", file)?;
            let mtime = (metadata.mtime(), metadata.mtime_nsec());
            files.push(TreeFile { name: name(file), content: EntryContent::Committed, mtime });
        }
        let file_lists = divide(files).iter().map(|list| outbox.add_json(list)).collect();
        let ignored =
            outbox.add_json(&Vec::from_iter(project.work_tree.ignored.iter().map(|it| name(it))));
        let description = TreeDescription {
            client_root: RawText::new(root),
            repositories: described,
            file_lists,
            ignored,
            versions,
        };
        Ok(Self { description, repositories, outbox })
    }

    pub fn repository_folders(&self) -> Vec<RawText> {
        self.description.repositories.iter().map(|it| it.folder.clone()).collect()
    }

    /// Returns when the host's copy is as described. The packs are made in `scratch`.
    pub fn send(
        &mut self,
        connection: &mut HostConnection,
        received: &[ReceivedHistory],
        scratch: &Path,
    ) -> Result<(), ConnectionFault> {
        let mut description = self.description.clone();
        let mut packs = Vec::new();
        let pairs = self.repositories.iter().zip(received);
        for (((repository, state), received), described) in pairs.zip(&mut description.repositories)
        {
            let pack: PathBuf = scratch.join(format!("pack-{}", packs.len()));
            let file = File::create(&pack).cannot_at("write", &pack)?;
            if repository.write_pack(state, received, file)? {
                described.pack = Some(self.outbox.add_file(&pack).cannot_at("read", &pack)?);
            }
            packs.push(pack);
        }
        let mut sent_whole = BTreeSet::new();
        loop {
            let FromHost::Lacks(wanted) = connection.ask(&ToHost::Update(description.clone()))?
            else {
                return Err(connection.unexpected());
            };
            if wanted.is_empty() {
                return Ok(packs
                    .iter()
                    .try_for_each(|it| tree::remove(it).cannot_at("remove", it))?);
            }
            // Once a blob has been sent from its start, the host lacks it only if its hash was wrong.
            if let Some(again) = wanted.iter().find(|it| sent_whole.contains(&it.sha256)) {
                let name = self.outbox.name_of(&again.sha256);
                let message = format!("{name} changed while it was being sent, or is corrupt");
                let cure = "wait until it has been written, and try again; `sealrun golden status` \
                            checks the store";
                return Err(Error::refused(message).cure(cure).into());
            }
            sent_whole
                .extend(wanted.iter().filter(|it| it.offset == 0).map(|it| it.sha256.clone()));
            let total = self.outbox.bytes_in(&wanted);
            if total >= LARGE {
                report::say(&format!(
                    "sealrun: sending {} to {}",
                    report::size(total),
                    connection.host()
                ));
            }
            let bar = if total >= LARGE { Some(progress::bytes(total, "sending")) } else { None };
            self.outbox.send(&wanted, |position, bytes| {
                bar.iter().for_each(|bar| bar.inc(bytes.len() as u64));
                connection.send(&ToHost::Bytes(position), bytes)
            })?;
        }
    }
}

fn describe(outbox: &mut Outbox, name: RawText, source: &Path) -> std::io::Result<TreeFile> {
    let can_be_sent = match tree::if_present(fs::symlink_metadata(source))? {
        // Behind a link that has replaced a folder lies something other than the committed file.
        Some(_) if path::locate(source) != source => false,
        // A folder with files in it is made for them.
        Some(found) if found.is_dir() => tree::children(source)?.is_empty(),
        Some(found) => found.is_file() || found.is_symlink(),
        None => false,
    };
    if !can_be_sent {
        return Ok(TreeFile { name, content: EntryContent::Deleted, mtime: (0, 0) });
    }
    outbox.add_entry(name.path(), source)
}

/// Divides the files by the hashes of their names, so that a change leaves the other lists as they were.
fn divide(files: Vec<TreeFile>) -> Vec<Vec<TreeFile>> {
    let number = files.len().div_ceil(LIST).next_power_of_two();
    let mut lists = Vec::from_iter((0..number).map(|_| Vec::new()));
    for file in files {
        let hash = digest::sha256_bytes(file.name.0.as_encoded_bytes());
        lists[usize::from_str_radix(&hash[..7], 16).unwrap_or(0) % number].push(file);
    }
    lists.retain(|list| !list.is_empty());
    lists
}
