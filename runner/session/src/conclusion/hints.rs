//! Gathers what the sandbox withheld from a run that went wrong, for the hints.

mod missing_models;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::attempt::Session;
use crate::preflight::Inputs;
use crate::setup::SetupOutcome;
use files::path;
use model::facts::AttemptFacts;
use model::network::Contact;
use model::plan::Plan;
use model::setup::SetupRun;
use model::{GpuMode, Isolation, Library, Run, Workspace};
use project::TOOLS;
use report::hints::{self, CacheFolder, Withheld};
use tools::model_caches;

/// How much of the end of the output is searched.
const HINT_WINDOW: u64 = 1 << 20;
const VIDEO: [&str; 2] = ["/libnvidia-encode.so", "/libnvcuvid.so"];

/// The suite or the set-up, and the sandbox that it had.
struct FailedCommand<'a> {
    plan: &'a Plan,
    is_setup: bool,
    hidden: &'a BTreeSet<PathBuf>,
    isolation: &'a Isolation,
    uses_gpu_video: bool,
    missed_the_network: bool,
}

impl Session<'_> {
    /// `evidence` is the folder of that attempt's log.
    pub(crate) fn hints(&self, attempt: &AttemptFacts, evidence: &Path) -> Vec<String> {
        let Some((run, isolation)) = attempt.run.as_ref().zip(attempt.isolation.as_ref()) else {
            return Vec::new();
        };
        let slot = self.slots.take(&self.inputs);
        let is_for_video = |library: &Library| VIDEO.iter().any(|name| library.path.contains(name));
        // The suite did not miss a file of which the set-up gave it a new one.
        let mut hidden = self.inputs.tree.hidden.clone();
        hidden.retain(|file| slot.plan.built_file(file).is_none());
        let failed = FailedCommand {
            plan: &slot.plan,
            is_setup: false,
            hidden: &hidden,
            isolation,
            uses_gpu_video: run.libraries.iter().any(is_for_video),
            missed_the_network: attempt.missed_the_network,
        };
        let hints = self.hints_for(&failed, self.output(run, evidence), &run.contacts);
        self.slots.put_back(slot);
        hints
    }

    /// None unless `setup.command` failed by itself.
    pub(crate) fn setup_hints(&self, run: &SetupRun) -> Option<Vec<String>> {
        let Some(SetupOutcome::Failed(build)) = &self.setup else { return None };
        if run.exit_code == 0 || run.interrupted_by.is_some() {
            return None;
        }
        let failed = FailedCommand {
            plan: &build.plan,
            is_setup: true,
            hidden: &build.hidden,
            isolation: &build.isolation,
            uses_gpu_video: false,
            missed_the_network: build.missed_the_network,
        };
        let mut output = end_of(&self.invocation.folder.evidence().join(evidence::SETUP_LOG));
        output.extend(run.start_error.iter().map(|cause| format!("\n{cause}")));
        let found = self.hints_for(&failed, output, &run.contacts);
        Some(found.iter().map(|hint| hints::for_setup(hint)).collect())
    }

    fn hints_for(
        &self,
        failed: &FailedCommand,
        output: String,
        contacts: &[Contact],
    ) -> Vec<String> {
        let FailedCommand { plan, is_setup, hidden, isolation, uses_gpu_video, missed_the_network } =
            *failed;
        let Inputs { invocation, suite, .. } = &self.inputs;
        let project = &invocation.context.project;
        let python_folders = if invocation.policy.shows_outside_code {
            Vec::new()
        } else {
            suite.outside_code(invocation.root())
        };
        let cuda_wheels = if invocation.settings.cuda_wheels {
            Vec::new()
        } else {
            suite.installations.cuda_folders(invocation.policy)
        };
        // The set-up is there to make such files.
        let in_packages =
            hidden.iter().filter(|file| !is_setup && TOOLS.language.is_in_package(file, project));
        let not_passed = invocation.caller.keys().filter(|name| !plan.env.contains_key(*name));
        let model_caches = model_caches::ALL.iter().flat_map(|cache| {
            let folders = cache.folders(&invocation.caller, &suite.identity.home).into_iter();
            folders.map(|folder| CacheFolder { folder, signs: cache.signs, offline: cache.offline })
        });
        let is_held_to_reads = !is_setup && invocation.policy.requires_expectations;
        let reads = if is_held_to_reads { &invocation.settings.expect.reads[..] } else { &[] };
        let withheld = Withheld {
            plan,
            is_setup,
            project,
            home: &suite.identity.home,
            hidden,
            omitted: &self.inputs.tree.omitted.hidden,
            hidden_in_packages: in_packages.collect(),
            concealed: &suite.concealed,
            variables: not_passed.map(path::text).collect(),
            python_folders: &python_folders,
            cuda_wheels: &cuda_wheels,
            model_caches: model_caches.collect(),
            missing_models: missing_models::find(&self.inputs, plan, reads, &output),
            has_landlock: isolation.landlock.is_some(),
            has_gpu: self.inputs.gpu.facts.mode != GpuMode::None,
            hides_gpus: self.inputs.gpu.hides_some,
            uses_gpu_video,
            uses_copy: plan.abilities.keeps_paths && isolation.workspace == Some(Workspace::Copy),
            missed_the_network,
        };
        let output = match &plan.root_folder {
            Some(folder) => output.replace(&path::text(&folder.root), ""),
            None => output,
        };
        let mut hints = hints::of_contacts(&plan.openings, contacts);
        hints.extend(hints::find(&output, &withheld));
        hints
    }

    /// The end of what the run printed, with the gist of each failure and the reason of each skip,
    /// since the output may be cut or quiet.
    fn output(&self, run: &Run, evidence: &Path) -> String {
        let mut output = end_of(&evidence.join(evidence::LOG));
        for test in &run.tests {
            let is_allowed =
                test.outcome.is_skip() && self.invocation.settings.expect.allows_skip(&test.id);
            if !is_allowed && let Some(message) = &test.message {
                output += &format!("\n{}: {message}", test.outcome);
            }
        }
        output.extend(run.start_error.iter().map(|cause| format!("\n{cause}")));
        output
    }
}

fn end_of(log: &Path) -> String {
    anstream::adapter::strip_str(&files::tail(log, HINT_WINDOW).unwrap_or_default()).to_string()
}
