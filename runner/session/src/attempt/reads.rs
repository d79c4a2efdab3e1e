//! Records which files of golden artifacts and of `host.share` the suite opened.
//!
//! Only those files are hashed, and only after the run.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};

use crate::preflight::Inputs;
use crate::preflight::artifacts::GoldenFile;
use common::{Sha256, parallel};
use files::watcher::OpenWatcher;
use files::{FileStamp, Walk, hashes, path};
use model::plan::Plan;
use model::{Read, Run};
use sandbox::Sandbox;
use tools::hub;

/// Watching a folder costs about 25 µs, and some of the user's allowance of watches.
const MOST_FOLDERS: usize = 20_000;

pub struct Reads<'a> {
    inputs: &'a Inputs<'a>,
    plan: &'a Plan,
    sandbox: &'a Sandbox,
    /// By their real paths.
    golden: BTreeMap<PathBuf, Vec<GoldenFile>>,
    watch: OpenWatcher,
    error: Option<String>,
}

pub struct FilesRead {
    pub reads: Vec<Read>,
    /// Why `reads` may lack some.
    pub error: Option<String>,
    /// The real paths of the same files.
    pub opened: BTreeSet<PathBuf>,
    /// The real path of every file of the golden artifacts, whether or not it was opened.
    pub golden: HashSet<PathBuf>,
}

/// An opened file, under one name that the record gives it.
struct NamedFile<'a> {
    file: &'a PathBuf,
    name: PathBuf,
    /// The names in a Hugging Face cache by which the suite may have asked for it.
    in_hub: Vec<PathBuf>,
    golden: Option<&'a GoldenFile>,
}

/// Adds `top` and the folders in it. Returns false if there are too many.
fn add_folders(top: &Path, found: &mut BTreeSet<PathBuf>) -> bool {
    let walk = Walk::new(top).only_folders().at_most(MOST_FOLDERS + 1);
    found.extend(walk.list().into_iter().flatten().map(|folder| folder.path));
    found.len() <= MOST_FOLDERS
}

impl<'a> Reads<'a> {
    /// Call this before the run.
    pub fn watch(inputs: &'a Inputs, plan: &'a Plan, sandbox: &'a Sandbox) -> Self {
        let golden = inputs.artifacts.files();
        // A file that is mounted by itself does not tell the folder around it when it is opened.
        let mounted: BTreeSet<_> = plan.mounts.iter().map(|mount| &mount.target).collect();
        let place = |file: &PathBuf| {
            if mounted.contains(file) { file.clone() } else { path::parent(file).to_owned() }
        };
        let (mut places, mut error): (BTreeSet<_>, _) = (golden.keys().map(place).collect(), None);
        for shared in inputs.suite.shared.iter().filter(|path| path.is_dir() || path.is_file()) {
            if !plan.abilities.can_hide {
                error =
                    Some("in this sandbox, the suite reads shared files on the host itself".into());
            } else if !add_folders(shared, &mut places) {
                error = Some(format!("`host.share` has over {MOST_FOLDERS} folders"));
            }
        }
        let inside = |place: PathBuf| {
            let own = path::under(&sandbox.root_path(), plan.to_sandbox(&place).as_inside());
            (place, own)
        };
        let watch = OpenWatcher::start(places.into_iter().map(inside).collect());
        Self { inputs, plan, sandbox, golden, watch, error }
    }

    /// Call this as soon as the suite has ended.
    pub fn finish(self) -> FilesRead {
        let Self { inputs, plan, sandbox, golden, watch, error } = self;
        let (opened, context) = (watch.finish(), &inputs.invocation.context);
        let is_shared = |file: &&PathBuf| {
            !golden.contains_key(*file)
                && file.is_file()
                && inputs.suite.shared.iter().any(|top| file.starts_with(top))
        };
        let shared: BTreeSet<_> = opened.paths.iter().filter(is_shared).cloned().collect();
        let root = sandbox.root_path();
        let mut all = in_artifacts(&golden, &opened.paths, &root);
        for (file, in_hub) in hub::names(&root, &shared) {
            let name = if let [only] = &in_hub[..] { only.clone() } else { file.clone() };
            all.push(NamedFile { file, name, in_hub, golden: None });
        }
        let hashes = parallel::map(&all, 16, |NamedFile { file, golden, .. }| {
            let own = path::under(&root, plan.to_sandbox(file).as_inside());
            hash_if_unchanged(file, &own, *golden)
        });
        let read = |(NamedFile { name, in_hub, .. }, sha256): (&NamedFile, _)| {
            let (repository, revision) = hub::origin(in_hub);
            let others = in_hub.iter().filter(|other| *other != name);
            let possible_paths = others.map(|other| context.name(other)).collect();
            Read { path: context.name(name), sha256, repository, revision, possible_paths }
        };
        let reads: BTreeSet<_> = all.iter().zip(hashes).map(read).collect();
        let used: BTreeSet<_> = all.iter().map(|named| named.file.clone()).collect();

        FilesRead {
            reads: Vec::from_iter(reads),
            error: error.or(opened.gap()),
            opened: used,
            golden: golden.into_keys().collect(),
        }
    }
}

/// Each `opened` file of the golden artifacts, under each of its names. Where an artifact holds a
/// Hugging Face cache, only the name that the suite is known to have used stands for a repository.
fn in_artifacts<'a>(
    golden: &'a BTreeMap<PathBuf, Vec<GoldenFile>>,
    opened: &'a BTreeSet<PathBuf>,
    root: &Path,
) -> Vec<NamedFile<'a>> {
    let all_names = |file| golden[file].iter().map(|known| known.name.clone()).collect();
    let files = opened.iter().filter(|file| golden.contains_key(*file));
    let mut names = BTreeMap::from_iter(files.map(|file| (file, all_names(file))));
    hub::narrow_down(&mut names, root, opened);
    let mut found = Vec::new();
    for (file, used) in names {
        for known in &golden[file] {
            let name = known.name.clone();
            let in_hub = if used == [name.as_path()] { used.clone() } else { Vec::new() };
            found.push(NamedFile { file, name, in_hub, golden: Some(known) });
        }
    }
    found
}

/// The hash of the host's `file`, if the sandbox's `own` still has that content.
fn hash_if_unchanged(file: &Path, own: &Path, known: Option<&GoldenFile>) -> Option<Sha256> {
    let (before, sha256) = match known {
        Some(known) => (known.metadata.clone(), known.sha256.clone()),
        None => (fs::metadata(file).ok()?, hashes::of(file).ok()?),
    };
    let now = fs::symlink_metadata(own).ok().filter(Metadata::is_file)?;
    let is_untouched = FileStamp::of(&before).is_same_apart_from_inode(&FileStamp::of(&now));
    let has_same_content = || {
        File::open(own)
            .and_then(|own| hashes::of_open(file, &own))
            .is_ok_and(|(found, _)| found == sha256)
    };
    if is_untouched || has_same_content() { Some(sha256) } else { None }
}

/// A notice for each golden artifact of which a suite opened nothing.
pub fn notices(inputs: &Inputs, run: &Run) -> Vec<String> {
    let is_whole = run.reads_error.is_none()
        && run.exit_code == 0
        && inputs.invocation.request.shard.is_none();
    if !is_whole || run.tests.is_empty() {
        return Vec::new();
    }
    let places = inputs.artifacts.own_locations();
    let names = places.map(|place| inputs.invocation.context.name(place));
    let unread =
        names.filter(|name| run.reads.iter().all(|read| !Path::new(&read.path).starts_with(name)));
    unread
        .map(|name| format!("the suite opened no file of the golden artifact at {name}"))
        .collect()
}
