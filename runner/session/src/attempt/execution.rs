//! Runs the suite in a sandbox, and collects the facts that last only as long as that sandbox.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use super::origins::Sightings;
use super::reads::{FilesRead, Reads};
use super::reports::Reports;
use super::{origins, provenance, reads};
use crate::planning::{RESULTS, SUITE_FILES};
use crate::preflight::ties::{self, TieWatch};
use crate::preflight::{Inputs, locks};
use crate::request::Invocation;
use common::{Error, Result, Sha256, count, digest, shell_word};
use files::{OrCannot, disk, state};
use model::facts::{AttemptFacts, Unknown};
use model::plan::Plan;
use model::{GpuProbe, Run, SandboxPath, TiedCommand};
use project::TOOLS;
use report::hints;
use sandbox::network::{InwardPort, Relay};
use sandbox::observe::{Observed, Observer};
use sandbox::{Ending, Sandbox};
use tools::language::SandboxView;
use tools::runners::{ArtifactChange, ExtraResults, FileChanges, TestReport};
use verdict::redact::{Scope, Stream};

pub struct Execution<'a> {
    pub inputs: &'a Inputs<'a>,
    pub plan: &'a Plan,
    /// The attempt's scratch folder.
    pub slot: &'a Path,
    pub evidence: &'a Path,
    pub timeout: Option<Duration>,
    pub saves_rewrites: bool,
    pub is_first: bool,
    /// What the probe showed of a real GPU, once it has run.
    pub gpu_probe: &'a OnceLock<GpuProbe>,
}

#[derive(Default)]
pub struct Executed {
    /// Without its changes, which can be read only once the sandbox is gone.
    pub run: Run,
    pub artifact_changes: Vec<ArtifactChange>,
    /// The modules that the runner's processes imported, by their paths on the host.
    pub imported: BTreeSet<PathBuf>,
    pub extra_results: Option<ExtraResults>,
    /// The test and coverage reports that the run wrote, by their paths on the host.
    pub reports: HashSet<PathBuf>,
    /// Why some of what the suite wrote outside the checkout is not held.
    pub not_held: Option<Error>,
}

impl Execution<'_> {
    fn log(&self) -> Result<Box<dyn Write + Send>> {
        let log = fs::create_dir_all(self.evidence)
            .and_then(|()| File::create(self.evidence.join(evidence::LOG)))
            .cannot_at("write in", self.evidence)?;
        Ok(Box::new(Stream::new(&self.inputs.invocation.redactor, Scope::Pieces, log)))
    }

    fn relay(&self, sandbox: &Sandbox) -> Result<Option<Relay>> {
        Relay::start(sandbox.listeners(), &self.plan.openings).cannot("open the listed ports")
    }

    /// The run has only its ending and its tests, and is not redacted: it is not for the record.
    pub fn run_briefly(&self, sandbox: Sandbox) -> Result<Executed> {
        let view = SandboxView { plan: self.plan, root: sandbox.root_path() };
        self.inputs.suite.installations.before_run(&view);
        let relay = self.relay(&sandbox)?;
        let _screened = self.inputs.tree.screen_from(sandbox.root_path());
        let ending = sandbox.run(self.timeout, self.log()?, true, drop)?;
        if let Some(relay) = relay {
            relay.finish();
        }
        let Some(mut results) = TOOLS.language.results(&self.slot.join(RESULTS)) else {
            return Ok(Executed {
                run: run_of(&ending, TestReport::default()),
                ..Executed::default()
            });
        };
        let FileChanges { changed, opened } = &mut results.extra_results.files;
        for file in changed.iter_mut().chain(opened) {
            *file = SandboxPath::new(self.plan.to_host(file));
        }
        let (run, extra_results) = (run_of(&ending, results.report), Some(results.extra_results));
        Ok(Executed { run, extra_results, ..Executed::default() })
    }

    /// The sandbox is gone when this returns. What is not a part of the run goes into `facts`.
    pub fn run(
        &self,
        sandbox: Sandbox,
        mut observer: Observer,
        facts: &mut AttemptFacts,
    ) -> Result<Executed> {
        let Self { inputs, plan, evidence, .. } = *self;
        let Inputs { invocation, suite, .. } = inputs;
        let log = self.log()?;
        let view = SandboxView { plan, root: sandbox.root_path() };
        suite.installations.before_run(&view);
        let mut reports = Reports::expect(invocation, plan, &sandbox, evidence);
        let tie_watch = TieWatch::start(inputs, &view);
        let opens = origins::Opens::watch(inputs, &view);
        let reads = Reads::watch(inputs, plan, &sandbox);
        let capture = observer.capture;
        let relay = self.relay(&sandbox)?;
        tracing::debug!(%capture, "starting the suite");
        let mut inward = InwardPort::open(invocation.request.options.listen, plan, &sandbox)?;
        let screened = inputs.tree.screen_from(sandbox.root_path());
        let ending = sandbox.run(self.timeout, log, false, |launcher| {
            observer.suite_started(launcher);
            inward.suite_started();
        })?;
        drop((inward, screened));
        if let Some(watch) = tie_watch {
            facts.ties.get_or_insert_default().extend(watch.finish(TiedCommand::Suite));
        }
        let opens = opens.map(origins::Opens::finish);
        let FilesRead { reads, error: reads_error, opened: read, golden } = reads.finish();
        let Observed { files: mapped, devices, disturbance } = observer.finish();
        tracing::debug!(status = ending.status, mapped = mapped.len(), "the suite ended");

        if disk::is_nearly_full(self.slot) {
            facts.notices.push(format!(
                "the disk that holds the suite's /tmp, home and writes was full; {}",
                state::cure_for_full_disk(Some(self.slot))
            ));
        }
        if self.saves_rewrites {
            let folder = &invocation.folder;
            (facts.golden_rewrites, facts.not_kept) =
                inputs.artifacts.save_rewritten(folder.id(), plan, &sandbox, ending.status);
            if facts.not_kept.is_empty() {
                // If the note stays, the same files are only saved again.
                let _ = folder.mark_as_saved();
            }
        }
        let results = TOOLS.language.results(&self.slot.join(RESULTS));
        let has_reported = results.is_some();
        let mut results = results.unwrap_or_default();
        let own = if has_reported { Some(std::mem::take(&mut results.report)) } else { None };
        let report = reports.tests(own, &results.own_junit);
        let probe = self.gpu_probe.get();
        let relayed = relay.map(Relay::finish).unwrap_or_default();
        facts.notices.extend(relayed.notice);
        let mut run = Run {
            capture,
            capture_lost: disturbance.lost,
            capture_interrupted: disturbance.interrupted,
            capture_denied: disturbance.denied,
            libraries: provenance::libraries(inputs, plan, &sandbox, &mapped, &mut facts.unknown),
            cuda_context: probe.map(|it| it.interpret(&devices.mappings, !devices.has_gaps)),
            device_mappings: devices.mappings,
            reads,
            reads_error,
            contacts: relayed.contacts,
            coverage: reports.coverage(),
            divided: Vec::from_iter(results.divided.iter().cloned()),
            ..run_of(&ending, report)
        };
        match sandbox.limit_hits() {
            Ok(hits) => (run.killed_for_memory, run.forks_denied) = (hits.memory, hits.processes),
            Err(error) => facts.unknown.push(error.into()),
        }
        // The record describes the environment once.
        if self.is_first {
            facts.environment = Some(provenance::environment(invocation, &view));
        }
        let loaded = results.imported.iter().chain(mapped.iter().map(|file| &file.path));
        let originals = provenance::originals_used(inputs, plan, loaded);
        facts.originals_used = invocation.context.names(&originals);
        suite.installations.check_after(&inputs.project_view(), &view, &results, &mut run, facts);
        locks::check_after(inputs, &view, &run, facts);
        if let Some(opens) = opens {
            let seen = Sightings {
                opens,
                read,
                golden,
                imported: &results.imported,
                mapped: &mapped,
                originals,
            };
            origins::trace(inputs, &view, seen, &mut run, &mut facts.unknown);
        }
        if let Some(found) = &mut facts.ties {
            found.extend(ties::of_comparisons(inputs));
        }
        facts.unredacted = invocation.redactor.run(&mut run, &invocation.settings.expect);
        for test in run.tests.iter_mut().filter(|test| test.outcome.is_failure()) {
            test.failure = test.message.as_deref().map(|message| TOOLS.language.failure(message));
        }
        reports.write_junit(&run, has_reported);
        facts.unknown.extend(results.unknown);
        let Reports { not_kept, found: reports, .. } = reports;
        facts.not_kept.extend(not_kept);
        facts.missed_the_network = sandbox.missed_the_network();
        drop(sandbox);

        let left = self.slot.join(SUITE_FILES);
        if let Err(error) = evidence::keep_suite_files(&left, evidence, &invocation.redactor) {
            let reason = format!("cannot keep the files in SEALRUN_OUT: {error}");
            facts.not_kept.push(Unknown::because(reason));
            facts.is_scratch_needed = true;
        }
        let cut_short =
            ending.log_error.map(|cause| format!("the output log is not whole: {cause}"));
        facts.not_kept.extend(cut_short.map(Unknown::because));
        let imported: BTreeSet<_> =
            results.imported.iter().map(|file| plan.to_host(file)).collect();
        facts.notices.extend(reads::notices(inputs, &run));
        if run.exit_code == 0 {
            facts.notices.extend(hints::of_contacts(&plan.openings, &run.contacts));
        }
        facts.notices.extend(notices(&run).into_iter().chain(results.notices));
        if self.saves_rewrites && facts.not_kept.is_empty() {
            facts.notices.extend(retraining_notices(invocation, &run, &facts.golden_rewrites));
        }
        let extra_results = if has_reported { Some(results.extra_results) } else { None };
        let artifact_changes = results.artifact_changes;
        Ok(Executed {
            run,
            artifact_changes,
            imported,
            extra_results,
            reports,
            not_held: ending.mirror_error,
        })
    }
}

pub fn run_of(ending: &Ending, report: TestReport) -> Run {
    Run {
        exit_code: ending.status,
        seconds: ending.elapsed.as_secs_f64(),
        timed_out: ending.timed_out,
        interrupted_by: ending.interrupted_by,
        start_error: ending.start_error.clone(),
        survivors: ending.survivors.clone(),
        report_error: report.error,
        tests: report.tests,
        unfinished: report.unfinished,
        properties: report.properties,
        session_status: report.session_status,
        warnings: Vec::from_iter(report.warnings),
        ..Run::default()
    }
}

/// A test that rewrites a model has a fault to mend, so only a training is told how to promote.
fn retraining_notices(
    invocation: &Invocation,
    run: &Run,
    rewrites: &[(String, Sha256)],
) -> Vec<String> {
    let (meant, id) = (&invocation.request.retrain, invocation.folder.id());
    let saved = rewrites.iter().map(|(name, version)| {
        let (short, word) = (digest::short(version), shell_word(name));
        let adopt = format!("`sealrun golden promote {word} --run {id}` adopts it");
        match (meant.contains(name), run.tests.is_empty()) {
            (true, _) => format!("retrained `{name}`, and saved it as version {short}; {adopt}"),
            (false, true) => {
                format!("saved `{name}` as the run rewrote it, as version {short}; {adopt}")
            }
            (false, false) => {
                format!("what the tests made of `{name}` is in the store, as version {short}")
            }
        }
    });
    let untrained = meant.iter().filter(|name| rewrites.iter().all(|(other, _)| other != *name));
    let untrained = untrained.map(|name| {
        format!("the run wrote nothing new into `{name}`, so there is no version to promote")
    });
    saved.chain(untrained).collect()
}

fn notices(run: &Run) -> Vec<String> {
    let mut notices = Vec::new();
    if !run.survivors.is_empty() {
        let names: BTreeSet<_> = run.survivors.iter().map(String::as_str).collect();
        notices.push(format!(
            "ended {} that outlived the command: {}",
            count(run.survivors.len(), "process"),
            Vec::from_iter(names).join(", ")
        ));
    }
    let unread = run.libraries.iter().filter(|library| library.sha256.is_none()).count();
    if unread > 0 {
        notices.push(format!(
            "no SHA-256 for {} that went before it could be read; `--capture seccomp` reads each \
             in time",
            count(unread, "mapped file")
        ));
    }
    notices
}
