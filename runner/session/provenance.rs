//! Collects what the environment said, and what a run loaded. Each section stands alone: one that
//! fails is a problem in the record, and the others are still there.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{Facts, Job};
use crate::model::plan::{self, MountKind};
use crate::model::{self, Code, Library, Loaded, Python, SearchFolder};
use crate::record::Problem;
use crate::runners::pytest::Imports;
use crate::toolchains::python::{self, Installation, Package};
use crate::util::digest;
use crate::util::error::Result;
use crate::util::files::{path, tree};
use crate::util::pattern::{any_wildcard, wildcard};
use crate::util::redact::{self, Scope};

const CUDA: [&str; 13] = [
    "libcuda.so*",
    "libcudart*",
    "libcublas*",
    "libcudnn*",
    "libcufft*",
    "libcurand*",
    "libcusolver*",
    "libcusparse*",
    "libcupti*",
    "libnccl*",
    "libnvrtc*",
    "libnvJitLink*",
    "libnvidia-ml.so*",
];

fn section<T: Default>(what: &str, collected: Result<T>, problems: &mut Vec<Problem>) -> T {
    collected.unwrap_or_else(|error| {
        let problem = Problem::new(Code::CollectionError, format!("cannot record {what}: {error}"));
        problems.push(problem.cure("make it readable, or reinstall its package"));
        T::default()
    })
}

/// The suite's variables, fit to be shown.
pub fn variables(job: &Job, env: &plan::Variables) -> BTreeMap<String, String> {
    let redacted = |(name, value)| {
        let (name, mut value) = (path::text(name), path::text(value));
        job.redactor.text(&mut value, Scope::Patterns);
        let is_secret = any_wildcard(&job.settings.secrets, &name) || redact::is_secret_name(&name);
        (name, if is_secret { redact::MARK.to_owned() } else { value })
    };
    env.iter().map(redacted).collect()
}

/// Reads the sandbox's files by the paths that the suite has for them.
pub struct SandboxFiles<'a> {
    pub root: &'a Path,
    pub facts: &'a Facts,
}

impl SandboxFiles<'_> {
    fn scope(&self, path: &Path) -> PathBuf {
        let placed = self.facts.plan.place(path);
        let is_placed = self.facts.plan.guarded_root.is_none() || placed.exists();
        let real = path::resolve_under(self.root, if is_placed { &placed } else { path }).real;
        path::under(self.root, &real)
    }

    fn folder(&self, folder: &Path) -> (SearchFolder, Vec<PathBuf>) {
        let listed = tree::children(&self.scope(&self.facts.plan.cwd.join(folder)));
        let unreadable = listed.as_ref().err().map(|error| match error.kind() {
            ErrorKind::NotFound => "it is not there".to_owned(),
            _ => error.to_string(),
        });
        let entries = listed.unwrap_or_default();
        let names = entries.iter().map(|entry| path::name(entry));
        let cuda = names.filter(|name| CUDA.iter().any(|it| wildcard(it, name))).map(String::from);
        (SearchFolder { path: path::text(folder), cuda: cuda.collect(), unreadable }, entries)
    }

    /// `pythons` are the installations to describe.
    pub fn environment(
        &self,
        job: &Job,
        pythons: &[Installation],
        problems: &mut Vec<Problem>,
    ) -> model::Environment {
        let variables = variables(job, &self.facts.plan.env);
        // Split after redaction: a password may hold the separator.
        let folders =
            variables.get("LD_LIBRARY_PATH").into_iter().flat_map(|it| it.split([':', ';']));
        let system = rustix::system::uname();
        let kernel =
            [system.sysname(), system.release(), system.machine()].map(|it| it.to_string_lossy());
        model::Environment {
            uid: uzers::get_effective_uid(),
            kernel: kernel.join(" "),
            library_path: folders.map(|folder| self.folder(Path::new(folder)).0).collect(),
            pythons: pythons.iter().map(|python| self.python(python, problems)).collect(),
            variables,
        }
    }

    fn python(&self, installation: &Installation, problems: &mut Vec<Problem>) -> Python {
        let mut python = Python {
            prefix: path::text(self.facts.suite.inside(&installation.prefix)),
            ..Python::default()
        };
        let users = installation.user_sites(&self.facts.suite.identity.home);
        for site in users.iter().chain(installation.all_sites()) {
            let is_users = users.contains(site);
            let site = &self.facts.suite.inside(site);
            let packages = python::packages(&self.scope(site)).unwrap_or_default();
            if is_users && packages.is_empty() {
                continue;
            }
            let (folder, entries) = self.folder(site);
            python.sites.push(folder);
            for file in entries.iter().filter(|entry| path::name(entry).ends_with(".pth")) {
                let name = path::text(site.join(path::name(file)));
                python.pth.insert(name, digest::sha256_file(file).ok());
            }
            python.distributions.extend(packages.iter().map(Package::distribution));
            for package in &packages {
                python.plugins.extend(section(
                    "the installed plugins",
                    package.pytest_plugins(),
                    problems,
                ));
            }
        }
        python
    }

    /// The installed libraries of which nobody can say what was mapped. An environment that a test
    /// made in a private folder, such as `/tmp`, is the test's own business.
    fn unhashed<'l>(&self, libraries: &'l [Library]) -> impl Iterator<Item = &'l str> {
        let plan = &self.facts.plan;
        let is_installed = move |file: &Path| {
            let covering = plan::covering(&plan.mounts, &plan.unplace(file));
            // At `guarded` the private home is in the mirror, and the real one is in sight.
            let is_private = covering.is_some_and(|it| matches!(it.kind, MountKind::Private(_)))
                && !(plan.guarded_root.is_some()
                    && file.starts_with(&plan.home)
                    && plan.unplace(file) == file);
            python::integrity::site_around(file).is_some() && !is_private
        };
        let unread = libraries.iter().filter(|it| it.sha256.is_none()).map(|it| it.path.as_str());
        unread.filter(move |file| is_installed(Path::new(file)))
    }

    /// `libraries` are by the paths that the kernel has for them.
    pub fn loaded(
        &self,
        job: &Job,
        imports: &Imports,
        libraries: &[Library],
        problems: &mut Vec<Problem>,
    ) -> Loaded {
        let name = |path: &str| job.context.name(&self.facts.plan.unplace(Path::new(path)));
        let mut loaded = Loaded {
            interpreters: imports.interpreters.iter().cloned().collect(),
            plugins: imports.plugins.iter().cloned().collect(),
            ..Loaded::default()
        };
        if job.is_verify() {
            let imported = imports.files.iter().map(|file| (file.clone(), None));
            let mapped = libraries.iter().map(|it| (PathBuf::from(&it.path), it.sha256.clone()));
            let (files, allowed) = (imported.chain(mapped).collect(), &job.settings.allow_modified);
            let checked = python::integrity::check(self.root, files, allowed, &mut loaded);
            section("whether the packages are as installed", checked, problems);
            loaded.unhashed = self.unhashed(libraries).map(name).collect();
        }
        for plugin in &mut loaded.plugins {
            plugin.name = name(&plugin.name);
        }
        for file in &mut loaded.modified {
            file.path = name(&file.path);
        }
        for python in &mut loaded.interpreters {
            python.executable = path::text(self.facts.plan.unplace(Path::new(&python.executable)));
        }
        loaded
    }
}
