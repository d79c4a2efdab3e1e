//! Finds the files that a build depends on: those that it opened, mapped, replaced or deleted.
//!
//! In the checkout, the installed packages and the shared folders, every open is seen, or else
//! every file counts. In a toolchain, only the folders near the top are watched.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use sha2::{Digest, Sha256};

use super::products::Products;
use super::view::SetupView;
use crate::preflight::Inputs;
use common::parallel;
use files::watcher::OpenWatcher;
use files::{FileStamp, Walk, hashes, path, stamp, tree};
use model::facts::Preflight;
use model::plan::Plan;
use project::TOOLS;
use sandbox::Sandbox;
use sandbox::observe::Observer;
use tools::language::SandboxView;

/// Watching a folder costs about 25 µs, and some of the user's allowance of watches.
const MOST_FOLDERS: usize = 50_000;
const MOST_FOLDERS_OF_TOOLCHAIN: usize = 500;
/// No package manager accounts for these, and compilers search them.
const LOCAL: [&str; 2] = ["/usr/local/include", "/usr/local/lib"];

/// A digest of what is at a path.
pub type Signature = [u8; 32];

pub struct Dependencies {
    pub paths: BTreeSet<PathBuf>,
    /// None if the build must not be kept, because a file changed while it ran or cannot be read.
    pub signatures: Option<Vec<(PathBuf, Signature)>>,
}

pub struct DependencyWatch<'a> {
    inputs: &'a Inputs<'a>,
    plan: &'a Plan,
    view: &'a SetupView,
    begun: SystemTime,
    used: BTreeSet<PathBuf>,
    /// The folders in which every open must be seen.
    tops: BTreeSet<PathBuf>,
    /// Those of them in which it was not.
    unseen: BTreeSet<PathBuf>,
}

/// The signature of what a build finds at `host`, and when that last changed.
pub fn signature(inputs: &Inputs, host: &Path) -> io::Result<(Signature, SystemTime)> {
    let supplied = inputs.artifacts.supplied().map(|tree| path::under(&tree, host));
    let supplied = supplied.filter(|file| file.is_file());
    let file = supplied.as_deref().unwrap_or(host);
    let metadata = match fs::symlink_metadata(file) {
        Err(error) if tree::is_absence(&error) => return Ok(([0; 32], SystemTime::UNIX_EPOCH)),
        metadata => metadata?,
    };
    let mut changed = FileStamp::of(&metadata).changed();
    let mut hash = Sha256::new_with_prefix((metadata.mode() & 0o170_100).to_le_bytes());
    if metadata.is_symlink() {
        hash.update(fs::read_link(file)?.as_os_str().as_encoded_bytes());
    } else if metadata.is_file() {
        hash.update(hashes::known(file, &metadata).map_or_else(|| hashes::of(file), Ok)?.as_bytes());
    } else if metadata.is_dir() {
        let all = Walk::new(file).skipping(|place| TOOLS.is_named_cache(place)).list()?;
        hash.update(tree::fingerprint_of(file, &all));
        let times = all.iter().map(|found| FileStamp::of(&found.metadata).changed());
        changed = times.fold(changed, SystemTime::max);
    }
    Ok((hash.finalize().into(), changed))
}

impl<'a> DependencyWatch<'a> {
    /// Call this before the sandbox is made.
    pub fn new(inputs: &'a Inputs, plan: &'a Plan, view: &'a SetupView) -> Self {
        let Inputs { invocation, suite, .. } = inputs;
        let watched = plan.mounts.iter().filter(|mount| mount.is_watched());
        let mut all = BTreeSet::from_iter(watched.map(|mount| mount.target.clone()));
        let packages = suite.installations.package_folders().into_iter().map(PathBuf::from);
        let others = packages.chain(suite.outside_code(invocation.root()));
        let others = others.chain(invocation.context.checkout.git_folders());
        all.extend(others.map(|top| path::resolve(&top).real).chain(suite.shared.iter().cloned()));
        all.retain(|top| plan.mounts.show(top) && top.exists());
        let is_outermost = |top: &&PathBuf| !top.ancestors().skip(1).any(|it| all.contains(it));
        let mut tops: BTreeSet<_> = all.iter().filter(is_outermost).cloned().collect();
        tops.insert(invocation.root().to_owned());
        // From here on, a change to a file gives it a later ctime than this.
        let begun = SystemTime::now();
        stamp::wait_for_next_tick(begun);
        Self { inputs, plan, view, begun, used: BTreeSet::new(), tops, unseen: BTreeSet::new() }
    }

    /// Call this just before the command starts.
    pub fn start(&mut self, sandbox: &Sandbox) -> OpenWatcher {
        let Inputs { invocation, suite, .. } = self.inputs;
        let view = SandboxView { plan: self.plan, root: sandbox.root_path() };
        let mut places = Vec::new();
        for top in &self.tops {
            // Where nothing can be hidden, a shared file has several paths.
            let has_one_path = self.plan.abilities.can_hide
                || !suite.shared.iter().any(|shared| shared.starts_with(top) && top != invocation.root());
            let folders = folders_in(&view, top, MOST_FOLDERS + 1);
            if has_one_path && folders.len() <= MOST_FOLDERS {
                places.extend(folders);
            } else {
                self.unseen.insert(top.clone());
            }
        }
        if !reports_opens(&view, invocation.context.config.as_deref()) {
            self.unseen.extend(self.tops.iter().cloned());
        }
        let mut of_toolchains = BTreeMap::new();
        let shared = suite.shared_paths.iter().map(|share| path::resolve(&share.path).real);
        for top in BTreeSet::from_iter(shared.chain(LOCAL.map(PathBuf::from))) {
            let is_done = top.ancestors().any(|part| self.tops.contains(part));
            if !is_done && top != Path::new("/usr") && self.plan.mounts.show(&top) {
                let most = if self.is_in_tool_cache(&top) { 1 } else { MOST_FOLDERS_OF_TOOLCHAIN };
                of_toolchains.extend(folders_in(&view, &top, most));
            }
        }
        places.extend(of_toolchains);
        OpenWatcher::start(places)
    }

    /// Call this as soon as the command has ended.
    pub fn finish(&mut self, opens: OpenWatcher, observer: Observer) {
        let events = opens.finish();
        for top in &self.tops {
            let is_unwatched = events.unwatched.iter().any(|(place, _)| place.starts_with(top));
            if is_unwatched || events.lost.is_some() {
                self.unseen.insert(top.clone());
            }
        }
        // A package manager keeps its settings at the top of its cache, and its locks beside them.
        let is_lock = |file: &Path| path::name(file).starts_with('.') && self.is_in_tool_cache(file);
        self.used = events.paths.into_iter().filter(|file| !is_lock(file)).collect();
        self.used.extend(observer.finish().files.iter().map(|file| self.plan.to_host(&file.path)));
    }

    fn is_in_tool_cache(&self, file: &Path) -> bool {
        self.inputs.suite.tool_caches.iter().any(|cache| file.starts_with(cache))
    }

    pub fn conclude(&self, products: &Products, preflight: &Preflight) -> Dependencies {
        let paths = self.paths(products);
        let listed = Vec::from_iter(&paths);
        let signed = parallel::map(&listed, 64, |file| match signature(self.inputs, file) {
            Ok((signature, changed)) if changed <= self.begun => Some(((*file).clone(), signature)),
            outcome => {
                tracing::debug!(?file, error = ?outcome.err(), "this file keeps the build from being kept");
                None
            }
        });
        let is_steady = self.has_work_tree_stayed(&paths, preflight);
        tracing::debug!(files = paths.len(), unseen = ?self.unseen, is_steady, "found what the build used");
        let signatures = if is_steady { signed.into_iter().collect() } else { None };
        Dependencies { paths, signatures }
    }

    fn paths(&self, products: &Products) -> BTreeSet<PathBuf> {
        let Inputs { invocation, suite, artifacts, .. } = self.inputs;
        let root = invocation.root();
        let covered = products.replaced.iter().chain(&products.deleted);
        let covered = covered.filter(|file| !self.is_in_tool_cache(file));
        let mut paths = BTreeSet::new();
        for file in self.used.iter().chain(covered) {
            // Python opens a module's bytecode, and looks only at the times of its source.
            let source = suite.installations.source_of(file).filter(|source| source.exists());
            let file = source.unwrap_or_else(|| file.clone());
            let is_supplied =
                || artifacts.supplied().is_some_and(|tree| path::under(&tree, &file).is_file());
            // The others were made by the build itself.
            if self.plan.mounts.show(&file) && files::present(&file) || is_supplied() {
                paths.insert(file);
            }
        }
        // A build that made nothing may have found its products up to date by their times alone.
        let counts_all =
            self.unseen.contains(root) || !products.are_for_project || self.view.audit.is_none();
        // Following a link is not opening it.
        let sources = self.view.sources(root).into_iter();
        paths.extend(sources.filter(|file| counts_all || file.is_symlink()));
        paths.extend(self.unseen.iter().filter(|top| *top != root).cloned());
        if self.unseen.contains(root) {
            let extra = self.view.audit.iter().flat_map(|audit| &audit.extra);
            paths.extend(extra.filter(|extra| self.plan.mounts.show(extra)).cloned());
            paths.extend(suite.installations.package_folders().into_iter().map(PathBuf::from));
            paths.extend(artifacts.manifests().cloned());
        }
        // Listing a folder is not opening a file either: a new tag or a new model may count.
        let has_used = |paths: &BTreeSet<_>, top: &Path| path::at_or_below(paths, top).next().is_some();
        for git in invocation.context.checkout.git_folders().iter().map(|it| path::resolve(it).real) {
            if self.unseen.contains(root) || has_used(&paths, &git) {
                paths.extend(["HEAD", "packed-refs", "refs/heads", "refs/tags"].map(|it| git.join(it)));
            }
        }
        if artifacts.locations().into_iter().any(|location| has_used(&paths, location)) {
            paths.extend(artifacts.manifests().cloned());
        }
        paths
    }

    /// Whether the build had the files that the key names, and no others even for a moment.
    fn has_work_tree_stayed(&self, paths: &BTreeSet<PathBuf>, preflight: &Preflight) -> bool {
        let Some(audit) = &self.view.audit else { return true };
        let context = &self.inputs.invocation.context;
        let changed =
            audit.watch.changed(|new| TOOLS.is_named_cache(new) || evidence::holds_evidence(new));
        let is_unused = |file: &PathBuf| file.is_file() && !paths.contains(file);
        let was_untracked: BTreeSet<_> = preflight.checkout.untracked.iter().collect();
        audit.commit == preflight.commit
            && context.names(&audit.edited) == preflight.checkout.edited
            && context.names(&audit.untracked).iter().all(|name| was_untracked.contains(name))
            && changed.iter().all(|file| audit.committed.contains(file) && is_unused(file))
    }
}

/// At most this many of the folders in the host's `top`, each with the path by which the sandbox has
/// it. A watch that is set through that path sees only the sandbox's processes.
fn folders_in(view: &SandboxView, top: &Path, most: usize) -> Vec<(PathBuf, PathBuf)> {
    let own = view.resolve(top);
    // git's objects never change, and they come and go as git packs them.
    let is_object_store = |folder: &Path| {
        folder.ends_with("objects") && folder.with_file_name("HEAD").exists()
            || folder.ends_with(".git/lfs")
    };
    let walk = Walk::new(&own).only_folders().skipping(is_object_store).at_most(most);
    let named = |place: PathBuf| (path::join(top, place.strip_prefix(&own).unwrap_or(&place)), place);
    walk.list().into_iter().flatten().map(|folder| named(folder.path)).collect()
}

/// Some file systems take a watch, and then report nothing. `file` is one of the checkout's.
fn reports_opens(view: &SandboxView, file: Option<&Path>) -> bool {
    let Some(own) = file.map(|file| view.resolve(file)) else { return false };
    let watcher = OpenWatcher::start(vec![(PathBuf::new(), path::parent(&own).to_owned())]);
    fs::File::open(&own).is_ok() && !watcher.finish().paths.is_empty()
}
