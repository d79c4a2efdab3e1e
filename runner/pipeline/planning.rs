//! Works the gathered facts into the plan.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Job;
use super::artifacts::Artifacts;
use super::denial::Tree;
use super::needs::Suite;
use crate::evidence;
use crate::files::path;
use crate::gpu::Passthrough;
use crate::image::View;
use crate::plan::{self, Access, Layer, Mount, MountKind, Need, Plan, Seed};
use crate::suite::pytest;
use crate::suite::python::Installation;

/// The report that `junit` names.
pub fn junit_path(job: &Job) -> Option<PathBuf> {
    job.settings.junit.as_ref().map(|junit| path::locate(&job.context.project.join(junit)))
}

pub fn journals(job: &Job) -> PathBuf {
    job.folder.scratch().join("pytest")
}

/// What the suite knows as `SEALRUN_OUT`.
pub fn suite_files(job: &Job) -> PathBuf {
    job.folder.scratch().join(evidence::SUITE_FILES)
}

pub fn plan(
    job: &Job,
    suite: &Suite,
    tree: &Tree,
    artifacts: &Artifacts,
    gpu: &Passthrough,
) -> Plan {
    let root = &job.context.checkout.root;
    let layer = |reported_as| Layer {
        hidden: tree.hidden.clone(),
        supplied: artifacts.supplied(),
        reported_as,
    };
    let mut view = View::new(&suite.identity, job.settings.network);
    view.need(suite.needs.iter().cloned());
    if !job.is_verify() {
        view.need(
            suite
                .outside_code(root)
                .into_iter()
                .map(|path| Need { path, access: Access::CopyOnWrite }),
        );
    }
    view.add(gpu.mounts.iter().cloned());
    view.add(pytest::mounts(&journals(job), &artifacts.locations()));
    view.add([Mount::new(plan::OUT, MountKind::Output(suite_files(job)))]);
    // Scripts in a venv hold the path by which it was made, links and all.
    if let Some(typed) = job
        .caller
        .get(OsStr::new("PWD"))
        .filter(|typed| path::resolve(Path::new(typed)).real == job.context.checkout.cwd)
    {
        view.follow(Path::new(typed));
    }
    for (link, place) in artifacts.links() {
        let target = view.follow(&link.at);
        let reported_as = job.context.checkout.relative(&place).map(PathBuf::from);
        if !target.starts_with(root) {
            view.layer(&target, layer(reported_as));
        }
    }
    view.conceal(suite.concealed.iter().cloned());
    // An old report must not pass for this run's.
    view.conceal(
        junit_path(job)
            .filter(|junit| junit.is_file())
            .into_iter()
            .chain(job.out.map(|out| out.path.clone())),
    );
    let mounts = view.finish(root, layer(Some(PathBuf::new())));

    let mut env = suite.env.clone();
    gpu.add_variables(&mut env);
    pytest::add_variables(&mut env, &job.command);
    env.insert("SEALRUN_OUT".into(), plan::OUT.into());
    let sites = |python: &Installation| {
        if python.is_environment {
            python.sites.clone()
        } else {
            python.user_sites(&suite.identity.home)
        }
    };
    let mut seeds = pytest::seeds(&suite.pythons.iter().flat_map(sites).collect::<Vec<_>>());
    seeds.extend(git_trust(root, &suite.identity.home, &mounts));
    Plan {
        command: job.command.clone(),
        cwd: job.cwd.clone(),
        env,
        mounts,
        seeds,
        network: job.settings.network,
        timeout: job.request.timeout.or(job.settings.timeout),
    }
}

/// git refuses a checkout that another user owns, and the user's exception for it is in the real
/// home.
fn git_trust(root: &Path, home: &Path, mounts: &[Mount]) -> Option<Seed> {
    let is_foreign =
        root.metadata().is_ok_and(|metadata| metadata.uid() != uzers::get_effective_uid());
    let path = home.join(".gitconfig");
    (is_foreign && !plan::shows(mounts, &path))
        .then(|| Seed { path, content: "[safe]\n\tdirectory = *\n".into() })
}
