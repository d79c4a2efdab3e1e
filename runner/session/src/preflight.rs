//! Settles all that must be known before the first sandbox starts.

use super::artifacts::Artifacts;
use super::lock::Locks;
use super::suite::Suite;
use super::work_tree::WorkTree;
use super::{Invocation, Session, python, work_tree};
use common::{Error, Result, parallel};
use model::facts::{Failure, Preflight, Stage};
use model::{Engine, ImageReference, Level};
use sandbox::gpu::GpuRequest;
use sandbox::image::{Image, Images};
use sandbox::{AvailableIsolation, gpu, host, network};
use tools::runners;
use tools::toolchains::variables;

impl<'a> Session<'a> {
    /// Returns what it found, however far it got, and then the session. There is no session if the
    /// verdict refuses the run. `assumed` is an isolation level that need not be tried first.
    pub(super) fn prepare(
        invocation: &'a Invocation,
        assumed: Option<AvailableIsolation>,
    ) -> (Preflight, std::result::Result<Option<Self>, Failure>) {
        let _span = tracing::debug_span!("preflight").entered();
        let mut facts = Preflight::default();
        let session = Self::go_through_stages(invocation, assumed, &mut facts);
        (facts, session)
    }

    fn go_through_stages(
        invocation: &'a Invocation,
        assumed: Option<AvailableIsolation>,
        facts: &mut Preflight,
    ) -> std::result::Result<Option<Self>, Failure> {
        let Invocation { settings, policy, caller, context, .. } = invocation;
        let available = isolation(invocation, assumed)?;
        let can_hide = available.level != Level::Guarded;
        let image = image(invocation).map_err(|error| Stage::FindingImage.failed(error))?;
        let (reference, image) = image.unzip();
        facts.image = reference;

        // The search for toolchains goes on while git works.
        let ((git, audit), suite) = parallel::both(
            || work_tree::audit(context, *policy),
            || Suite::gather(invocation, image),
        );
        facts.git = Some(git);
        let mut artifacts = Artifacts::gather(invocation, audit.as_ref(), facts)?;
        artifacts.check(invocation, facts);
        let mut suite = suite?;
        facts.overrides.clone_from(&suite.overrides);
        facts.notices.append(&mut suite.notices);

        let locks = Locks::read(invocation, audit.as_ref()).unwrap_or_else(|unknown| {
            facts.unknown.push(unknown);
            Locks::default()
        });
        let mut tree = WorkTree::default();
        if let Some(audit) = audit {
            let found;
            (tree, found) = WorkTree::gather(invocation, audit, &artifacts, &locks, &mut suite)?;
            (facts.commit, facts.checkout) = (tree.commit.clone(), found.state);
            facts.untracked_environment = found.untracked_environment;
            facts.unverified_links = found.unverified_links;
            facts.notices.extend(found.notices);
        }
        artifacts.watch(&mut tree.watch);
        if let Some(python) = python::started_directly(invocation, &suite) {
            facts.lock_mismatches = locks.foreseen_mismatches(invocation, python);
        }
        facts.notices.extend(unlisted_tests(invocation));
        facts.ci_variable = variables::ci_variable(caller);
        facts.missing_secrets = variables::missing_secrets(settings, &suite.env)
            .into_iter()
            .map(String::from)
            .collect();
        let mut python_notices = Vec::new();
        if policy.refuses_stray_startup_code {
            let found = python::audit_startup(invocation, &suite, can_hide);
            (facts.stray_startup_files, facts.outside_code) =
                (found.stray_files, found.outside_code);
            suite.concealed.extend(found.hidden);
            python_notices = found.notices;
        }
        if !can_hide {
            facts.inherited_files = inherited_files(invocation);
        }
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
        }

        if invocation.will_run && (policy.refuses_uncommitted_changes || !can_hide) {
            tree.watch.start();
        }
        let session = Self {
            patched_files: python::patched_files(invocation, &suite),
            locks,
            caches: Default::default(),
            invocation,
            available,
            gpu,
            gpu_probe: Default::default(),
            suite,
            tree,
            artifacts,
            python_notices,
            idle_slots: Default::default(),
            slots_made: Default::default(),
            attempts_made: Default::default(),
        };
        let slot = session.take_slot();
        facts.injected.clone_from(&slot.additions);
        facts.notices.extend(slot.notices.iter().cloned());
        session.open_caches(&slot.plan);
        session.put_back(slot);
        tracing::debug!("the session is prepared");
        Ok(Some(session))
    }
}

/// A notice where this profile would not notice a deleted test, though another one would.
fn unlisted_tests(Invocation { settings, policy, request, .. }: &Invocation) -> Option<String> {
    let other = settings.profiles_with_tests.first()?;
    (policy.requires_expectations && settings.expect.tests.is_none()).then(|| {
        format!(
            "profile {other} has a list of tests and profile {} has none, so a missing test would \
             go unnoticed here; move `expect.tests` to the top of sealrun.toml, or `sealrun pin` \
             this run",
            request.options.profile
        )
    })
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
    if invocation.engine() == Engine::Youki {
        let what = if settings.limits.are_set() { "`[limits]`" } else { "the youki engine" };
        available.require_for(what, Level::Full)?;
    }
    if request.options.image.is_some() || settings.image.is_some() {
        available.require_for("an image", Level::SharedProc)?;
    }
    if !settings.openings.is_empty() {
        available.require_for(network::LIST, Level::SharedProc)?;
        network::check_upstream(&settings.openings)?;
    }
    available.require(request.options.isolation.unwrap_or(settings.isolation))?;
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

/// At `guarded` the checkout's copy lies in the run's folder. Test runners look for settings in
/// every folder above it, and nothing can hide those.
fn inherited_files(invocation: &Invocation) -> Vec<String> {
    let (names, scratch) =
        (runners::all(|names| names.inherited_files), invocation.folder.scratch());
    let above = scratch.ancestors().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    invocation.context.names(&above.filter(|file| files::present(file)).collect::<Vec<_>>())
}
