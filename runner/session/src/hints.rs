//! Gathers what the sandbox withheld from a run that went wrong, for the hints.

use std::path::Path;

use super::{Session, python};
use files::path;
use model::facts::AttemptFacts;
use model::plan::Plan;
use model::{GpuMode, Run, Workspace};
use report::hints::{self, CacheFolder, Withheld};
use tools::toolchains::python::{model_caches, package_around};

/// How much of the end of the output is searched.
const HINT_WINDOW: u64 = 1 << 20;

impl Session<'_> {
    /// `evidence` is the folder of that attempt's log.
    pub(super) fn hints(&self, attempt: &AttemptFacts, evidence: &Path) -> Vec<String> {
        let Some((run, isolation)) = attempt.run.as_ref().zip(attempt.isolation.as_ref()) else {
            return Vec::new();
        };
        let Self { invocation, suite, tree, .. } = self;
        let (slot, project) = (self.take_slot(), &invocation.context.project);
        let plan = &slot.plan;
        let python_folders = if invocation.policy.shows_outside_code {
            Vec::new()
        } else {
            suite.outside_code(invocation.root())
        };
        let cuda_wheels = if invocation.settings.cuda_wheels {
            Vec::new()
        } else {
            python::cuda_wheels(invocation, suite)
        };
        let in_packages = tree.hidden.iter().filter(|file| package_around(file, project).is_some());
        let not_passed = invocation.caller.keys().filter(|name| !plan.env.contains_key(*name));
        let model_caches = model_caches::ALL.iter().flat_map(|cache| {
            let folders = cache.folders(&invocation.caller, &suite.identity.home).into_iter();
            folders.map(|folder| CacheFolder { folder, signs: cache.signs, offline: cache.offline })
        });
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
            has_gpu: self.gpu.facts.mode != GpuMode::None,
            hides_gpus: self.gpu.hides_some,
            uses_gpu_video: run.libraries.iter().any(|library| {
                ["/libnvidia-encode.so", "/libnvcuvid.so"]
                    .iter()
                    .any(|it| library.path.contains(it))
            }),
            uses_overlay: isolation.workspace == Some(Workspace::Overlay),
            missed_the_network: attempt.missed_the_network,
        };
        let mut hints = hints::of_contacts(&plan.openings, &run.contacts);
        hints.extend(hints::find(&self.output(plan, run, evidence), &withheld));
        self.put_back(slot);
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
            let message = test.message.iter().filter(|_| !is_allowed);
            output.extend(message.map(|message| format!("\n{}: {message}", test.outcome)));
        }
        output.extend(run.start_error.iter().map(|cause| format!("\n{cause}")));
        match &plan.guarded_root {
            Some(guarded) => output.replace(&path::text(&guarded.root), ""),
            None => output,
        }
    }
}
