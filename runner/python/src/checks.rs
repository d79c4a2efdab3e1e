//! Checks a suite's Python installations before its run and after it. Each part stands alone: one that
//! fails is unknown, and the others are still there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::installations::Pythons;
use crate::layout::Installation;
use crate::locks::Locks;
use crate::packages::{Package, packages};
use crate::startup::StartupCode;
use common::Error;
use files::path;
use model::facts::{AttemptFacts, Preflight, Unknown};
use model::plan::{Abilities, Plan};
use model::{Capture, Loaded, Run, SandboxPath};
use tools::checks::Checks;
use tools::language::{ProjectView, SandboxView};
use tools::runners::Results;
use tools::toolchains::gpu_settings::describe_folder;

impl Checks for Pythons {
    fn read_locks(
        &mut self,
        project: &ProjectView,
        is_committed: &dyn Fn(&Path) -> bool,
        facts: &mut Preflight,
    ) -> Vec<PathBuf> {
        match Locks::read(project, is_committed) {
            Ok(locks) => self.locks = locks,
            Err(unknown) => facts.unknown.push(unknown),
        }
        self.locks.paths().cloned().collect()
    }

    fn check_before(
        &mut self,
        project: &ProjectView,
        abilities: Abilities,
        facts: &mut Preflight,
    ) -> Vec<PathBuf> {
        self.check_locks_before(project, facts);
        if project.policy.refuses_stray_startup_code {
            self.check_startup(project, abilities, facts)
        } else {
            Vec::new()
        }
    }

    fn check_after(
        &self,
        project: &ProjectView,
        sandbox: &SandboxView,
        results: &Results,
        run: &mut Run,
        facts: &mut AttemptFacts,
    ) {
        let plan = sandbox.plan;
        run.loaded = loaded(project, plan, results);
        let of_runner = self.of_runner(plan, &results.executables);
        // An image's start-up files are a part of what its digest pins.
        if project.policy.refuses_stray_startup_code && self.image_root.is_none() {
            facts.stray_startup_files = self.unforeseen_startup_files(project, plan, &of_runner);
        }
        let may_have_run = may_have_run(run);
        if may_have_run {
            facts.notices.extend(self.notices.iter().cloned());
        }
        let Some(environment) = &mut facts.environment else { return };
        let mut described = self.all_as_run(sandbox, &results.executables);
        if described.is_empty() && may_have_run {
            described.extend(self.likeliest_as_run(sandbox));
        }
        for installation in &described {
            environment.pythons.push(self.describe(installation, sandbox, &mut facts.unknown));
        }
        self.check_locks_after(project, sandbox, &described, results, run, facts);
    }
}

impl Pythons {
    /// Stray start-up code in the project's environments is reported. In the machine's own
    /// interpreter, which the user may be unable to change, it is hidden where that is possible.
    fn check_startup(
        &mut self,
        project: &ProjectView,
        abilities: Abilities,
        facts: &mut Preflight,
    ) -> Vec<PathBuf> {
        let mut code = StartupCode::default();
        for python in &self.on_host {
            code.add(python, project);
            code.add_shared_user_sites(python, &self.home, project);
        }
        let StartupCode { in_environments, in_interpreters, outside } = code;
        if !abilities.can_hide {
            facts.stray_startup_files = project.names(in_environments.union(&in_interpreters));
            facts.outside_code = project.names(outside.iter().map(|(source, _)| source));
            return Vec::new();
        }
        facts.stray_startup_files = project.names(&in_environments);
        let mut hidden = Vec::new();
        for file in in_interpreters {
            self.notices.push(format!(
                "hid {}, start-up code that no package owns; `python.allow_startup` allows it",
                file.display()
            ));
            // A link is hidden at its target, since a mount on the link would land there anyway.
            hidden.push(path::resolve(&file).real);
        }
        for (source, file) in outside {
            self.notices.push(format!(
                "hid {}, which {} makes importable from outside this checkout; `host.share` allows it",
                source.display(),
                path::name(&file)
            ));
            hidden.push(source);
        }
        hidden
    }

    /// The installations of the interpreters with which the runner was started.
    fn of_runner(&self, plan: &Plan, executables: &[SandboxPath]) -> Vec<Installation> {
        let of = |python| self.installation_of(&plan.to_host(python));
        let mut found: Vec<_> = executables.iter().filter_map(of).collect();
        found.sort_by(|a, b| a.prefix.cmp(&b.prefix));
        found.dedup_by(|a, b| a.prefix == b.prefix);
        found
    }

    /// A wrapper may start the runner with an interpreter that nothing pointed to.
    fn unforeseen_startup_files(
        &self,
        project: &ProjectView,
        plan: &Plan,
        used: &[Installation],
    ) -> Vec<String> {
        let mut code = StartupCode::default();
        for python in used.iter().filter(|python| !self.is_known(python)) {
            code.add(python, project);
        }
        let is_shown =
            |file: &Path| !plan.abilities.can_hide || plan.mounts.show(&path::resolve(file).real);
        let outside =
            code.outside.iter().filter(|(source, _)| is_shown(source)).map(|(_, file)| file);
        let files = code.in_environments.union(&code.in_interpreters).chain(outside);
        project.names(files.filter(|file| is_shown(file)).collect::<BTreeSet<_>>())
    }

    fn describe(
        &self,
        installation: &Installation,
        sandbox: &SandboxView,
        unknown: &mut Vec<Unknown>,
    ) -> model::Python {
        let prefix = path::text(self.mounted_at(&installation.prefix));
        let mut python = model::Python { prefix, ..model::Python::default() };
        let user_sites = installation.user_sites(&self.home);
        for site in user_sites.iter().chain(installation.all_sites()) {
            let is_user_site = user_sites.contains(site);
            let site = &self.mounted_at(site);
            // A folder that cannot be listed is recorded as unreadable just below.
            let packages = packages(&sandbox.resolve(site)).unwrap_or_default();
            if is_user_site && packages.is_empty() {
                continue;
            }
            let (folder, entries) = describe_folder(sandbox, site);
            python.sites.push(folder);
            for file in &entries {
                let name = path::name(file);
                if name.ends_with(".pth") && !name.starts_with("sealrun_") {
                    python.pth.insert(path::text(site.join(name)), files::sha256(file).ok());
                }
            }
            python.distributions.extend(packages.iter().map(Package::distribution));
            for package in &packages {
                match package.plugins() {
                    Ok(plugins) => python.plugins.extend(plugins),
                    Err(error) => unknown.push(cannot_record("the installed plugins", &error)),
                }
            }
        }
        python
    }
}

fn cannot_record(what: &str, error: &Error) -> Unknown {
    let cure = Some("make it readable, or reinstall its package".into());
    Unknown { reason: format!("cannot record {what}: {error}"), cure }
}

/// False for a suite in another language, whose user has no use for notices about Python.
fn may_have_run(run: &Run) -> bool {
    let is_python = |file: &str| {
        ["python", "pypy"].iter().any(|name| path::name(Path::new(file)).contains(name))
    };
    run.capture == Capture::Sample || run.libraries.iter().any(|library| is_python(&library.path))
}

fn loaded(project: &ProjectView, plan: &Plan, results: &Results) -> Loaded {
    let on_host = |inside: &str| plan.to_host(&SandboxPath::new(inside));
    let mut loaded = Loaded {
        interpreters: results.interpreters.iter().cloned().collect(),
        plugins: results.plugins.iter().cloned().collect(),
        ..Loaded::default()
    };
    for plugin in &mut loaded.plugins {
        plugin.name = path::name_from(project.checkout, &on_host(&plugin.name));
    }
    for python in &mut loaded.interpreters {
        python.executable = path::text(on_host(&python.executable));
    }
    loaded
}
