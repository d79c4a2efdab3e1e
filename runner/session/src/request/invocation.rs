//! One command that runs the suite: what it was asked for, and where its results go.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::command::{ChosenCommand, CommandChoice};
use super::{secrets, sent_values};
use crate::request::{Options, Request, SetupRequest};
use common::{Error, Result};
use evidence::{HoldingRules, OutFolder, RunFolder};
use files::cache::Caches;
use files::{path, state};
use model::config::Settings;
use model::network::Network;
use model::plan::Variables;
use model::policy::Policy;
use model::{Engine, Terms};
use project::{Context, TOOLS, configuration};
use sandbox::{image, network};
use tools::language::ProjectView;
use verdict::Rules;
use verdict::record::Heading;
use verdict::redact::Redactor;

pub struct Invocation {
    pub request: Request,
    pub policy: Policy,
    pub context: Context,
    pub settings: Settings,
    /// The resolved profile, with its expectations redacted as the runs will be.
    terms: Terms,
    unredacted: Terms,
    /// The list that `expect.tests` names.
    pub tests_file: Option<PathBuf>,
    pub redactor: Arc<Redactor>,
    pub caller: Variables,
    pub command: Vec<OsString>,
    pub cwd: PathBuf,
    pub(crate) setup: Option<SetupRequest>,
    pub folder: RunFolder,
    pub holding: HoldingRules,
    pub caches: Caches,
    pub out: Option<OutFolder>,
    /// False where the plan is only shown. Nothing is then saved or supplied.
    pub will_run: bool,
}

impl Invocation {
    pub fn new(request: Request) -> Result<Self> {
        sandbox::require_linux()?;
        Self::open(request, true)
    }

    /// For showing the plan. It needs no command, and leaves `--out` alone.
    pub(crate) fn dry(request: Request) -> Result<Self> {
        sandbox::require_linux()?;
        Self::open(request, false)
    }

    /// For a command that another machine carries out, so that this one needs no sandbox.
    pub fn for_sending(request: Request, will_run: bool) -> Result<Self> {
        Self::open(request, will_run)
    }

    fn open(mut request: Request, will_run: bool) -> Result<Self> {
        let mut caller = std::env::vars_os().collect();
        let received = sent_values::receive(&mut request.options, &mut caller);
        let (context, options, policy) = (Context::here()?, &request.options, request.policy);
        let out = match &options.out {
            Some(folder) if will_run => Some(claim_out(folder, &context, policy)?),
            _ => None,
        };
        let mut settings = configuration::load(context.config.as_deref(), &options.profile)?;
        // The list need not exist yet under another policy: that is how it comes to be.
        let tests_file = if policy.requires_expectations {
            configuration::read_tests(&mut settings, context.config.as_deref(), &context.project)?
        } else {
            None
        };
        let redactor =
            Arc::new(secrets::redactor(options, &settings, policy, &caller, &context, &received)?);

        let choice = CommandChoice {
            request: &request,
            context: &context,
            settings: &settings,
            caller: &caller,
        };
        let ChosenCommand { words: command, cwd, is_configured } = choice.choose(will_run)?;
        let departures = departures(options, &settings, is_configured);
        let mut terms = settings.terms(context.name(&context.project), departures);
        // The terms say what the profile is, and their departures what the flags changed about it.
        for flag in options.network.iter().cloned() {
            match flag {
                Network::Only(_) if settings.network => {}
                Network::Only(more) => {
                    settings.openings.ports.extend(more.ports);
                    settings.openings.hosts.extend(more.hosts);
                }
                whole => settings.set_network(whole),
            }
        }
        if let Some(port) = options.listen {
            network::check_inward_port(port, &settings)?;
        }
        let unredacted = terms.clone();
        redactor.expectations(&mut terms.expect);

        let setup = setup_request(&context, options, &settings)?;
        require_artifacts(&context, &request.retrain)?;
        let caches = Caches::at(&context.locations.caches)?;
        if will_run {
            context.free_space_for_run(&caches)?;
        }
        let mut words: Vec<_> = command.iter().map(path::text).collect();
        redactor.words(&mut words);
        let holding = holding_rules(&context, &settings, policy);
        let folder = context.runs().begin(words, holding.clone())?;
        request.options.workspace = options.workspace.or(settings.workspace);
        tracing::debug!(config = ?context.config, profile = ?request.options.profile, folder = ?folder.path(), "read the configuration");
        Ok(Self {
            request,
            policy,
            context,
            settings,
            terms,
            unredacted,
            tests_file,
            redactor,
            caller,
            command,
            cwd,
            setup,
            folder,
            holding,
            caches,
            out,
            will_run,
        })
    }

    pub fn rules(&self) -> Rules<'_> {
        Rules {
            policy: self.policy,
            terms: Some(&self.terms),
            unredacted: Some(&self.unredacted),
            series: self.request.series,
            is_shard: self.request.shard.is_some(),
            predates_gpu_use: false,
            limits: self.settings.limits,
            is_live: self.settings.is_live,
            allows_ci: self.settings.allow_ci || self.request.options.allow_ci,
            runner: TOOLS.language.wording(),
        }
    }

    pub(crate) fn heading(&self) -> Heading {
        Heading {
            id: self.folder.id().to_owned(),
            started: self.folder.started(),
            mode: self.request.mode,
            profile: self.request.options.profile.clone(),
            command: self.command.iter().map(path::text).collect(),
            cwd: self.context.name(&self.cwd),
            checkout_root: path::text(self.root()),
            terms: self.terms.clone(),
            series: self.request.series,
            shard: self.request.shard,
            host: self.request.options.host.clone(),
        }
    }

    /// The checkout's root.
    pub fn root(&self) -> &Path {
        &self.context.checkout.root
    }

    /// `shared` are the real paths of `host.share`.
    pub(crate) fn project_view<'a>(&'a self, shared: &'a [PathBuf]) -> ProjectView<'a> {
        ProjectView {
            checkout: self.root(),
            folder: &self.context.project,
            cwd: &self.cwd,
            command: &self.command,
            settings: &self.settings,
            policy: self.policy,
            shared,
            typed_in: &self.context.checkout.cwd,
        }
    }

    pub(crate) fn engine(&self) -> Engine {
        self.request.options.engine.unwrap_or(self.settings.usual_engine())
    }

    pub(crate) fn coverage_report(&self) -> Option<PathBuf> {
        let floor = self.settings.expect.coverage.as_ref()?;
        Some(path::locate(&self.context.project.join(&floor.file)))
    }

    /// The reports, if their entries name single files.
    pub(crate) fn reports(&self) -> impl Iterator<Item = PathBuf> {
        let tests = self.settings.junit.iter().map(|file| self.context.project.join(file));
        tests.map(|file| path::locate(&file)).chain(self.coverage_report())
    }
}

fn setup_request(
    context: &Context,
    options: &Options,
    of_suite: &Settings,
) -> Result<Option<SetupRequest>> {
    let Some(words) = &of_suite.setup_command else { return Ok(None) };
    let mut settings = configuration::load(context.config.as_deref(), &options.profile)?;
    settings.set_network(of_suite.setup_network.clone().unwrap_or(Network::Whole(false)));
    Ok(Some(SetupRequest { command: words.iter().map(OsString::from).collect(), settings }))
}

fn require_artifacts(context: &Context, names: &[String]) -> Result<()> {
    for name in names {
        if context.project().artifact(name, &context.store()?)?.is_none() {
            return Err(Error::usage(format!("there is no golden artifact `{name}` to retrain"))
                .cure(
                    "`sealrun golden status` lists them; for a first training, leave out \
                     `--retrain`, and then use `sealrun take` and `sealrun golden add`",
                ));
        }
    }
    Ok(())
}

fn claim_out(folder: &Path, context: &Context, policy: Policy) -> Result<OutFolder> {
    let real = path::resolve(folder).real;
    // Claiming the folder empties it. If git fails here, the audit reports that a moment later.
    if policy.refuses_uncommitted_changes
        && real.starts_with(&context.checkout.root)
        && let Some(git) = &context.checkout.repository
        && let Some(file) =
            git.tracked_in(&real).unwrap_or_default().iter().find(|file| files::present(file))
        && evidence::holds_evidence(&real)
    {
        let message = format!("`--out` would replace {}, which git tracks", context.name(file));
        return Err(Error::refused(message).cure("name another folder"));
    }
    // A manifest that cannot be read is reported a moment later.
    let artifacts = context.store().and_then(|store| context.project().artifacts(&store));
    let mut reserved = Vec::from_iter(artifacts.into_iter().flatten().map(|it| it.location));
    reserved.extend(context.locations.all().map(PathBuf::from));
    reserved.push(context.checkout.root.join(".git"));
    if let Some(reserved) = reserved.iter().find(|reserved| real.starts_with(reserved)) {
        let message = format!("`--out` must not lie in {}", reserved.display());
        return Err(Error::usage(message).cure("name another folder"));
    }
    OutFolder::claim(folder)
}

/// The flags that make a run another than its profile describes.
fn departures(options: &Options, settings: &Settings, is_configured_command: bool) -> Vec<String> {
    let mut found = Vec::new();
    if !is_configured_command {
        found.push(Terms::OTHER_COMMAND.to_owned());
    }
    found.extend(options.env.iter().map(|flag| format!("--env {}", flag.name)));
    if let Some(image) = &options.image
        && options.image != settings.image
    {
        found.push(format!("--image {image}"));
    }
    if !options.network.is_empty() {
        found.push("--network".to_owned());
    }
    if let Some(port) = options.listen {
        found.push(format!("--listen {port}"));
    }
    if let Some(level) = options.isolation
        && level > settings.isolation
    {
        found.push(format!("--isolation {level}"));
    }
    if let (Some(time), Some(own)) = (options.timeout, settings.timeout)
        && time > own
    {
        found.push(format!("--timeout {}", humantime::format_duration(time)));
    }
    found
}

fn holding_rules(context: &Context, settings: &Settings, policy: Policy) -> HoldingRules {
    let home = path::resolve(&image::home(state::home())).real;
    let shared = settings.share.iter().map(|text| path::resolve(&context.shared_path(text)).real);
    HoldingRules {
        holds_writes: policy.holds_writes,
        project: context.checkout.relative(&context.project).unwrap_or(Path::new("")).into(),
        discard: settings.discard.clone(),
        home: home.into(),
        shared: shared.map(PathBuf::into_os_string).collect(),
    }
}
