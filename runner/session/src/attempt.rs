//! One attempt: a sandbox, a run of the suite in it, and what becomes of the files that it wrote.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::execution::Execution;
use super::planning::{RESULTS, Slot};
use super::{Session, patching};
use checkout::{Caches, Variant};
use common::Result;
use files::{OrCannot, path};
use model::facts::{AttemptFacts, Failure, Stage, Unknown};
use model::plan::Plan;
use model::{Change, Run};
use sandbox::observe::Observer;
use sandbox::{Prepared, Sandbox, Touched, host};
use tools::runners::{self, Answers, Wishes};
use tools::toolchains::python::bytecode;
use verdict::redact::Scope;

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
    pub wishes: Wishes,
    /// A brief attempt shows no output, and learns only how its tests ended.
    pub is_brief: bool,
}

impl AttemptSpec<'_> {
    /// For a run on fresh files, of which only the tests' outcomes are wanted.
    pub fn brief(evidence: PathBuf, wishes: Wishes) -> Self {
        Self {
            evidence,
            after: None,
            patch: None,
            timeout: None,
            writes: Writes::Discard,
            wishes,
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
    Lend,
}

impl Writes {
    fn are_kept(self) -> bool {
        matches!(self, Self::Keep | Self::HandOn)
    }
}

pub struct Attempt {
    pub facts: AttemptFacts,
    /// The error that ended it early.
    pub failure: Option<Failure>,
    /// The modules that the runner's processes imported, by their paths on the host.
    pub imported: BTreeSet<PathBuf>,
    pub leftovers: Option<Leftovers>,
    /// None unless the runner reported to sealrun directly, and so heard the wishes.
    pub answers: Option<Answers>,
}

impl Attempt {
    /// False after an error or an interruption, and where its results could not be kept.
    pub fn allows_another(&self) -> bool {
        let has_ended_by_itself =
            self.facts.run.as_ref().is_some_and(|run| run.interrupted_by.is_none());
        has_ended_by_itself && self.facts.not_kept.is_empty() && self.failure.is_none()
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
        let number = self.attempts_made.fetch_add(1, Ordering::Relaxed) + 1;
        let _span = tracing::debug_span!("attempt", number).entered();
        let mut attempt = Attempt {
            facts: AttemptFacts::default(),
            failure: None,
            imported: BTreeSet::new(),
            leftovers: None,
            answers: None,
        };
        attempt.failure = self.try_attempt(spec, number, &mut attempt).err();
        attempt
    }

    fn try_attempt(
        &self,
        spec: AttemptSpec,
        number: u32,
        attempt: &mut Attempt,
    ) -> std::result::Result<(), Failure> {
        let AttemptSpec { evidence, after, patch, timeout, writes, wishes, is_brief } = spec;
        let (mut slot, resumed, earlier) = match after {
            Some(Leftovers { slot, prepared, touched }) => (slot, Some(prepared), touched),
            None => (self.take_slot(), None, Vec::new()),
        };
        slot.plan.cached = self.caches.tree();
        let patched =
            patch.map(|variant| patching::patched(self.invocation.root(), &slot.plan, variant));
        let patched = patched.transpose().cannot("lay the patch over the checkout")?;
        let plan = patched.as_ref().unwrap_or(&slot.plan);
        let facts = &mut attempt.facts;

        let is_resumed = resumed.is_some();
        let (sandbox, mut prepared) = self.start_sandbox(&slot, plan, resumed, facts)?;
        if writes.are_kept() {
            self.note_where_writes_land(plan, &prepared, is_resumed, number)?;
        }
        self.lend_kernels(plan, &prepared);
        let results = slot.folder.join(RESULTS);
        let root = self.invocation.root();
        runners::ask(&results, &wishes, &[&plan.copy_of(root), root])
            .cannot_at("write in", &results)?;
        let execution = Execution {
            session: self,
            plan,
            slot: &slot.folder,
            evidence: &evidence,
            timeout: timeout.or(plan.timeout),
            saves_rewrites: writes.are_kept(),
            is_first: number == 1,
        };
        let executed = if is_brief {
            execution.run_briefly(sandbox).map_err(Failure::from)
        } else {
            self.observe(plan, &sandbox, facts)
                .and_then(|observer| Ok(execution.run(sandbox, observer, facts)?))
        };
        facts.golden_repairs = self.artifacts.repair_originals(&self.invocation.context);
        if writes.are_kept() {
            prepared.layers.examine();
        }
        let mut executed = match executed {
            Ok(executed) => executed,
            Err(Failure { stage, error }) => {
                let advice = self.rescue_files(plan, prepared, writes, facts);
                let cure = [error.cure.clone(), advice].into_iter().flatten().collect::<Vec<_>>();
                return Err(
                    stage.failed(error.with_cure((!cure.is_empty()).then(|| cure.join("; "))))
                );
            }
        };
        (attempt.imported, attempt.answers) = (executed.imported, executed.answers);

        let was_stopped = executed.run.interrupted_by.is_some() || executed.run.timed_out;
        let mut to_compile = Vec::new();
        let (touched, prepared) = match writes {
            Writes::Discard => {
                prepared.layers.release();
                (Ok(Vec::new()), None)
            }
            Writes::Lend => (Ok(Vec::new()), Some(prepared)),
            Writes::HandOn if !was_stopped && facts.not_kept.is_empty() => {
                (prepared.layers.changes(), Some(prepared))
            }
            Writes::HandOn | Writes::Keep => {
                to_compile = self.save_caches(plan, &prepared, &executed.run);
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
        let (context, seen) = (&self.invocation.context, &executed.artifact_changes);
        facts.golden_damage = self.artifacts.damage(context, plan, &new, seen);
        facts
            .golden_damage
            .retain(|damage| !self.invocation.request.retrain.contains(&damage.name));
        match prepared.filter(|_| facts.not_kept.is_empty()) {
            Some(prepared) => attempt.leftovers = Some(Leftovers { slot, prepared, touched }),
            None if facts.is_scratch_needed => {}
            None => {
                self.compile(&slot, to_compile);
                self.put_back(slot);
            }
        }
        if writes == Writes::Keep {
            let (cached, imported) = (self.caches.tree(), attempt.imported.iter().cloned());
            facts.notices.extend(bytecode::notices(
                cached.as_deref(),
                self.suite.environments(),
                imported,
            ));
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
    ) -> std::result::Result<(Sandbox, Prepared), Failure> {
        let workspace = self.invocation.request.options.workspace;
        let cleared = if resumed.is_none() { slot.start_afresh() } else { slot.clear_results() };
        cleared.cannot_at("create", &slot.folder)?;
        let started = match resumed {
            Some(prepared) => Sandbox::resume(&prepared).map(|sandbox| (sandbox, prepared)),
            None => {
                Sandbox::create(plan, &self.available, &slot.folder, workspace, &mut facts.notices)
            }
        };
        let (sandbox, prepared) = started.map_err(|error| Stage::StartingSandbox.failed(error))?;
        let mut isolation = sandbox.isolation(plan, &self.available, &prepared);
        isolation.unprotected.extend_from_slice(&self.gpu.unprotected);
        tracing::debug!(?isolation, init = sandbox.init_pid(), "started the sandbox");
        facts.variables = sandbox.variables().map(path::text).collect();
        facts.isolation = Some(isolation);
        Ok((sandbox, prepared))
    }

    /// Leaves the notes by which any sealrun can keep the suite's files, should this one be killed.
    fn note_where_writes_land(
        &self,
        plan: &Plan,
        prepared: &Prepared,
        is_resumed: bool,
        number: u32,
    ) -> Result<()> {
        let run = &self.invocation.folder;
        if !is_resumed {
            let written = prepared.written(plan, self.invocation.policy.holds_writes);
            let noted = written.and_then(|written| run.note_written(&written, number));
            noted.cannot_at("write in", &run.scratch())?;
        }
        match self.artifacts.unsaved_note(self.invocation.root()) {
            Some(note) => run.note_unsaved(&note).cannot_at("write in", run.path()),
            None => Ok(()),
        }
    }

    fn observe(
        &self,
        plan: &Plan,
        sandbox: &Sandbox,
        facts: &mut AttemptFacts,
    ) -> std::result::Result<Observer, Failure> {
        let asked = self.invocation.request.options.capture;
        let mut observer = host::observe(plan, self.available.level, sandbox, &self.gpu, asked)?;
        let tried = self.try_cuda_once(sandbox, &mut observer, facts);
        let ready = tried.map_err(|error| Stage::FindingGpu.failed(error));
        match ready.and_then(|()| Ok(observer.begin()?)) {
            Ok(()) => Ok(observer),
            Err(failure) => {
                observer.finish();
                Err(failure)
            }
        }
    }

    /// Keeps the files of a run that sealrun lost track of, and says how to get them.
    fn rescue_files(
        &self,
        plan: &Plan,
        prepared: Prepared,
        writes: Writes,
        facts: &mut AttemptFacts,
    ) -> Option<String> {
        let run = &self.invocation.folder;
        if !writes.are_kept() {
            return None;
        }
        let advice = match self.keep_files(plan, prepared, &HashSet::new(), &mut facts.notices) {
            Ok(_) if run.outputs().is_empty() => return None,
            Ok(_) => {
                format!("`sealrun take --run {} PATH` copies out what the run wrote", run.id())
            }
            Err(_) => {
                facts.is_scratch_needed = true;
                self.where_files_are()
            }
        };
        // Without the mark, which a full disk may refuse, the run is only pruned sooner.
        let _ = run.mark_as_writer();
        Some(advice)
    }

    fn where_files_are(&self) -> String {
        format!(
            "what the run wrote is still under {}, and `sealrun take --list` shows it",
            self.invocation.folder.path().display()
        )
    }

    fn list_changes(&self, touched: &[Touched], run: &mut Run) {
        let (invocation, paths) = (self.invocation, touched.iter().map(|file| file.path.as_path()));
        let mut caches =
            Caches::new(invocation.root(), runners::all(|names| names.cache_folders), paths);
        let change = |file: &Touched| {
            let mut path = invocation.context.name(&invocation.root().join(&file.path));
            invocation.redactor.text(&mut path, Scope::Patterns);
            Change { path, kind: file.kind }
        };
        run.changes = touched.iter().filter(|file| !caches.hold(&file.path)).map(change).collect();
        run.cache_changes = touched.len() - run.changes.len();
    }
}
