//! One attempt: a sandbox, a run of the suite in it, and what becomes of the files that it wrote.

mod cuda;
mod execution;
mod experiment;
mod holding;
mod origins;
mod patching;
pub mod provenance;
mod reads;
mod report_files;
mod reports;
mod session;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use self::execution::Execution;
use crate::caches;
use crate::planning::{RESULTS, Slot};
use crate::preflight::Inputs;
use crate::request::Invocation;
use checkout::Variant;
use common::Result;
use files::{OrCannot, path};
use model::facts::{AttemptFacts, Failure, Stage, Unknown};
use model::network::Openings;
use model::plan::Plan;
use project::TOOLS;
use sandbox::observe::Observer;
use sandbox::{Prepared, Sandbox, Touched, host};
use tools::runners::{ExtraResults, RunnerOptions};

pub use self::experiment::{Experiment, ExperimentResult};
pub use self::session::Session;

pub struct AttemptSpec<'a> {
    /// The folder for its log and reports.
    pub evidence: PathBuf,
    /// The checkout, home and `/tmp` that an earlier attempt left. Without them it starts afresh.
    pub after: Option<Leftovers>,
    /// Changed code to lay over the checkout.
    pub patch: Option<&'a Variant>,
    /// A time limit in place of the plan's.
    pub timeout: Option<Duration>,
    pub writes: Writes,
    pub runner_options: RunnerOptions,
    /// A brief attempt shows no output, and learns only how its tests ended.
    pub is_brief: bool,
}

impl AttemptSpec<'_> {
    /// For a run on fresh files, of which only the tests' outcomes are wanted.
    pub fn brief(evidence: PathBuf, runner_options: RunnerOptions) -> Self {
        Self {
            evidence,
            after: None,
            patch: None,
            timeout: None,
            writes: Writes::Discard,
            runner_options,
            is_brief: true,
        }
    }
}

/// What becomes of the files that an attempt wrote.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writes {
    /// They are kept for `sealrun take`.
    Keep,
    /// They are handed back, for another attempt to start on. If the run was stopped, a second run
    /// on them would show nothing about the suite, so they are kept instead.
    HandOn,
    /// They are thrown away, and so is any artifact that was rewritten.
    Discard,
    /// They are handed back for another attempt, and are never kept.
    HandOnOnly,
}

impl Writes {
    fn are_kept(self) -> bool {
        matches!(self, Self::Keep | Self::HandOn)
    }
}

#[derive(Default)]
pub struct Attempt {
    pub facts: AttemptFacts,
    /// The error that ended it early.
    pub failure: Option<Failure>,
    /// The modules that the runner's processes imported, by their paths on the host.
    pub imported: BTreeSet<PathBuf>,
    pub leftovers: Option<Leftovers>,
    /// None unless the runner reported to sealrun directly, and so got its options.
    pub extra_results: Option<ExtraResults>,
}

impl Attempt {
    /// False after an error or an interruption, and where its results could not be kept.
    pub fn allows_another(&self) -> bool {
        let has_run_uninterrupted =
            self.facts.run.as_ref().is_some_and(|run| run.interrupted_by.is_none());
        has_run_uninterrupted && self.facts.not_kept.is_empty() && self.failure.is_none()
    }
}

pub struct Leftovers {
    slot: Slot,
    prepared: Prepared,
    /// What the attempts so far have changed.
    touched: Vec<Touched>,
}

impl Session<'_> {
    pub fn attempt(&self, spec: AttemptSpec) -> Attempt {
        self.attempt_with(spec, false)
    }

    /// Whether an offline attempt can touch nothing outside its sandbox, whatever its code does.
    pub fn can_contain_any_code(&self) -> bool {
        self.require_open_sandbox().is_ok() && !self.inputs.shares_a_socket()
    }

    /// An attempt without the network, ports and hosts that the profile allows.
    pub fn attempt_offline(&self, spec: AttemptSpec) -> Attempt {
        self.attempt_with(spec, true)
    }

    fn attempt_with(&self, spec: AttemptSpec, is_offline: bool) -> Attempt {
        let number = self.attempts_made.fetch_add(1, Ordering::Relaxed) + 1;
        let _span = tracing::debug_span!("attempt", number).entered();
        let mut attempt = Attempt::default();
        attempt.failure = self.try_attempt(spec, number, is_offline, &mut attempt).err();
        attempt
    }

    fn try_attempt(
        &self,
        spec: AttemptSpec,
        number: u32,
        is_offline: bool,
        attempt: &mut Attempt,
    ) -> Result<(), Failure> {
        let AttemptSpec { evidence, after, patch, timeout, writes, mut runner_options, is_brief } =
            spec;
        let (mut slot, resumed, earlier) = match after {
            Some(Leftovers { slot, prepared, touched }) => (slot, Some(prepared), touched),
            None => (self.slots.take(&self.inputs), None, Vec::new()),
        };
        slot.plan.cached = self.caches.tree();
        let facts = &mut attempt.facts;
        let mut patched = None;
        if let Some(variant) = patch {
            patched = self.patched_plan(&slot, variant, &evidence, is_brief, facts)?;
            if patched.is_none() {
                self.slots.put_back(slot);
                return Ok(());
            }
        }
        if is_offline {
            let plan = patched.get_or_insert_with(|| slot.plan.clone());
            (plan.network, plan.openings) = (false, Openings::default());
        }
        let plan = patched.as_ref().unwrap_or(&slot.plan);
        let Inputs { artifacts, suite, .. } = &self.inputs;

        let is_resumed = resumed.is_some();
        let (sandbox, mut prepared) = self.start_sandbox(&slot, plan, resumed, facts)?;
        if writes.are_kept() {
            self.note_where_writes_land(plan, &prepared, is_resumed, number)?;
        }
        caches::restore_kernels(&self.inputs, plan, &prepared);
        let results = slot.folder.join(RESULTS);
        let root = self.invocation.root();
        if self.invocation.request.shard.is_some() {
            let counted = self.invocation.settings.expect.pinned_cases.keys();
            runner_options.counted_functions = counted.cloned().collect();
        }
        let passed =
            TOOLS.language.pass_options(&results, &runner_options, &[&plan.copy_of(root), root]);
        passed.cannot_at("write in", &results)?;
        let execution = Execution {
            inputs: &self.inputs,
            plan,
            slot: &slot.folder,
            evidence: &evidence,
            timeout: timeout.or(plan.timeout),
            saves_rewrites: writes.are_kept(),
            is_first: number == 1,
            gpu_probe: &self.gpu_probe,
        };
        let executed = if is_brief {
            execution.run_briefly(sandbox).map_err(Failure::from)
        } else {
            self.observe(plan, &sandbox, facts)
                .and_then(|observer| Ok(execution.run(sandbox, observer, facts)?))
        };
        facts.golden_repairs.extend(artifacts.repair_originals(&self.invocation.context));
        if writes.are_kept() {
            prepared.layers.examine();
        }
        let mut executed = match executed {
            Ok(executed) => executed,
            Err(Failure { stage, error }) => {
                let advice = self.rescue_files(plan, prepared, writes, facts);
                let cure =
                    error.cure.clone().into_iter().chain(advice).reduce(|a, b| format!("{a}; {b}"));
                return Err(stage.failed(error.with_cure(cure)));
            }
        };
        (attempt.imported, attempt.extra_results) = (executed.imported, executed.extra_results);

        let was_stopped = executed.run.interrupted_by.is_some() || executed.run.timed_out;
        let mut to_compile = Vec::new();
        let (touched, prepared) = match writes {
            Writes::Discard => {
                prepared.layers.release();
                (Ok(Vec::new()), None)
            }
            Writes::HandOnOnly => (Ok(Vec::new()), Some(prepared)),
            Writes::HandOn if !was_stopped && facts.not_kept.is_empty() => {
                (prepared.layers.changes(), Some(prepared))
            }
            Writes::HandOn | Writes::Keep => {
                to_compile = self.caches.save(&self.inputs, plan, &prepared, &executed.run);
                (self.keep_files(plan, prepared, &executed.reports, &mut facts.notices), None)
            }
        };
        let touched = touched.unwrap_or_else(|error| {
            facts.not_kept.push(Unknown::because(format!("{error}; {}", self.where_files_are())));
            facts.is_scratch_needed = true;
            Vec::new()
        });
        self.list_changes(&touched, &mut executed.run);
        if !executed.run.changes.is_empty() || facts.is_scratch_needed {
            // Without the mark, which a full disk may refuse, the run is only pruned sooner.
            let _ = self.invocation.folder.mark_as_writer();
        }
        facts.run = Some(executed.run);
        // What an earlier attempt damaged is not this one's doing.
        let new: Vec<_> =
            touched.iter().filter(|file| earlier.binary_search(file).is_err()).collect();
        let Invocation { context, request, .. } = self.invocation;
        facts.golden_damage = artifacts.damage(context, plan, &new, &executed.artifact_changes);
        facts.golden_damage.retain(|damage| !request.retrain.contains(&damage.name));
        match prepared {
            Some(prepared) if facts.not_kept.is_empty() => {
                attempt.leftovers = Some(Leftovers { slot, prepared, touched })
            }
            _ if facts.is_scratch_needed => {}
            _ => {
                self.caches.compile(&self.inputs, &slot, to_compile);
                self.slots.put_back(slot);
            }
        }
        if writes == Writes::Keep {
            let (cached, imported) = (self.caches.tree(), &attempt.imported);
            facts.notices.extend(suite.installations.bytecode_notices(cached.as_deref(), imported));
        }
        executed.not_held.map_or(Ok(()), |error| Err(error.into()))
    }

    /// A sandbox on the folders that were `resumed`, or else on fresh ones.
    fn start_sandbox(
        &self,
        slot: &Slot,
        plan: &Plan,
        resumed: Option<Prepared>,
        facts: &mut AttemptFacts,
    ) -> Result<(Sandbox, Prepared), Failure> {
        let workspace = self.invocation.request.options.workspace;
        let Inputs { available, gpu, .. } = &self.inputs;
        let cleared = if resumed.is_none() { slot.start_afresh() } else { slot.clear_results() };
        cleared.cannot_at("create", &slot.folder)?;
        let started = match resumed {
            Some(prepared) => Sandbox::resume(&prepared).map(|sandbox| (sandbox, prepared)),
            None => Sandbox::create(plan, available, &slot.folder, workspace, &mut facts.notices),
        };
        let (sandbox, prepared) = started.map_err(|error| Stage::StartingSandbox.failed(error))?;
        let mut isolation = sandbox.isolation(plan, available, &prepared);
        isolation.unprotected.extend_from_slice(&gpu.unprotected);
        tracing::debug!(?isolation, init = sandbox.init_pid(), "started the sandbox");
        facts.variables = sandbox.variables().map(path::text).collect();
        facts.isolation = Some(isolation);
        Ok((sandbox, prepared))
    }

    fn observe(
        &self,
        plan: &Plan,
        sandbox: &Sandbox,
        facts: &mut AttemptFacts,
    ) -> Result<Observer, Failure> {
        let asked = self.invocation.request.options.capture;
        let mut observer = host::observe(plan, sandbox, &self.inputs.gpu, asked)?;
        let tried = self.try_cuda_once(sandbox, &mut observer, facts);
        tried.map_err(|error| Stage::FindingGpu.failed(error))?;
        observer.begin()?;
        Ok(observer)
    }
}
