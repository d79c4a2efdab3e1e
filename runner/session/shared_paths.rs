//! What the command needs of the host: variables, toolchains and shared folders.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::Job;
use crate::image::{self, Identity, Image};
use crate::model::plan::{Access, SharedPath, Variables};
use crate::model::{Code, GpuMode};
use crate::record::{Problem, Record};
use crate::toolchains::python::{self, Installation};
use crate::toolchains::{self, Surroundings, allocation, variables};
use crate::util::error::{Error, Result};
use crate::util::files::path;
use crate::util::pattern::any_wildcard;
use crate::util::state;
use crate::util::text::count;

pub struct Suite {
    pub identity: Identity,
    pub env: Variables,
    pub shared_paths: BTreeSet<SharedPath>,
    pub pythons: Vec<Installation>,
    pub image: Option<Image>,
    /// The image's first Python on `PATH`, by its paths on the host. `pythons` is then empty.
    pub images_python: Option<Installation>,
    /// The real paths of `host.share`.
    pub shared: Vec<PathBuf>,
    /// Hidden wherever they lie.
    pub concealed: Vec<PathBuf>,
}

fn surroundings<'a>(job: &'a Job, home: &'a Path) -> Surroundings<'a> {
    let checkout = &job.context.checkout.root;
    Surroundings {
        checkout,
        cwd: &job.cwd,
        home,
        caller: &job.caller,
        command: &job.command,
        network: job.settings.network,
    }
}

impl Suite {
    pub fn gather(job: &Job, image: Option<Image>, record: &mut Record) -> Result<Self> {
        let identity = Identity::of_caller(image::home(state::home()));
        let variables::Built { mut env, overrides, withheld } = variables::build(
            &job.caller,
            job.settings,
            &job.request.options.env,
            job.request.mode,
            (&identity.name, &identity.home),
            image.as_ref().map(|it| it.variables().map(|(a, b)| (a.into(), b.into())).collect()),
        );
        note_overrides(job, &overrides, record);
        let has_gpu = job.settings.gpu.mode != GpuMode::None;
        record.notices.extend(withheld.iter().filter(|_| has_gpu).map(|(name, reason)| {
            format!("dropped {name}, because {reason}; `env.pass` in sealrun.toml passes it in")
        }));
        let found = match image {
            Some(_) => toolchains::Toolchains::default(),
            None => toolchains::discover(&surroundings(job, &identity.home), &mut env),
        };
        let images_python = image.as_ref().and_then(|image| {
            let folders = env.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
            let mut programs = folders.flat_map(|it| [it.join("python"), it.join("python3")]);
            programs.find_map(|python| Installation::in_image(&image.root, &python))
        });
        for (name, value) in found
            .variables
            .into_iter()
            .filter(|(name, _)| !any_wildcard(&job.settings.env_drop, &path::text(name)))
        {
            env.entry(name).or_insert(value);
        }

        let mut shared_paths = found.shared_paths;
        let mut shared = Vec::new();
        for text in &job.settings.share {
            let folder =
                job.context.project.join(path::expand_home(text, state::home().as_deref()));
            let real = path::resolve(&folder).real;
            if ["/proc", "/sys", "/dev/pts"].iter().any(|kernel| real.starts_with(kernel))
                || ["/", "/dev", "/run"].iter().any(|own| real == Path::new(own))
            {
                return Err(Error::usage(format!(
                    "`host.share` cannot hold {text}, which the sandbox provides itself"
                ))
                .cure("share what is needed inside it"));
            }
            if !folder.exists() {
                record
                    .notices
                    .push(format!("{text}, in `host.share`, does not exist on this host"));
            }
            if real.starts_with(&job.context.checkout.root) && job.is_verify() {
                record.notices.push(format!(
                    "{text}, in `host.share`, lies in the checkout, where only `checkout.keep` \
                     shows it"
                ));
            }
            shared_paths.insert(SharedPath { path: folder, access: Access::CopyOnWrite });
            shared.push(real);
        }
        // A search path that was let in would be no use without its folders.
        let searched =
            ["LD_LIBRARY_PATH"].into_iter().chain((!job.is_verify()).then_some("PYTHONPATH"));
        let folders =
            searched.filter_map(|name| env.get(OsStr::new(name))).flat_map(std::env::split_paths);
        let folders = folders.filter(|folder| {
            image.is_none()
                && folder.is_absolute()
                && is_apart(folder, &job.context.checkout.root, &identity.home)
        });
        shared_paths.extend(folders.map(|path| SharedPath { path, access: Access::ReadOnly }));
        let named = allocation::PATHS.iter().filter_map(|name| env.get(OsStr::new(name)));
        let named = named.map(PathBuf::from).filter(|path| {
            has_gpu
                && path.is_absolute()
                && is_apart(path, &job.context.checkout.root, &identity.home)
        });
        shared_paths.extend(named.map(|path| SharedPath { path, access: Access::ReadOnly }));
        if let Some(moved) = job.caller.get(OsStr::new("HF_HOME")) {
            let real = path::resolve(Path::new(moved)).real;
            if shared.iter().any(|folder| folder.starts_with(&real) || real.starts_with(folder)) {
                env.entry("HF_HOME".into()).or_insert_with(|| moved.clone());
            }
        }
        shared_paths.extend(
            job.context
                .checkout
                .git_folders()
                .into_iter()
                .map(|path| SharedPath { path, access: Access::CopyOnWrite }),
        );

        let mut concealed = toolchains::credentials(&job.caller, &identity.home, &shared);
        concealed.extend(job.context.locations.all().map(PathBuf::from));
        Ok(Self {
            identity,
            env,
            shared_paths,
            pythons: found.pythons,
            image,
            images_python,
            shared,
            concealed,
        })
    }

    /// Takes in Python environments of the checkout, which a wrapper may choose over the usual one.
    pub fn add_environments<'a>(&mut self, job: &Job, prefixes: impl Iterator<Item = &'a PathBuf>) {
        for prefix in prefixes {
            // It was made for the host's interpreter.
            if self.image.is_some() {
                self.concealed.push(prefix.clone());
                continue;
            }
            self.shared_paths.extend(toolchains::paths_of_environment(
                &surroundings(job, &self.identity.home),
                prefix,
            ));
            let python = Installation::of(&prefix.join("bin/python"));
            if let Some(python) = python
                .filter(|python| self.pythons.iter().all(|known| known.prefix != python.prefix))
            {
                self.shared_paths.insert(SharedPath {
                    path: python.prefix.clone(),
                    access: Access::CopyOnWrite,
                });
                self.pythons.push(python);
            }
        }
    }

    /// The suite's name for a path of the host, which may lie in the image.
    pub fn inside(&self, path: &Path) -> PathBuf {
        let below = self.image.as_ref().and_then(|image| path.strip_prefix(&image.root).ok());
        below.map_or_else(|| path.to_owned(), |below| Path::new("/").join(below))
    }

    /// The Python that the command most likely uses.
    pub fn python(&self) -> Option<&Installation> {
        self.pythons.first().or(self.images_python.as_ref())
    }

    pub fn environments(&self) -> impl Iterator<Item = &PathBuf> {
        self.pythons.iter().filter(|python| python.is_environment).map(|python| &python.prefix)
    }

    pub fn user_sites(&self) -> Vec<PathBuf> {
        self.pythons.iter().flat_map(|python| python.user_sites(&self.identity.home)).collect()
    }

    /// The installed pytest plugins that `python.plugins` leaves out. One that cannot be found
    /// here, and loads, is a problem afterwards.
    pub fn unlisted_plugins(&self, job: &Job) -> BTreeSet<String> {
        let Some(listed) = &job.settings.plugins else { return BTreeSet::new() };
        let user_sites = self.user_sites();
        let pythons = self.pythons.iter().chain(&self.images_python);
        let sites = pythons.flat_map(Installation::all_sites).chain(&user_sites);
        let packages = sites.flat_map(|site| python::packages(site).unwrap_or_default());
        let plugins = packages.flat_map(|package| package.pytest_plugins().unwrap_or_default());
        plugins
            .filter(|it| !listed.iter().any(|entry| it.answers_to(entry)))
            .map(|it| it.name)
            .collect()
    }

    /// The library folders of NVIDIA's wheels, in the Python that the command most likely uses.
    pub fn cuda_wheels(&self, job: &Job) -> Vec<PathBuf> {
        let Some(python) = self.python() else { return Vec::new() };
        let user =
            if job.is_verify() { Vec::new() } else { python.user_sites(&self.identity.home) };
        python.cuda_wheels(&user)
    }

    /// Code that a bare run imports from beyond the checkout and the interpreter: the user's site
    /// folder, and editable installs. `run` shows it and `verify` does not.
    pub fn outside_code(&self, checkout: &Path) -> Vec<PathBuf> {
        let user_sites = self.user_sites();
        let sites = self.pythons.iter().flat_map(Installation::all_sites).chain(&user_sites);
        let sources =
            sites.flat_map(|site| python::editable_sources(site)).map(|(source, _)| source);
        let apart = sources.filter(|source| is_apart(source, checkout, &self.identity.home));
        apart.chain(user_sites.iter().cloned()).collect()
    }
}

/// Whether `folder` lies beside the checkout and the home, and neither in the one nor around
/// either.
fn is_apart(folder: &Path, checkout: &Path, home: &Path) -> bool {
    let real = path::resolve(folder).real;
    let is_around = |inner: &Path| path::resolve(inner).real.starts_with(&real);
    !real.starts_with(checkout)
        && !is_around(checkout)
        && !is_around(home)
        && !is_around(Path::new("/tmp"))
}

fn note_overrides(job: &Job, overrides: &BTreeSet<String>, record: &mut Record) {
    let names = Vec::from_iter(overrides.iter().map(String::as_str)).join(", ");
    if overrides.is_empty() {
    } else if job.is_verify() {
        record.problems.push(
            Problem::new(
                Code::Override,
                format!("{} could change this run: {names}", count(overrides.len(), "variable")),
            )
            .cure(
                "unset it or list it in `env.drop`; what the suite needs belongs in `env.set` in \
                 the committed sealrun.toml",
            ),
        );
    } else {
        record.notices.push(format!(
            "dropped {names}, which could change the run; `--env NAME` passes one in"
        ));
    }
}
