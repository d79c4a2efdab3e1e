//! Settles all that must be known before the first sandbox starts.

pub mod artifacts;
mod changes;
pub mod locks;
mod omitted;
pub mod suite;
pub mod ties;
pub mod work_tree;

use std::path::{Path, PathBuf};

use self::artifacts::Artifacts;
use self::suite::Suite;
use self::work_tree::WorkTree;
use crate::request::Invocation;
use common::{Error, Result, parallel};
use files::cache::{Cache, CacheKind};
use files::path;
use model::facts::{Failure, Preflight, Stage};
use model::plan::Abilities;
use model::{Engine, ImageReference};
use project::TOOLS;
use sandbox::gpu::{GpuRequest, Passthrough};
use sandbox::image::{Image, Images};
use sandbox::{AvailableIsolation, Needs, gpu, host};
use tools::language::ProjectView;
use tools::toolchains::variables;

/// All that attempts have in common. None of them changes it.
pub struct Inputs<'a> {
    pub invocation: &'a Invocation,
    pub available: AvailableIsolation,
    pub gpu: Passthrough,
    pub suite: Suite,
    pub tree: WorkTree,
    pub artifacts: Artifacts,
    /// What `setup.command` made, once it has run.
    pub built: Option<std::sync::Arc<model::setup::BuiltFiles>>,
}

/// Looks at the project, and changes nothing. This finds every fact for which the verdict may refuse
/// a run, so `doctor` calls it too.
pub fn inspect(
    invocation: &Invocation,
    abilities: Abilities,
    facts: &mut Preflight,
) -> Result<(Suite, WorkTree, Artifacts), Failure> {
    let Invocation { settings, policy, caller, context, .. } = invocation;
    let (reference, image) =
        image(invocation).map_err(|error| Stage::FindingImage.failed(error))?.unzip();
    facts.image = reference;
    // The search for toolchains goes on while git works.
    let ((git, audit), suite) =
        parallel::both(|| work_tree::audit(context, *policy), || Suite::gather(invocation, image));
    facts.git = Some(git);
    let mut artifacts = Artifacts::gather(invocation, audit.as_ref(), facts)?;
    artifacts.check(invocation, facts);
    let mut suite = suite?;
    facts.overrides.clone_from(&suite.overrides);
    facts.notices.append(&mut suite.notices);
    let mut tree = match audit {
        Some(audit) => WorkTree::gather(invocation, audit, &artifacts, &mut suite, facts)?,
        None => WorkTree::default(),
    };
    artifacts.watch(&mut tree.watch);
    let project = invocation.project_view(&suite.shared);
    suite.concealed.extend(suite.installations.check_before(&project, abilities, facts));
    locks::check_before(&project, &tree, facts);
    facts.notices.extend(unlisted_tests(invocation));
    facts.ci_variable = variables::ci_variable(caller);
    facts.missing_secrets = variables::missing_secrets(settings, &suite.env);
    facts.missing_shares = settings.share.clone();
    facts.missing_shares.retain(|entry| !context.shared_path(entry).exists());
    if !abilities.can_hide {
        facts.inherited_files = inherited_files(invocation);
    }
    Ok((suite, tree, artifacts))
}

impl<'a> Inputs<'a> {
    /// Adds what it finds to `facts`, however far it gets. None if the verdict refuses the run.
    /// `assumed` is an isolation level that need not be tried first.
    pub fn prepare(
        invocation: &'a Invocation,
        assumed: Option<AvailableIsolation>,
        facts: &mut Preflight,
    ) -> Result<Option<Self>, Failure> {
        let Invocation { settings, policy, caller, context, .. } = invocation;
        let available = isolation(invocation, assumed)?;
        let can_hide = available.abilities().can_hide;
        let (suite, mut tree, mut artifacts) = inspect(invocation, available.abilities(), facts)?;
        if verdict::refuses(&invocation.rules(), facts) {
            tracing::debug!("the run is refused");
            return Ok(None);
        }
        tree.require_visible_cwd(invocation)?;

        let gpu = gpu::discover(&GpuRequest {
            need: &settings.gpu,
            settings,
            caller,
            env: &suite.env,
            scratch: &invocation.folder.scratch(),
            can_hide_nodes: can_hide,
        })
        .map_err(|error| Stage::FindingGpu.failed(error))?;
        tracing::debug!(found = ?gpu.facts, nodes = ?gpu.needed_nodes, "chose the GPUs");
        facts.gpu = gpu.facts.clone();
        facts.notices.extend(gpu.notices.iter().cloned());

        if invocation.will_run {
            let failed = |error| Stage::SupplyingGolden.failed(error);
            facts.notices.extend(artifacts.fetch(invocation).map_err(failed)?);
            facts.notices.extend(artifacts.save_and_supply(invocation).map_err(failed)?);
            facts.golden = artifacts.described(context);
            if !can_hide {
                artifacts.save_originals()?;
            }
            tree.lay_out_filtered(invocation)?;
            if policy.refuses_uncommitted_changes && can_hide {
                tree.start_screen(invocation, &artifacts.places_in(invocation.root()));
            }
            // This comes after the screen, which can excuse only the files that it has seen come.
            if policy.refuses_uncommitted_changes || !can_hide {
                tree.watch.start();
            }
        }
        Ok(Some(Self { invocation, available, gpu, suite, tree, artifacts, built: None }))
    }

    pub fn project_view(&self) -> ProjectView<'_> {
        self.invocation.project_view(&self.suite.shared)
    }

    /// Where the file is that a sandbox shows in place of the one at `host`, if it shows another.
    pub fn supplied_file(&self, host: &Path) -> Option<PathBuf> {
        let trees = self.artifacts.supplied().into_iter().chain(self.tree.filtered_tree.clone());
        trees.map(|tree| path::under(&tree, host)).find(|file| file.is_file())
    }

    /// Each checkout has its own caches, and so does each image and each way of placing the checkout.
    pub fn cache(&self, kind: CacheKind, variant: &str) -> Option<Cache> {
        if !self.invocation.will_run {
            return None;
        }
        let image = self.suite.image.as_ref().map(|image| image.digest());
        let key = [
            self.invocation.root().as_os_str().as_encoded_bytes(),
            image.as_deref().unwrap_or_default().as_bytes(),
            &[(!self.available.abilities().keeps_paths).into()],
            variant.as_bytes(),
        ];
        self.invocation.caches.get(kind, &key)
    }
}

/// A notice where this profile would not notice a deleted test, though another one would.
fn unlisted_tests(Invocation { settings, policy, request, .. }: &Invocation) -> Option<String> {
    let other = settings.profiles_with_tests.first()?;
    if !policy.requires_expectations || settings.expect.tests.is_some() {
        return None;
    }
    Some(format!(
        "profile {other} has a list of tests and profile {} has none, so a missing test would \
             go unnoticed here; move `expect.tests` to the top of sealrun.toml, or `sealrun pin` \
             this run",
        request.options.profile
    ))
}

fn isolation(
    invocation: &Invocation,
    assumed: Option<AvailableIsolation>,
) -> Result<AvailableIsolation> {
    let Invocation { settings, request, context, folder, .. } = invocation;
    if settings.limits.are_set() && invocation.engine() == Engine::Native {
        return Err(Error::host("the native engine cannot enforce `[limits]`")
            .cure("leave out `--engine native`"));
    }
    let find = || host::isolation::find(&context.locations, &folder.scratch(), settings.network);
    let available = assumed.map_or_else(find, Ok)?;
    tracing::debug!(level = %available.level, as_last_time = available.is_assumed, "chose the isolation");
    let needs = Needs {
        settings,
        least: request.options.isolation.unwrap_or(settings.isolation),
        engine: invocation.engine(),
        has_image: request.options.image.is_some() || settings.image.is_some(),
    };
    if let Some((_, error)) = available.shortfalls(&needs).into_iter().next() {
        return Err(error);
    }
    if invocation.will_run {
        available.get_ready();
    }
    Ok(available)
}

fn image(
    Invocation { request, settings, context, .. }: &Invocation,
) -> Result<Option<(ImageReference, Image)>> {
    let (name, base) = match (&request.options.image, &settings.image) {
        (Some(name), _) => (name, &context.checkout.cwd),
        (None, Some(name)) => (name, &context.project),
        (None, None) => return Ok(None),
    };
    let image = Images(&context.locations.images).find(name, base)?;
    Ok(Some((ImageReference { name: name.clone(), digest: image.digest() }, image)))
}

/// Where nothing can be hidden, the checkout's copy lies in the run's folder. Test runners look for
/// settings in every folder above it.
fn inherited_files(invocation: &Invocation) -> Vec<String> {
    let (names, scratch) =
        (TOOLS.runner_names(|names| names.inherited_files), invocation.folder.scratch());
    let above = scratch.ancestors().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    invocation.context.names(&above.filter(|file| files::present(file)).collect::<Vec<_>>())
}
