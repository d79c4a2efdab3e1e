//! Gathers what the sandbox withheld from a run that went wrong, for the hints.

use super::execute::Executed;
use super::{Facts, Job};
use crate::evidence;
use crate::model::{GpuMode, Workspace};
use crate::record::Record;
use crate::report::hints::{self, Withheld};
use crate::toolchains::python;
use crate::util::files::{self, path};

/// How much of the end of the output is searched.
const HINT_WINDOW: u64 = 1 << 20;

pub fn hints(job: &Job, facts: &Facts, executed: &Executed, record: &Record) -> Vec<String> {
    let (Facts { plan, suite, tree, .. }, run) = (facts, &executed.run);
    let output = files::tail(&executed.evidence.join(evidence::LOG), HINT_WINDOW);
    let mut output = anstream::adapter::strip_str(&output.unwrap_or_default()).to_string();
    // Output may be cut or quiet; the report has each failure's gist and each skip's reason.
    for test in &run.tests {
        let is_allowed = test.outcome.is_skip() && job.settings.expect.allows_skip(&test.id);
        output.extend(
            test.message
                .iter()
                .filter(|_| !is_allowed)
                .map(|message| format!("\n{}: {message}", test.outcome)),
        );
    }
    output.extend(run.start_error.iter().map(|cause| format!("\n{cause}")));
    if let Some(guarded_root) = &plan.guarded_root {
        output = output.replace(&path::text(&guarded_root.root), "");
    }
    let python_folders =
        if job.is_verify() { suite.outside_code(&job.context.checkout.root) } else { Vec::new() };
    hints::find(
        &output,
        &Withheld {
            plan,
            project: &job.context.project,
            home: &suite.identity.home,
            hidden: &tree.hidden,
            hidden_in_packages: tree
                .hidden
                .iter()
                .filter(|file| python::package_around(file, &job.context.project).is_some())
                .collect(),
            concealed: &suite.concealed,
            variables: job
                .caller
                .keys()
                .filter(|name| !plan.env.contains_key(*name))
                .map(path::text)
                .collect(),
            python_folders: &python_folders,
            cuda_wheels: &if job.settings.cuda_wheels {
                Vec::new()
            } else {
                suite.cuda_wheels(job)
            },
            has_landlock: record.isolation.landlock.is_some(),
            has_gpu: record.gpu.mode != GpuMode::None,
            uses_overlay: record.isolation.workspace == Some(Workspace::Overlay),
            missed_the_network: executed.missed_the_network,
        },
    )
}
