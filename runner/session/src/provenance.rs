//! Collects what the environment said, and what a run loaded. Each part stands alone: one that
//! fails is unknown, and the others are still there.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{Invocation, Session};
use common::Result;
use common::pattern::{any_wildcard, wildcard};
use files::watcher::{Events, OpenWatcher};
use files::{path, tree};
use model::facts::Unknown;
use model::plan::{MountKind, Plan, Variables};
use model::{Environment, GpuMode, Library, Loaded, Python, SandboxPath, SearchFolder};
use sandbox::observe::MappedFile;
use sandbox::{Sandbox, gpu};
use tools::runners::{self, Results};
use tools::toolchains::python::{self, Installation, Package};
use verdict::redact::{self, Scope};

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

/// The suite's variables, fit to be shown.
pub fn variables(invocation: &Invocation, env: &Variables) -> BTreeMap<String, String> {
    let redacted = |(name, value)| {
        let (name, mut value) = (path::text(name), path::text(value));
        invocation.redactor.text(&mut value, Scope::Patterns);
        let is_secret =
            any_wildcard(&invocation.settings.secrets, &name) || redact::is_secret_name(&name);
        (name, if is_secret { common::REDACTED.to_owned() } else { value })
    };
    env.iter().map(redacted).collect()
}

/// Reads the files of a sandbox.
pub struct Provenance<'a> {
    session: &'a Session<'a>,
    plan: &'a Plan,
    sandbox: &'a Sandbox,
    /// What could not be read so far.
    pub unknown: Vec<Unknown>,
}

impl<'a> Provenance<'a> {
    pub fn new(session: &'a Session, plan: &'a Plan, sandbox: &'a Sandbox) -> Self {
        Self { session, plan, sandbox, unknown: Vec::new() }
    }

    fn or_unknown<T: Default>(&mut self, what: &str, collected: Result<T>) -> T {
        collected.unwrap_or_else(|error| {
            let cure = Some("make it readable, or reinstall its package".into());
            self.unknown.push(Unknown { reason: format!("cannot record {what}: {error}"), cure });
            T::default()
        })
    }

    /// Where the suite has the host's `path`. At `guarded`, only some paths have a copy.
    fn inside(&self, path: &Path) -> SandboxPath {
        let is_copied = self.plan.guarded_root.is_none() || self.plan.copy_of(path).exists();
        if is_copied { self.plan.to_sandbox(path) } else { SandboxPath::new(path) }
    }

    /// Where this process can read what the suite has at the host's `path`.
    fn as_the_suite_had(&self, path: &Path) -> PathBuf {
        self.sandbox.resolve(&self.inside(path))
    }

    /// Call this before the run. A runner can only tell what its own processes still had at the end.
    pub fn watch_patched_files(&self) -> OpenWatcher {
        let mut places = Vec::new();
        for source in &self.session.patched_files {
            let forms = python::patched::loadable_forms(source).into_iter();
            places.extend(forms.map(|file| (source.clone(), self.as_the_suite_had(&file))));
        }
        OpenWatcher::start(places)
    }

    /// A file that could not be watched may have been opened, and so is among them.
    pub fn opened_patched_files(&self, watcher: OpenWatcher) -> Vec<SandboxPath> {
        let Events { mut paths, unwatched, lost } = watcher.finish();
        paths.extend(unwatched.into_iter().map(|(file, _)| file));
        if lost.is_some() {
            paths.extend(self.session.patched_files.iter().cloned());
        }
        paths.iter().map(|file| self.inside(file)).collect()
    }

    fn folder(&self, folder: &Path) -> (SearchFolder, Vec<PathBuf>) {
        let listed = tree::children(&self.as_the_suite_had(&self.plan.cwd.join(folder)));
        let unreadable = listed.as_ref().err().map(|error| match error.kind() {
            ErrorKind::NotFound => "it is not there".to_owned(),
            _ => error.to_string(),
        });
        let entries = listed.unwrap_or_default();
        let names = entries.iter().map(|entry| path::name(entry));
        let cuda = names
            .filter(|name| CUDA.iter().any(|pattern| wildcard(pattern, name)))
            .map(String::from);
        (SearchFolder { path: path::text(folder), cuda: cuda.collect(), unreadable }, entries)
    }

    /// `pythons` are the installations to describe.
    pub fn environment(&mut self, pythons: &[Installation]) -> Environment {
        let variables = variables(self.session.invocation, &self.plan.env);
        // Split after redaction: a password may hold the separator.
        let folders =
            variables.get("LD_LIBRARY_PATH").into_iter().flat_map(|list| list.split([':', ';']));
        let system = rustix::system::uname();
        let kernel = [system.sysname(), system.release(), system.machine()]
            .map(|part| part.to_string_lossy());
        Environment {
            uid: uzers::get_effective_uid(),
            kernel: kernel.join(" "),
            library_path: folders.map(|folder| self.folder(Path::new(folder)).0).collect(),
            pythons: pythons.iter().map(|python| self.python(python)).collect(),
            variables,
        }
    }

    fn python(&mut self, installation: &Installation) -> Python {
        let suite = &self.session.suite;
        let mut python = Python {
            prefix: path::text(suite.mounted_at(&installation.prefix)),
            ..Python::default()
        };
        let users = installation.user_sites(&suite.identity.home);
        for site in users.iter().chain(installation.all_sites()) {
            let is_users = users.contains(site);
            let site = &suite.mounted_at(site);
            // A folder that cannot be listed is recorded as unreadable just below.
            let packages = python::packages(&self.as_the_suite_had(site)).unwrap_or_default();
            if is_users && packages.is_empty() {
                continue;
            }
            let (folder, entries) = self.folder(site);
            python.sites.push(folder);
            let is_users_pth = |name: &str| name.ends_with(".pth") && !name.starts_with("sealrun_");
            for file in entries.iter().filter(|entry| is_users_pth(path::name(entry))) {
                let name = path::text(site.join(path::name(file)));
                python.pth.insert(name, files::sha256(file).ok());
            }
            python.distributions.extend(packages.iter().map(Package::distribution));
            for package in &packages {
                let plugins = package.plugins(runners::PLUGIN_GROUP);
                python.plugins.extend(self.or_unknown("the installed plugins", plugins));
            }
        }
        python
    }

    /// The mapped files as the record has them, each marked if it is a part of the stub GPU.
    pub fn libraries(&mut self, mapped: &[MappedFile]) -> Vec<Library> {
        let mut libraries = BTreeSet::new();
        for MappedFile { path, sha256 } in mapped {
            let library = Library::new(&self.plan.to_host(path), sha256.clone());
            let stub = match (self.sandbox.open(path), sha256) {
                (Ok(file), _) => gpu::is_stub(file),
                (Err(_), Some(sha256)) => gpu::is_stub_digest(sha256),
                (Err(cause), None) => {
                    if self.session.gpu.facts.mode == GpuMode::Real
                        && gpu::has_drivers_name(path.as_inside())
                    {
                        let file = &library.path;
                        let reason =
                            format!("cannot tell whether {file} was the stub GPU: {cause}");
                        let cure = Some(
                            "use `--capture seccomp`, which reads each library in time".into(),
                        );
                        self.unknown.push(Unknown { reason, cure });
                    }
                    false
                }
            };
            libraries.insert(Library { stub, ..library });
        }
        Vec::from_iter(libraries)
    }

    /// Whether `file` lies in a site folder. An environment that a test made in a private folder,
    /// such as `/tmp`, is the test's own business.
    fn is_installed(&self, file: &SandboxPath) -> bool {
        let (plan, on_host) = (self.plan, self.plan.to_host(file));
        let covering = plan.mounts.covering(&on_host);
        // At `guarded` the private home is a copy, and the real one can be reached too.
        let is_in_real_home = plan.guarded_root.is_some()
            && on_host == file.as_inside()
            && on_host.starts_with(&plan.home);
        let is_private = covering.is_some_and(|mount| matches!(mount.kind, MountKind::Private(_)))
            && !is_in_real_home;
        python::integrity::site_around(file.as_inside()).is_some() && !is_private
    }

    /// `opened` are more files that some process may have loaded.
    pub fn loaded(
        &mut self,
        results: &Results,
        mapped: &[MappedFile],
        opened: Vec<SandboxPath>,
    ) -> Loaded {
        let (invocation, plan) = (self.session.invocation, self.plan);
        let name = |inside: &SandboxPath| invocation.context.name(&plan.to_host(inside));
        let mut loaded = Loaded {
            interpreters: results.interpreters.iter().cloned().collect(),
            plugins: results.plugins.iter().cloned().collect(),
            ..Loaded::default()
        };
        if invocation.policy.requires_unmodified_packages {
            let imported = results.imported.iter().cloned().chain(opened).map(|file| (file, None));
            let hashed = mapped.iter().map(|file| (file.path.clone(), file.sha256.clone()));
            let (files, allowed) =
                (imported.chain(hashed).collect(), &invocation.settings.allow_modified);
            let checked =
                python::integrity::check(&self.sandbox.root_path(), files, allowed, &mut loaded);
            self.or_unknown("whether the packages are as installed", checked);
            let unread = mapped.iter().filter(|file| file.sha256.is_none()).map(|file| &file.path);
            loaded.unhashed = unread.filter(|file| self.is_installed(file)).map(name).collect();
        }
        let plugins = loaded.plugins.iter_mut().map(|plugin| &mut plugin.name);
        for text in plugins.chain(loaded.modified.iter_mut().map(|file| &mut file.path)) {
            *text = name(&SandboxPath::new(&*text));
        }
        for python in &mut loaded.interpreters {
            python.executable = path::text(plan.to_host(&SandboxPath::new(&python.executable)));
        }
        loaded
    }

    /// At `guarded`, the files that were loaded from the checkout itself, and not from its copy.
    pub fn originals_used(&self, results: &Results, mapped: &[MappedFile]) -> Vec<String> {
        let Session { invocation, suite, .. } = self.session;
        let root = invocation.root();
        // An environment's packages are the same in both places.
        let is_projects = |file: &PathBuf| {
            file.starts_with(root)
                && !suite.environments().any(|prefix| prefix != root && file.starts_with(prefix))
        };
        let loaded = results.imported.iter().chain(mapped.iter().map(|file| &file.path));
        // At that level the suite's paths are the host's own.
        let on_host =
            loaded.filter(|_| self.plan.guarded_root.is_some()).map(SandboxPath::as_inside);
        let used: BTreeSet<_> =
            on_host.map(|file| path::resolve(file).real).filter(is_projects).collect();
        invocation.context.names(&used)
    }
}
