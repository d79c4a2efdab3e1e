//! What `verify` does about code that the interpreter brings along.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Job;
use super::shared_paths::Suite;
use crate::model::plan::{self, Plan};
use crate::model::{Capture, Code, Run};
use crate::record::{Problem, Record};
use crate::toolchains::python::{self, Installation};
use crate::util::files::path;
use crate::util::text::count;

/// Refuses stray start-up code in the project's environments. In the machine's own interpreter,
/// which the user may be unable to change, such code is hidden instead, if the sandbox
/// `can_hide` it. Returns a notice for each thing that it hid.
pub fn audit(job: &Job, suite: &mut Suite, can_hide: bool, record: &mut Record) -> Vec<String> {
    let mut refused = BTreeSet::new();
    let mut hidden = BTreeSet::new();
    let mut foreign = BTreeSet::new();
    for installation in &suite.pythons {
        // A shared user site is shown, so it is held to the same rule as an environment.
        let mut user = Installation {
            is_environment: true,
            base_sites: Vec::new(),
            library: Vec::new(),
            ..installation.clone()
        };
        user.sites = installation.user_sites(&suite.identity.home);
        user.sites.retain(|site| {
            suite.shared.iter().any(|shared| path::resolve(site).real.starts_with(shared))
        });
        for python in [installation, &user] {
            for stray in python::strays(python, &job.settings.allow_startup) {
                if stray.in_environment || !can_hide { &mut refused } else { &mut hidden }
                    .insert(stray.file);
            }
            foreign.extend(foreign_sources(job, suite, python));
        }
    }
    record.problems.extend(stray_problem(job, &refused));
    if !can_hide && !foreign.is_empty() {
        let message = "Python imports code from outside this checkout, which `guarded` cannot hide";
        let problem = Problem::new(Code::StrayStartupCode, message)
            .paths(job.names(foreign.iter().map(|(source, _)| source)))
            .cure("uninstall it, or name its folder in `host.share` in sealrun.toml");
        record.problems.push(problem);
    }
    let mut notices = Vec::new();
    for file in &hidden {
        notices.push(format!(
            "hid {}, start-up code that no package owns; `python.allow_startup` allows it",
            file.display()
        ));
    }
    for (source, file) in &foreign {
        notices.push(format!(
            "hid {}, which {} makes importable from outside this checkout; `host.share` allows it",
            source.display(),
            path::name(file)
        ));
    }
    // A link is hidden at its target, since a mount on the link would land there anyway.
    suite.concealed.extend(hidden.iter().map(|file| path::resolve(file).real));
    suite.concealed.extend(foreign.into_iter().map(|(source, _)| source));
    notices
}

/// False for a suite in another language, whose user has no use for notices about Python.
pub fn may_have_run_python(run: &Run) -> bool {
    let is_python = |path: &str| {
        ["python", "pypy"].iter().any(|name| path::name(Path::new(path)).contains(name))
    };
    run.capture == Capture::Sample || run.libraries.iter().any(|library| is_python(&library.path))
}

/// The editable installs whose code is not this checkout's, the interpreter's, or shared by name.
fn foreign_sources(job: &Job, suite: &Suite, python: &Installation) -> Vec<(PathBuf, PathBuf)> {
    let root = &job.context.checkout.root;
    let is_systems = |source: &Path| {
        ["/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share"]
            .iter()
            .any(|system| source.starts_with(system))
    };
    let is_accounted_for = |source: &Path| {
        let is_shared = suite
            .shared
            .iter()
            .any(|shared| source.starts_with(shared) && !root.starts_with(shared));
        source.starts_with(root)
            || root.starts_with(source)
            || source.starts_with(&python.prefix)
            || is_systems(source)
            || is_shared
    };
    let sources = python.all_sites().flat_map(|site| python::editable_sources(site));
    sources.filter(|(source, _)| !is_accounted_for(source)).collect()
}

/// A wrapper may start pytest with an interpreter that nothing pointed to. It is audited
/// afterwards.
pub fn audit_unforeseen(
    job: &Job,
    suite: &Suite,
    plan: &Plan,
    used: &[PathBuf],
) -> Option<Problem> {
    let is_new =
        |python: &Installation| suite.pythons.iter().all(|known| known.prefix != python.prefix);
    let mut found = BTreeSet::new();
    for python in used.iter().filter_map(|it| Installation::of(&plan.unplace(it))).filter(is_new) {
        let is_shown = |file: &Path| {
            plan.guarded_root.is_some() || plan::shows(&plan.mounts, &path::resolve(file).real)
        };
        found.extend(
            python::strays(&python, &job.settings.allow_startup)
                .into_iter()
                .map(|stray| stray.file)
                .filter(|file| is_shown(file)),
        );
        found.extend(
            foreign_sources(job, suite, &python)
                .into_iter()
                .filter(|(source, file)| is_shown(source) && is_shown(file))
                .map(|(_, file)| file),
        );
    }
    stray_problem(job, &found)
}

fn stray_problem(job: &Job, files: &BTreeSet<PathBuf>) -> Option<Problem> {
    (!files.is_empty()).then(|| {
        Problem::new(
            Code::StrayStartupCode,
            format!(
                "Python starts with {} that no installed package put there",
                count(files.len(), "file")
            ),
        )
        .paths(job.names(files))
        .cure(
            "remove it or reinstall its package, or name it in `python.allow_startup` in \
             sealrun.toml",
        )
    })
}
