//! Works the gathered facts into the plan.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::artifacts::Artifacts;
use super::shared_paths::Suite;
use super::work_tree::WorkTree;
use super::{Job, guarded};
use crate::gpu::Passthrough;
use crate::image::View;
use crate::model::plan::{
    self, Access, GuardedRoot, InjectedFile, Layer, Mount, MountKind, Plan, SharedPath, Variables,
};
use crate::record::Record;
use crate::runners::pytest;
use crate::toolchains::python::{Installation, redirect};
use crate::util::files::path;

/// The report that `junit` names.
pub fn junit_path(job: &Job) -> Option<PathBuf> {
    job.settings.junit.as_ref().map(|junit| path::locate(&job.context.project.join(junit)))
}

pub fn coverage_path(job: &Job) -> Option<PathBuf> {
    let floor = job.settings.expect.coverage.as_ref()?;
    Some(path::locate(&job.context.project.join(&floor.file)))
}

pub fn report_paths(job: &Job) -> impl Iterator<Item = PathBuf> {
    junit_path(job).into_iter().chain(coverage_path(job))
}

/// Holds the folders of the sandbox that is in use.
pub fn sandboxes(job: &Job) -> PathBuf {
    job.folder.scratch().join("sandboxes")
}

pub fn journals(job: &Job) -> PathBuf {
    job.folder.scratch().join("pytest")
}

/// What the suite knows as `SEALRUN_OUT`.
pub fn suite_files(job: &Job) -> PathBuf {
    job.folder.scratch().join("out")
}

pub fn plan(
    job: &Job,
    suite: &Suite,
    tree: &WorkTree,
    artifacts: &Artifacts,
    gpu: &Passthrough,
    guarded_root: Option<GuardedRoot>,
    record: &mut Record,
) -> Plan {
    let root = &job.context.checkout.root;
    let root_prefix = guarded_root.as_ref().map(|guarded_root| guarded_root.root.as_path());
    let mut env = suite.env.clone();
    let layer = |reported_as| Layer {
        from: None,
        hidden: tree.hidden.clone(),
        supplied: artifacts.supplied(),
        reported_as,
    };
    let mut view =
        View::new(&suite.identity, job.settings.network, suite.image.as_ref().map(|it| &*it.root));
    view.share(suite.shared_paths.iter().cloned());
    if !job.is_verify() {
        view.share(
            suite
                .outside_code(root)
                .into_iter()
                .map(|path| SharedPath { path, access: Access::CopyOnWrite }),
        );
    }
    view.add(gpu.mounts.iter().cloned());
    view.add(pytest::mounts(&journals(job), &artifacts.locations(), root_prefix));
    record.injected.push(pytest::REPORTER.into());
    record.injected.extend((!artifacts.locations().is_empty()).then(|| pytest::WATCHER.into()));
    if let Some(guarded_root) = root_prefix.filter(|_| guarded::needs_redirect(suite, root)) {
        view.add([redirect::mount(root, &path::under(guarded_root, root))]);
        redirect::add_variables(&mut env);
        record.injected.push(redirect::NAME.into());
    }
    if let Some(shard) = job.request.shard {
        view.add([pytest::shard(shard)]);
        crate::runners::shard::add_variables(&mut env, shard);
        record.injected.push(pytest::DIVIDER.into());
    }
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
        report_paths(job).filter(|it| it.is_file()).chain(job.out.map(|out| out.path.clone())),
    );
    let mounts = view.finish(root, layer(Some(PathBuf::new())));

    if job.settings.cuda_wheels {
        let folders: Vec<_> = suite.cuda_wheels(job).iter().map(|it| suite.inside(it)).collect();
        add_cuda_wheels(&folders, &mut env, record);
    }
    gpu.add_variables(&mut env);
    pytest::add_variables(&mut env, &job.command);
    pytest::block(&mut env, suite.unlisted_plugins(job));
    env.insert("SEALRUN_OUT".into(), plan::OUT.into());
    let sites = |python: &Installation| {
        if python.is_environment {
            python.sites.clone()
        } else {
            python.user_sites(&suite.identity.home)
        }
    };
    let mut injected_files = pytest::injected_files(
        &suite.pythons.iter().flat_map(sites).collect::<Vec<_>>(),
        root_prefix,
    );
    injected_files.extend(git_trust(root, &suite.identity.home, &mounts));
    Plan {
        command: job.command.clone(),
        cwd: job.cwd.clone(),
        env,
        mounts,
        injected_files,
        network: job.settings.network || guarded_root.is_some(),
        timeout: job.request.options.timeout.or(job.settings.timeout),
        engine: job.engine(),
        limits: job.settings.limits,
        home: path::resolve(&suite.identity.home).real,
        guarded_root,
    }
}

fn add_cuda_wheels(folders: &[PathBuf], env: &mut Variables, record: &mut Record) {
    for folder in folders.iter().rev() {
        if path::text(folder).contains([':', ';']) {
            record.notices.push(format!(
                "the loader's path cannot hold {}, for the `:` or `;` in it",
                folder.display()
            ));
        } else {
            plan::prepend(env, "LD_LIBRARY_PATH", folder);
        }
    }
    if folders.is_empty() {
        record
            .notices
            .push("`python.cuda_wheels` is set, and no `nvidia-*` wheel is installed".into());
    }
}

/// git refuses a checkout that another user owns, and the user's exception for it is in the real
/// home.
fn git_trust(root: &Path, home: &Path, mounts: &[Mount]) -> Option<InjectedFile> {
    let is_foreign =
        root.metadata().is_ok_and(|metadata| metadata.uid() != uzers::get_effective_uid());
    let path = home.join(".gitconfig");
    (is_foreign && !plan::shows(mounts, &path))
        .then(|| InjectedFile { path, content: "[safe]\n\tdirectory = *\n".into() })
}
