//! Works what the preflight found into a plan.

mod built;
mod mounts;
mod opening;
mod parts;

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::preflight::Inputs;
use crate::preflight::suite::Suite;
use crate::request::SetupRequest;
use files::cache::CacheKind;
use files::disk::FileSystem;
use files::{path, state, tree};
use model::Workspace;
use model::config::Settings;
use model::explanation::Grants;
use model::network::Openings;
use model::plan::{self, InjectedFile, Mount, MountKind, Mounts, Plan, RootFolder, Variables};
use model::setup::BuiltFiles;
use sandbox::network;
use tools::language::RunnerSetup;
use tools::runners::shard;

/// A scratch folder for one attempt at a time, and the plan that uses it.
///
/// Attempts that follow each other get the same slot. Some backends show the suite the slot's
/// path, and a test whose id holds a path must have the same id each time.
pub struct Slot {
    pub folder: PathBuf,
    pub plan: Plan,
    /// What the record calls each thing that sealrun adds to the suite.
    pub additions: Vec<String>,
    pub notices: Vec<String>,
}

/// The folder in a slot to which runners report.
pub const RESULTS: &str = "results";
/// The folder in a slot that the suite knows as `SEALRUN_OUT`.
pub const SUITE_FILES: &str = "out";

impl Slot {
    /// Leaves the slot with nothing in it but empty folders for the results.
    pub fn start_afresh(&self) -> io::Result<()> {
        tree::make_empty(&self.folder).and_then(|()| self.clear_results())
    }

    pub fn clear_results(&self) -> io::Result<()> {
        [RESULTS, SUITE_FILES].iter().try_for_each(|name| tree::make_empty(&self.folder.join(name)))
    }
}

/// The slots that no attempt is using.
#[derive(Default)]
pub struct Slots {
    idle: Mutex<Vec<Slot>>,
    made: AtomicUsize,
}

impl Slots {
    pub fn take(&self, inputs: &Inputs) -> Slot {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        idle.unwrap_or_else(|| {
            let number = self.made.fetch_add(1, Ordering::Relaxed) + 1;
            inputs.plan(inputs.slot_folder(number), inputs.built.clone())
        })
    }

    pub fn put_back(&self, slot: Slot) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(slot);
    }
}

impl Inputs<'_> {
    pub fn slot_folder(&self, number: usize) -> PathBuf {
        self.invocation.folder.scratch().join(format!("slot-{number}"))
    }

    /// The suite's plan, on the files that were `built`.
    pub fn plan(&self, folder: PathBuf, built: Option<Arc<BuiltFiles>>) -> Slot {
        self.plan_with(folder, built, None)
    }

    /// The plan of an open sandbox in `slot`.
    pub fn open_plan(&self, slot: &Slot, grants: &Grants) -> Plan {
        let plan = self.plan_with(slot.folder.clone(), self.built.clone(), Some(grants)).plan;
        let cached = slot.plan.cached.clone();
        // A copy that was kept for the next run would hold the caller's files.
        Plan { network: false, openings: Openings::default(), cached, copies: None, ..plan }
    }

    fn plan_with(
        &self,
        folder: PathBuf,
        built: Option<Arc<BuiltFiles>>,
        grants: Option<&Grants>,
    ) -> Slot {
        let Self { invocation, suite, gpu, .. } = self;
        let (root, settings) = (invocation.root(), &invocation.settings);
        let root_folder = self.root_folder(&folder);

        let mut env = suite.env.clone();
        match grants {
            Some(grants) => self.grant_variables(grants, &mut env),
            None => network::add_variables(&mut env, &settings.openings),
        }
        let setup = RunnerSetup {
            results: &folder.join(RESULTS),
            golden: &self.artifacts.locations(),
            shard: invocation.request.shard,
            root_folder: root_folder.as_ref().map(|it| it.root.as_path()),
        };
        let mut added = suite.installations.instrument(&self.project_view(), &setup, &mut env);
        gpu.add_variables(&mut env);
        env.insert("SEALRUN_OUT".into(), plan::OUT.into());
        if let Some(shard) = invocation.request.shard {
            shard::add_variables(&mut env, shard);
        }
        added.mounts.push(Mount::new(plan::OUT, MountKind::Output(folder.join(SUITE_FILES))));

        let mut mounts = self.mounts(added.mounts, settings, &self.hidden_despite(grants), grants);
        if let Some(built) = &built {
            built::show(built, &self.home(), self.available.abilities(), &mut mounts);
        }
        self.mark_kept_layers(&mut mounts);
        if let Some(checkout) = mounts.layer_at(root) {
            checkout.parts = self.parts(built.as_deref());
        }
        let is_built = |file: &Path| built.as_ref().is_some_and(|built| built.covers(file));
        added.files.extend(git_settings(root, suite, &mounts).filter(|it| !is_built(&it.path)));
        added.files.extend(self.git_settings_for_copy(&mounts).filter(|it| !is_built(&it.path)));
        tracing::debug!(
            mounts = mounts.iter().count(),
            variables = env.len(),
            ?folder,
            "made the plan"
        );
        // Hiding the ignored files and showing them again would mean copying them again.
        let copies = if invocation.policy.shows_ignored_files { "all" } else { "commit" };
        let plan = Plan {
            command: invocation.command.clone(),
            cwd: invocation.cwd.clone(),
            env,
            built,
            copies: self.cache_for_copies(copies),
            injected_files: added.files,
            ..self.plan_without_command(&folder, settings, mounts)
        };
        Slot { folder, plan, additions: added.descriptions, notices: added.notices }
    }

    /// The plan of `setup.command`, in the slot at `folder`. The `hidden` files are absent in it.
    pub fn setup_plan(
        &self,
        SetupRequest { command, settings }: &SetupRequest,
        folder: &Path,
        hidden: &BTreeSet<PathBuf>,
    ) -> Plan {
        let Self { invocation, suite, gpu, .. } = self;
        let mut env = suite.setup.env.clone();
        gpu.add_variables(&mut env);
        network::add_variables(&mut env, &settings.openings);
        let mut mounts = self.mounts(Vec::new(), settings, hidden, None);
        for (target, layer) in mounts.outside_layers() {
            layer.kept_as = Some(target.to_owned());
        }
        // A build may remove an environment to make it anew, and a mount point cannot be removed.
        if invocation.request.options.workspace == Some(Workspace::Copy)
            && let Some(checkout) = mounts.layer_at(invocation.root())
        {
            checkout.parts.environments = self.environments(None);
        }
        Plan {
            command: command.clone(),
            cwd: invocation.context.project.clone(),
            env,
            copies: self.cache_for_copies("commit"),
            injected_files: git_settings(invocation.root(), suite, &mounts)
                .into_iter()
                .chain(self.git_settings_for_copy(&mounts))
                .collect(),
            ..self.plan_without_command(folder, settings, mounts)
        }
    }

    fn plan_without_command(&self, folder: &Path, settings: &Settings, mounts: Mounts) -> Plan {
        let abilities = self.available.abilities();
        Plan {
            command: Vec::new(),
            cwd: PathBuf::new(),
            env: Variables::new(),
            mounts,
            built: None,
            cached: None,
            copies: None,
            injected_files: Vec::new(),
            network: settings.network || !abilities.has_private_network,
            openings: settings.openings.clone(),
            timeout: self.invocation.request.options.timeout.or(settings.timeout),
            engine: self.invocation.engine(),
            limits: settings.limits,
            home: self.home(),
            abilities,
            root_folder: self.root_folder(folder),
        }
    }

    fn home(&self) -> PathBuf {
        path::resolve(&self.suite.identity.home).real
    }

    /// None on tmpfs, where `stat` does not show that a suite has written to a copy through a
    /// mapping.
    fn cache_for_copies(&self, variant: &str) -> Option<PathBuf> {
        if self.invocation.caches.file_system() == FileSystem::Memory {
            return None;
        }
        Some(self.cache(CacheKind::COPY, variant)?.0)
    }

    /// None where the sandbox keeps the host's paths.
    pub fn root_folder(&self, slot: &Path) -> Option<RootFolder> {
        if self.available.abilities().keeps_paths {
            return None;
        }
        let mut protected = Vec::from(self.invocation.context.locations.all().map(PathBuf::from));
        protected.extend(state::home().map(|home| path::resolve(&home).real));
        protected.extend(self.invocation.out.as_ref().map(|out| out.path.clone()));
        Some(RootFolder { root: slot.join("root"), protected })
    }
}

/// The parts of the user's own git settings without which git would see the checkout otherwise.
fn git_settings(root: &Path, suite: &Suite, mounts: &Mounts) -> Option<InjectedFile> {
    let mut content = suite.git_settings.clone();
    // git refuses a checkout that another user owns, unless those settings make an exception.
    if root.metadata().is_ok_and(|metadata| metadata.uid() != uzers::get_effective_uid()) {
        content.push_str("[safe]\n\tdirectory = *\n");
    }
    let path = suite.identity.home.join(".gitconfig");
    if content.is_empty() || mounts.show(&path) {
        None
    } else {
        Some(InjectedFile { path, content, is_rewritten: false })
    }
}
