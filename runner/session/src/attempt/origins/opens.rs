//! Watches which files the suite opens, in the places where a file's origin may be in doubt.
//!
//! A watch is set for each folder, and no file is looked at unless the suite used it. Where opens
//! could not be seen, every file counts as used. So does a file that got another name, by which it may
//! have been opened.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use crate::preflight::Inputs;
use crate::preflight::work_tree::WorkTree;
use common::digest;
use files::watcher::{Events, OpenWatcher};
use files::{FileStamp, Walk, cache, path, tree};
use model::plan::Plan;
use tools::language::SandboxView;
use tools::node_modules::strays;
use tools::packages::InstalledFolder;
use tools::{hub, products};

/// Where the last run of the same commit and command left an installation alone, only this many of
/// its folders are watched, from the top down. An interpreter opens a file in those as it starts.
const FEW_FOLDERS: usize = 256;
/// How far below a shared folder the blobs of a model cache may lie.
const BLOB_LEVELS: usize = 6;

pub struct Opens<'a> {
    inputs: &'a Inputs<'a>,
    watcher: OpenWatcher,
    places: HashSet<PathBuf>,
    /// The installations of which only some folders are watched.
    watched_in_part: Vec<InstalledFolder>,
    /// The tops of all the installations that have many folders.
    large: Vec<PathBuf>,
    strays: BTreeSet<PathBuf>,
    /// The files that no package lists: each by its path on the host and in the sandbox, and as it was
    /// at the start. A new hard link causes no event in a file's folder, but changes its ctime.
    unlisted: Vec<(PathBuf, PathBuf, Option<FileStamp>)>,
}

/// By their paths on the host.
pub struct OpenedFiles {
    pub files: BTreeSet<PathBuf>,
    /// Those of them that were renamed themselves.
    pub moved: BTreeSet<PathBuf>,
    /// The files that were removed.
    pub deleted: BTreeSet<PathBuf>,
    /// Why some of them are not known to have been opened.
    pub unobserved: Option<String>,
    /// The entries of dependency folders that belong to no package.
    pub strays: BTreeSet<PathBuf>,
    /// The folders whose products a build tool was seen to look at.
    pub checked_folders: HashSet<PathBuf>,
}

fn folders_in(top: &Path, apart: &[PathBuf], most: usize) -> Vec<PathBuf> {
    let walk = Walk::new(top).only_folders().skipping(|it| apart.iter().any(|other| other == it));
    // What sealrun cannot list, the suite cannot list either.
    walk.at_most(most).list().into_iter().flatten().map(|folder| folder.path).collect()
}

/// Bytecode that sealrun compiled stands for its source, and lies in folders that the host may lack.
fn cached_folders(plan: &Plan, top: &Path) -> Vec<PathBuf> {
    let Some(cached) = &plan.cached else { return Vec::new() };
    let own = folders_in(&path::under(cached, top), &[], usize::MAX);
    own.iter().filter_map(|it| Some(Path::new("/").join(it.strip_prefix(cached).ok()?))).collect()
}

/// The folders to watch outside the installations.
fn other_places(inputs: &Inputs, plan: &Plan, strays: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let WorkTree { kept, pointers, .. } = &inputs.tree;
    let mut files = Vec::from_iter(kept.iter().chain(pointers).chain(strays));
    // A build may copy a pointer to wherever the tests look for the content.
    if let Some(built) = &plan.built
        && !pointers.is_empty()
    {
        let names: HashSet<_> = pointers.iter().map(|it| it.file_name()).collect();
        files.extend(built.files.iter().filter(|it| names.contains(&it.file_name())));
    }
    let mut places = Vec::new();
    for folder in files.into_iter().map(|file| path::parent(file)).collect::<HashSet<_>>() {
        places.extend([folder.to_owned(), folder.join("__pycache__")]);
    }
    places.extend(strays.iter().flat_map(|stray| folders_in(stray, &[], usize::MAX)));
    // Elsewhere the opens in shared folders are among the run's reads.
    if !plan.abilities.can_hide {
        places.extend(blob_folders(inputs));
    }
    places
}

/// The file that notes which large installations the last run of a command left alone.
fn note(Inputs { invocation, .. }: &Inputs) -> PathBuf {
    invocation.context.locations.runs_of(invocation.root()).join("unused-1")
}

fn line_in_note(inputs: &Inputs, top: &Path) -> String {
    let commit = inputs.tree.commit.as_deref().unwrap_or_default();
    let words = inputs.invocation.command.iter().map(|word| word.as_encoded_bytes());
    let all = Vec::from_iter(words.chain([commit.as_bytes(), top.as_os_str().as_encoded_bytes()]));
    format!("{}\n", digest::sha256_bytes(&all.join(&0)))
}

impl<'a> Opens<'a> {
    /// Call this before the run. None where the policy does not ask for origins.
    pub fn watch(inputs: &'a Inputs<'a>, view: &SandboxView) -> Option<Self> {
        if !inputs.invocation.policy.requires_unmodified_packages {
            return None;
        }
        let Inputs { suite, tree, .. } = inputs;
        let unused = String::from_utf8(cache::read_sealed(&note(inputs)).unwrap_or_default())
            .unwrap_or_default();
        let (mut places, mut watched_in_part, mut large) = (HashSet::new(), Vec::new(), Vec::new());
        for mut installed in suite.installations.installed_folders() {
            if installed.top == inputs.invocation.root() {
                installed.top.push("lib");
            }
            let is_unused = unused.contains(&line_in_note(inputs, &installed.top));
            let most = if is_unused { FEW_FOLDERS } else { usize::MAX };
            let folders = folders_in(&installed.top, &installed.apart, most);
            if folders.len() >= FEW_FOLDERS {
                large.push(installed.top.clone());
            }
            places.extend(cached_folders(view.plan, &installed.top));
            if is_unused && folders.len() >= FEW_FOLDERS {
                watched_in_part.push(installed);
            }
            places.extend(folders);
        }
        let strays = tree.dependencies.iter().flat_map(|folder| strays::in_dependencies(folder));
        let strays = BTreeSet::from_iter(strays);
        places.extend(other_places(inputs, view.plan, &strays));
        let inside = |place: &PathBuf| {
            (place.clone(), path::under(&view.root, view.inside(place).as_inside()))
        };
        let watcher = OpenWatcher::start(places.iter().map(inside).collect());
        let unlisted = tree.kept.iter().chain(&tree.pointers).chain(&strays).map(inside);
        let unlisted =
            unlisted.map(|(host, own)| (host, own.clone(), FileStamp::at(&own))).collect();
        Some(Self { inputs, watcher, places, watched_in_part, large, strays, unlisted })
    }

    /// Call this as soon as the suite has ended.
    pub fn finish(self) -> OpenedFiles {
        let Self { inputs, watcher, places, watched_in_part, large, strays, unlisted } = self;
        let events = watcher.finish();
        let mut unobserved = events.gap();
        let Events { paths: mut files, mut moved, deleted, unwatched, lost } = events;
        // Bytecode and other files that the run wrote are often put in place by a rename.
        moved.retain(|file| file.is_file());
        files.extend(moved.iter().cloned());
        for (host, own, before) in unlisted {
            if own.is_file() && FileStamp::at(&own) != before {
                files.insert(host);
            }
        }
        let is_used =
            |top: &Path| lost.is_some() || path::at_or_below(&files, top).next().is_some();
        let lines: String =
            large.iter().filter(|top| !is_used(top)).map(|top| line_in_note(inputs, top)).collect();
        if cache::read_sealed(&note(inputs)).unwrap_or_default() != lines.as_bytes() {
            cache::write_sealed(&note(inputs), lines.into_bytes());
        }

        let mut unseen = Vec::from_iter(unwatched.into_iter().map(|(folder, _)| folder));
        if lost.is_some() {
            unseen.extend(places.iter().cloned());
        }
        for InstalledFolder { top, apart } in watched_in_part.iter().filter(|it| is_used(&it.top)) {
            unseen.extend(
                folders_in(top, apart, usize::MAX).into_iter().filter(|it| !places.contains(it)),
            );
            let name = inputs.invocation.context.name(top);
            unobserved.get_or_insert(format!(
                "this command did not use {name} before, so only the next run watches all of it"
            ));
        }
        let checked_folders = files.iter().filter_map(|it| products::folder_checked_through(it));
        let checked_folders = checked_folders.map(PathBuf::from).collect();
        let unseen: HashSet<_> = unseen.into_iter().collect();
        files.extend(unseen.iter().flat_map(|folder| files_in(inputs, folder)));
        OpenedFiles { files, moved, deleted, unobserved, strays, checked_folders }
    }
}

/// The files that the suite could have opened in `folder`.
pub fn files_in(inputs: &Inputs, folder: &Path) -> Vec<PathBuf> {
    let mut entries = tree::children_if_any(folder);
    entries.retain(|entry| {
        entry.is_file() && !entry.ancestors().any(|part| inputs.tree.hidden.contains(part))
    });
    entries
}

/// The folders in `host.share` in which a model cache keeps the files that it has hashes for.
pub fn blob_folders(inputs: &Inputs) -> BTreeSet<PathBuf> {
    let mut folders = BTreeSet::new();
    for top in &inputs.suite.shared {
        let all = Walk::new(top).only_folders().levels(BLOB_LEVELS).list().into_iter().flatten();
        folders.extend(all.flat_map(|folder| hub::folders_with_hashes(&folder.path)));
    }
    folders
}
