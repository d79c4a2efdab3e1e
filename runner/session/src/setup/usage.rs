//! Watches which files a build opens and maps.
//!
//! In the checkout, the installed packages and the shared folders, every open is seen, or else the
//! whole folder is reported as unseen. In a toolchain, only the folders near the top are watched.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::preflight::Inputs;
use crate::preflight::ties::reports_open_of;
use common::Result;
use files::watcher::{OpenWatcher, Places};
use files::{Walk, path, stamp};
use model::plan::Plan;
use sandbox::observe::Observer;
use sandbox::{Sandbox, host};
use tools::language::SandboxView;

/// Watching a folder costs about 25 µs, and some of the user's allowance of watches.
const MOST_FOLDERS: usize = 50_000;
const MOST_FOLDERS_OF_TOOLCHAIN: usize = 500;
/// No package manager accounts for these, and compilers search them.
const LOCAL: [&str; 2] = ["/usr/local/include", "/usr/local/lib"];

pub struct Usage {
    /// A file that has changed since the build began has a later ctime than this.
    pub begun: SystemTime,
    /// By their paths on the host.
    pub used: BTreeSet<PathBuf>,
    /// The folders in which opens could not be seen.
    pub unseen: BTreeSet<PathBuf>,
}

impl Usage {
    /// Call this before the sandbox is made, since that may copy the files.
    pub fn begin() -> Self {
        let begun = SystemTime::now();
        stamp::wait_for_next_tick(begun);
        Self { begun, used: BTreeSet::new(), unseen: BTreeSet::new() }
    }
}

pub struct UsageWatch<'a> {
    inputs: &'a Inputs<'a>,
    plan: &'a Plan,
    usage: &'a mut Usage,
    /// The folders in which every open must be seen.
    tops: BTreeSet<PathBuf>,
    opens: OpenWatcher,
    pub observer: Observer,
}

impl<'a> UsageWatch<'a> {
    /// Call this just before the command starts.
    pub fn start(
        inputs: &'a Inputs,
        plan: &'a Plan,
        sandbox: &Sandbox,
        usage: &'a mut Usage,
    ) -> Result<Self> {
        let Inputs { invocation, suite, gpu, .. } = inputs;
        let view = SandboxView { plan, root: sandbox.root_path() };
        let (root, tops) = (invocation.root(), tops(inputs, plan));
        let config = invocation.context.config.as_ref();
        let has_events = config.is_some_and(|file| reports_open_of(&view.resolve(file)));
        let mut places = Vec::new();
        for top in &tops {
            // Where nothing can be hidden, a shared file has several paths.
            let is_shared = top != root && suite.shared.iter().any(|it| it.starts_with(top));
            let folders = folders_in(&view, top, MOST_FOLDERS + 1);
            if !has_events || folders.len() > MOST_FOLDERS || is_shared && !plan.abilities.can_hide
            {
                usage.unseen.insert(top.clone());
                continue;
            }
            if top == root && !plan.abilities.can_hide {
                // An editable install leads the command to the checkout itself, and not to its copy.
                places.extend(folders.iter().map(|(host, _)| (host.clone(), host.clone())));
            }
            places.extend(folders);
        }
        // These come last, in case the watches run out.
        places.extend(folders_of_toolchains(inputs, &view, &tops));
        let mut observer = host::observe(plan, sandbox, gpu, invocation.request.options.capture)?;
        observer.begin()?;
        Ok(Self { inputs, plan, usage, tops, opens: OpenWatcher::start(places), observer })
    }

    /// Call this as soon as the command has ended.
    pub fn finish(self) {
        let Self { inputs, plan, usage, tops, opens, observer } = self;
        let events = opens.finish();
        for top in tops {
            let is_unwatched = events.unwatched.iter().any(|(place, _)| place.starts_with(&top));
            if is_unwatched || events.lost.is_some() {
                usage.unseen.insert(top);
            }
        }
        // A package manager keeps its settings at the top of its cache, and its locks beside them.
        let is_lock =
            |file: &Path| path::name(file).starts_with('.') && inputs.suite.is_in_tool_cache(file);
        usage.used.extend(events.paths.into_iter().filter(|file| !is_lock(file)));
        usage.used.extend(observer.finish().files.iter().map(|file| plan.to_host(&file.path)));
    }
}

fn tops(Inputs { invocation, suite, .. }: &Inputs, plan: &Plan) -> BTreeSet<PathBuf> {
    let watched = plan.mounts.iter().filter(|mount| mount.is_watched());
    let mut all = Vec::from_iter(watched.map(|mount| mount.target.clone()));
    all.extend(suite.installations.package_folders().into_iter().map(PathBuf::from));
    all.extend(suite.setup.package_folders.iter().chain(&suite.shared).cloned());
    all.extend(suite.outside_code(invocation.root()));
    all.extend(invocation.context.checkout.git_folders());
    let real = all.iter().map(|top| path::resolve(top).real);
    let all = BTreeSet::from_iter(real.filter(|top| plan.mounts.show(top) && top.exists()));
    // A shared folder around the checkout does not stand for it: the checkout is a mount of its own.
    let is_outermost = |top: &&PathBuf| {
        *top == invocation.root() || !top.ancestors().skip(1).any(|above| all.contains(above))
    };
    all.iter().filter(is_outermost).cloned().collect()
}

fn folders_of_toolchains(inputs: &Inputs, view: &SandboxView, tops: &BTreeSet<PathBuf>) -> Places {
    let mut folders = BTreeMap::new();
    let shared = inputs.suite.shared_paths.iter().map(|share| path::resolve(&share.path).real);
    for top in BTreeSet::from_iter(shared.chain(LOCAL.map(PathBuf::from))) {
        let is_done = top.ancestors().any(|part| tops.contains(part));
        // The system's own list of packages stands for `/usr`.
        if !is_done && top != Path::new("/usr") && view.plan.mounts.show(&top) {
            let is_cache = inputs.suite.is_in_tool_cache(&top);
            let most = if is_cache { 1 } else { MOST_FOLDERS_OF_TOOLCHAIN };
            folders.extend(folders_in(view, &top, most));
        }
    }
    Vec::from_iter(folders)
}

/// At most this many of the folders in the host's `top`, each with the path by which the sandbox has
/// it. A watch that is set through that path sees only the sandbox's processes.
fn folders_in(view: &SandboxView, top: &Path, most: usize) -> Places {
    let own = view.resolve(top);
    // git's objects never change, and they come and go as git packs them.
    let is_object_store = |folder: &Path| {
        folder.ends_with("objects") && folder.with_file_name("HEAD").exists()
            || folder.ends_with(".git/lfs")
    };
    let walk = Walk::new(&own).only_folders().skipping(is_object_store).at_most(most);
    let named =
        |place: PathBuf| (path::join(top, place.strip_prefix(&own).unwrap_or(&place)), place);
    walk.list().into_iter().flatten().map(|folder| named(folder.path)).collect()
}
