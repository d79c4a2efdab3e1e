//! Gathers what the sandbox withheld from a run that went wrong, for the hints.

use std::path::Path;

use crate::attempt::Session;
use crate::preflight::Inputs;
use files::path;
use model::facts::AttemptFacts;
use model::plan::Plan;
use model::{GpuMode, Library, Run, Workspace};
use project::TOOLS;
use report::hints::{self, CacheFolder, Withheld};
use tools::model_caches;

/// How much of the end of the output is searched.
const HINT_WINDOW: u64 = 1 << 20;
const VIDEO: [&str; 2] = ["/libnvidia-encode.so", "/libnvcuvid.so"];

impl Session<'_> {
    /// `evidence` is the folder of that attempt's log.
    pub(crate) fn hints(&self, attempt: &AttemptFacts, evidence: &Path) -> Vec<String> {
        let Some((run, isolation)) = attempt.run.as_ref().zip(attempt.isolation.as_ref()) else {
            return Vec::new();
        };
        let Inputs { invocation, suite, tree, .. } = &self.inputs;
        let (slot, project) = (self.slots.take(&self.inputs), &invocation.context.project);
        let plan = &slot.plan;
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
        let in_packages =
            tree.hidden.iter().filter(|file| TOOLS.language.is_in_package(file, project));
        let not_passed = invocation.caller.keys().filter(|name| !plan.env.contains_key(*name));
        let model_caches = model_caches::ALL.iter().flat_map(|cache| {
            let folders = cache.folders(&invocation.caller, &suite.identity.home).into_iter();
            folders.map(|folder| CacheFolder { folder, signs: cache.signs, offline: cache.offline })
        });
        let is_for_video = |library: &Library| VIDEO.iter().any(|name| library.path.contains(name));
        let withheld = Withheld {
            plan,
            project,
            home: &suite.identity.home,
            hidden: &tree.hidden,
            hidden_in_packages: in_packages.collect(),
            concealed: &suite.concealed,
            variables: not_passed.map(path::text).collect(),
            python_folders: &python_folders,
            cuda_wheels: &cuda_wheels,
            model_caches: model_caches.collect(),
            has_landlock: isolation.landlock.is_some(),
            has_gpu: self.inputs.gpu.facts.mode != GpuMode::None,
            hides_gpus: self.inputs.gpu.hides_some,
            uses_gpu_video: run.libraries.iter().any(is_for_video),
            uses_overlay: isolation.workspace == Some(Workspace::Overlay),
            missed_the_network: attempt.missed_the_network,
        };
        let mut hints = hints::of_contacts(&plan.openings, &run.contacts);
        hints.extend(hints::find(&self.output(plan, run, evidence), &withheld));
        self.slots.put_back(slot);
        hints
    }

    /// The end of what the run printed, with the gist of each failure and the reason of each skip,
    /// since the output may be cut or quiet.
    fn output(&self, plan: &Plan, run: &Run, evidence: &Path) -> String {
        let log = files::tail(&evidence.join(evidence::LOG), HINT_WINDOW).unwrap_or_default();
        let mut output = anstream::adapter::strip_str(&log).to_string();
        for test in &run.tests {
            let is_allowed =
                test.outcome.is_skip() && self.invocation.settings.expect.allows_skip(&test.id);
            if !is_allowed && let Some(message) = &test.message {
                output += &format!("\n{}: {message}", test.outcome);
            }
        }
        output.extend(run.start_error.iter().map(|cause| format!("\n{cause}")));
        match &plan.root_folder {
            Some(folder) => output.replace(&path::text(&folder.root), ""),
            None => output,
        }
    }
}
