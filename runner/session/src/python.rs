//! What a session does about Python: start-up code, plugins, wheels and editable installs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Invocation;
use super::suite::Suite;
use files::path;
use model::plan::{InjectedFile, Plan, Variables};
use model::{Capture, Run, SandboxPath, plan};
use sandbox::Sandbox;
use tools::runners;
use tools::toolchains::python::startup::{StartupCode, StartupRules};
use tools::toolchains::python::uv_builds::BuildRecord;
use tools::toolchains::python::{self, Installation, uv_builds};

#[derive(Default)]
pub struct StartupAudit {
    /// What the suite would see, by its names in the record.
    pub stray_files: Vec<String>,
    pub outside_code: Vec<String>,
    /// What the sandbox is to hide, with a notice for each.
    pub hidden: Vec<PathBuf>,
    pub notices: Vec<String>,
}

fn startup_rules<'a>(invocation: &'a Invocation, suite: &'a Suite) -> StartupRules<'a> {
    StartupRules {
        checkout: invocation.root(),
        home: &suite.identity.home,
        shared: &suite.shared,
        allowed: &invocation.settings.allow_startup,
    }
}

/// Stray start-up code in the project's environments is reported. In the machine's own interpreter,
/// which the user may be unable to change, it is hidden instead, if the sandbox `can_hide` it.
pub fn audit_startup(invocation: &Invocation, suite: &Suite, can_hide: bool) -> StartupAudit {
    let (rules, mut code) = (startup_rules(invocation, suite), StartupCode::default());
    for python in &suite.pythons {
        code.add(python, &rules);
        code.add_shared_user_sites(python, &rules);
    }
    let StartupCode { in_environments, in_interpreters, outside } = code;
    let (context, sources) = (&invocation.context, outside.iter().map(|(source, _)| source));
    if !can_hide {
        return StartupAudit {
            stray_files: context.names(in_environments.union(&in_interpreters)),
            outside_code: context.names(sources),
            ..StartupAudit::default()
        };
    }
    let of_files = in_interpreters.iter().map(|file| {
        format!(
            "hid {}, start-up code that no package owns; `python.allow_startup` allows it",
            file.display()
        )
    });
    let of_sources = outside.iter().map(|(source, file)| {
        format!(
            "hid {}, which {} makes importable from outside this checkout; `host.share` allows it",
            source.display(),
            path::name(file)
        )
    });
    // A link is hidden at its target, since a mount on the link would land there anyway.
    let files = in_interpreters.iter().map(|file| path::resolve(file).real);
    StartupAudit {
        stray_files: context.names(&in_environments),
        outside_code: Vec::new(),
        hidden: files.chain(sources.cloned()).collect(),
        notices: of_files.chain(of_sources).collect(),
    }
}

/// A wrapper may start the runner with an interpreter that nothing pointed to. This returns the
/// stray start-up files of those that were `used`.
pub fn audit_unforeseen(
    invocation: &Invocation,
    suite: &Suite,
    plan: &Plan,
    used: &[SandboxPath],
) -> Vec<String> {
    let is_new =
        |python: &Installation| suite.pythons.iter().all(|known| known.prefix != python.prefix);
    let (rules, mut code) = (startup_rules(invocation, suite), StartupCode::default());
    let installations = used.iter().filter_map(|python| Installation::of(&plan.to_host(python)));
    installations.filter(is_new).for_each(|python| code.add(&python, &rules));

    let is_shown =
        |file: &Path| plan.guarded_root.is_some() || plan.mounts.show(&path::resolve(file).real);
    let outside = code.outside.iter().filter(|(source, _)| is_shown(source)).map(|(_, file)| file);
    let files = code.in_environments.union(&code.in_interpreters).chain(outside);
    invocation.context.names(files.filter(|file| is_shown(file)).collect::<BTreeSet<_>>())
}

/// False for a suite in another language, whose user has no use for notices about Python.
pub fn may_have_run(run: &Run) -> bool {
    let is_python = |path: &str| {
        ["python", "pypy"].iter().any(|name| path::name(Path::new(path)).contains(name))
    };
    run.capture == Capture::Sample || run.libraries.iter().any(|library| is_python(&library.path))
}

/// The installations of the interpreters that were `used` to start the runner, or else the one that
/// the command most likely used.
pub fn installations(
    suite: &Suite,
    plan: &Plan,
    used: &[SandboxPath],
    run: &Run,
) -> Vec<Installation> {
    let of = |python: &SandboxPath| match &suite.image {
        Some(image) => Installation::in_image(&image.root, python.as_inside()),
        None => Installation::of(&plan.to_host(python)),
    };
    let mut found: Vec<_> = used.iter().filter_map(of).collect();
    found.sort_by(|a, b| a.prefix.cmp(&b.prefix));
    found.dedup_by(|a, b| a.prefix == b.prefix);
    if found.is_empty() && may_have_run(run) {
        found.extend(suite.python().cloned());
    }
    found
}

/// The site folders in which a runner's plugin may be installed for the run.
pub fn writable_sites(suite: &Suite) -> Vec<PathBuf> {
    let sites = |python: &Installation| {
        if python.is_environment {
            python.sites.clone()
        } else {
            python.user_sites(&suite.identity.home)
        }
    };
    suite.pythons.iter().flat_map(sites).collect()
}

/// The installed plugins that `python.plugins` leaves out. If one cannot be found here, and loads,
/// the verdict sees it afterwards.
pub fn unlisted_plugins(invocation: &Invocation, suite: &Suite) -> BTreeSet<String> {
    let Some(listed) = &invocation.settings.plugins else { return BTreeSet::new() };
    let user_sites = suite.user_sites();
    let pythons = suite.pythons.iter().chain(&suite.images_python);
    let sites = pythons.flat_map(Installation::all_sites).chain(&user_sites);
    let packages = sites.flat_map(|site| python::packages(site).unwrap_or_default());
    let plugins =
        packages.flat_map(|package| package.plugins(runners::PLUGIN_GROUP).unwrap_or_default());
    let prefix = runners::WORDING.plugin_prefix;
    let unlisted =
        plugins.filter(|plugin| !listed.iter().any(|entry| plugin.answers_to(entry, prefix)));
    unlisted.map(|plugin| plugin.name).collect()
}

/// The library folders of NVIDIA's wheels, in the Python that the command most likely uses.
pub fn cuda_wheels(invocation: &Invocation, suite: &Suite) -> Vec<PathBuf> {
    let Some(python) = suite.python() else { return Vec::new() };
    let shows_user_site = invocation.policy.shows_outside_code;
    python.cuda_wheels(&if shows_user_site {
        python.user_sites(&suite.identity.home)
    } else {
        Vec::new()
    })
}

/// Puts those folders on the loader's path, and returns notices.
pub fn add_cuda_wheels(invocation: &Invocation, suite: &Suite, env: &mut Variables) -> Vec<String> {
    let (folders, mut notices) = (cuda_wheels(invocation, suite), Vec::new());
    for folder in folders.iter().rev().map(|folder| suite.mounted_at(folder)) {
        if path::text(&folder).contains([':', ';']) {
            notices.push(format!(
                "the loader's path cannot hold {}, for the `:` or `;` in it",
                folder.display()
            ));
        } else {
            plan::prepend(env, "LD_LIBRARY_PATH", &folder);
        }
    }
    if folders.is_empty() {
        notices.push("`python.cuda_wheels` is set, and no `nvidia-*` wheel is installed".into());
    }
    notices
}

/// Whether an environment that is not copied with the checkout imports from it.
pub fn needs_redirect(suite: &Suite, checkout: &Path) -> bool {
    let user_sites = suite.user_sites();
    let sites = suite.pythons.iter().flat_map(Installation::all_sites);
    let outside = sites.chain(&user_sites).filter(|site| !site.starts_with(checkout));
    let mut sources = outside.flat_map(|site| python::editable_sources(site));
    sources.any(|(source, _)| source.starts_with(checkout))
}

/// The Python that the command starts, if there is no wrapper in between.
pub fn started_directly<'a>(invocation: &Invocation, suite: &'a Suite) -> Option<&'a Installation> {
    let name = path::name(Path::new(invocation.command.first()?));
    let is_direct =
        name.starts_with("python") || runners::all(|names| names.programs).contains(&name);
    suite.pythons.first().filter(|_| is_direct)
}

/// The installed modules that are not as their packages list them, if the policy minds.
pub fn patched_files(invocation: &Invocation, suite: &Suite) -> Vec<PathBuf> {
    let pythons = suite.pythons.iter().filter(|_| invocation.policy.requires_unmodified_packages);
    let sites: BTreeSet<_> = pythons.flat_map(Installation::all_sites).collect();
    sites.into_iter().flat_map(|site| python::patched::find(site)).collect()
}

/// uv's notes on the projects that it built. They are injected as they are, so that the changes which
/// [`adapt_build_records`] makes to them do not count as the suite's.
pub fn build_records(suite: &Suite, is_guarded: bool) -> Vec<InjectedFile> {
    // At `guarded` the project has another path, so uv installs it anew in any case.
    let records = uv_records(suite).filter(|_| !is_guarded);
    records.map(|record| InjectedFile { path: record.file, content: record.content }).collect()
}

fn uv_records(suite: &Suite) -> impl Iterator<Item = BuildRecord> {
    let made_by_uv = suite.pythons.iter().filter(|found| python::was_made_by_uv(&found.prefix));
    made_by_uv.flat_map(|found| &found.sites).flat_map(|site| uv_builds::records(site))
}

pub fn adapt_build_records(suite: &Suite, plan: &Plan, sandbox: &Sandbox) {
    let inside = |file: &Path| sandbox.resolve(&plan.to_sandbox(file));
    for record in uv_records(suite).filter(|_| plan.guarded_root.is_none()) {
        // If this fails, uv only builds the project again.
        let _ = record.translated(&inside).map(|note| std::fs::write(inside(&record.file), note));
    }
}
