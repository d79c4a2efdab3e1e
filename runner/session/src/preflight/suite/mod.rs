//! What the command needs of the host: variables, toolchains and shared folders.

mod setup_tools;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use self::setup_tools::SetupTools;
use crate::request::Invocation;
use checkout::content_settings;
use common::pattern::any_wildcard;
use common::{Error, Result};
use files::{path, state};
use model::GpuMode;
use model::config::Settings;
use model::plan::{Access, SharedPath, Variables};
use project::TOOLS;
use sandbox::image::{self, Identity, Image};
use tools::language::Installations;
use tools::toolchains::variables::SuiteVariables;
use tools::toolchains::{Surroundings, allocation, gpu_settings, variables};
use tools::{hub, model_caches, toolchains};

pub struct Suite {
    pub identity: Identity,
    pub env: Variables,
    /// Empty where there is no `setup.command`.
    pub setup: SetupTools,
    /// The override variables that the policy refuses or drops.
    pub overrides: Vec<String>,
    pub shared_paths: BTreeSet<SharedPath>,
    pub installations: Box<dyn Installations>,
    pub image: Option<Image>,
    /// The real paths of `host.share`.
    pub shared: Vec<PathBuf>,
    /// The real paths of the folders that package managers fill by themselves.
    pub tool_caches: Vec<PathBuf>,
    /// Hidden wherever they lie.
    pub concealed: Vec<PathBuf>,
    /// Where shared Hugging Face repositories keep their large files. These folders are among `shared`.
    pub linked_stores: Vec<hub::LinkedStore>,
    /// What the private home's `.gitconfig` needs of the real one.
    pub git_settings: String,
    pub notices: Vec<String>,
}

fn surroundings<'a>(invocation: &'a Invocation, home: &'a Path) -> Surroundings<'a> {
    Surroundings {
        checkout: invocation.root(),
        cwd: &invocation.cwd,
        home,
        caller: &invocation.caller,
        command: &invocation.command,
        network: invocation.settings.is_online(),
        has_gpu: invocation.settings.gpu.mode != GpuMode::None,
        tools: &TOOLS,
    }
}

fn variables_under(
    invocation: &Invocation,
    settings: &Settings,
    identity: &Identity,
    image: Option<&Image>,
) -> SuiteVariables {
    let of_image = |image: &Image| {
        image.variables().map(|(name, value)| (name.into(), value.into())).collect()
    };
    variables::build(
        &invocation.caller,
        settings,
        &invocation.request.options.env,
        invocation.policy,
        &TOOLS,
        (&identity.name, &identity.home),
        image.map(of_image),
    )
}

/// Adds the variables that point at the toolchains, unless they are set or dropped.
fn add_found(found: Variables, settings: &Settings, env: &mut Variables) {
    for (name, value) in found {
        if !any_wildcard(&settings.env_drop, &path::text(&name)) {
            env.entry(name).or_insert(value);
        }
    }
}

impl Suite {
    pub fn gather(invocation: &Invocation, image: Option<Image>) -> Result<Self> {
        let Invocation { settings, caller, context, .. } = invocation;
        let identity = Identity::of_caller(image::home(state::home()));
        let SuiteVariables { mut env, overrides, withheld } =
            variables_under(invocation, settings, &identity, image.as_ref());
        let around = surroundings(invocation, &identity.home);
        let mut found = toolchains::Toolchains::default();
        let installations = match &image {
            Some(image) => TOOLS.language.in_image(&around, &env, &image.root),
            None => {
                found = toolchains::discover(&around, &mut env);
                TOOLS.language.on_host(&around, &env, &mut found.shared_paths)
            }
        };
        tracing::debug!(paths = found.shared_paths.len(), "found the toolchains");
        add_found(found.variables, settings, &mut env);

        let mut notices = found.notices;
        if settings.gpu.mode != GpuMode::None {
            notices.extend(withheld.iter().map(|(name, reason)| {
                format!("dropped {name}, because {reason}; `env.pass` in sealrun.toml passes it in")
            }));
        }
        let in_git = context.checkout.repository.as_ref();
        let mut suite = Self {
            git_settings: in_git
                .map_or_else(String::new, |git| content_settings(&git.root, &identity.home)),
            identity,
            env,
            setup: SetupTools::default(),
            overrides: Vec::from_iter(overrides),
            shared_paths: found.shared_paths,
            installations,
            image,
            shared: Vec::new(),
            tool_caches: found.caches,
            concealed: Vec::new(),
            linked_stores: Vec::new(),
            notices,
        };
        if let Some(setup) = &invocation.setup {
            suite.add_setup(invocation, setup);
        }
        settings.share.iter().try_for_each(|text| suite.share_by_name(invocation, text))?;
        suite.linked_stores = hub::linked_stores(&suite.shared);
        suite.shared.extend(suite.linked_stores.iter().map(|store| store.folder.clone()));
        suite.share_what_variables_name(invocation);
        if settings.gpu.mode != GpuMode::None {
            suite.notices.extend(gpu_settings::dropped(caller, &suite.env, settings));
        }
        let git = context.checkout.git_folders().into_iter();
        suite.shared_paths.extend(git.map(|path| SharedPath { path, access: Access::CopyOnWrite }));
        suite.concealed = toolchains::credentials(caller, &suite.identity.home, &suite.shared);
        if !invocation.policy.shows_outside_code {
            suite.conceal_user_sites();
        }
        suite.concealed.extend(context.locations.all().map(PathBuf::from));
        Ok(suite)
    }

    /// Takes in one entry of `host.share`.
    fn share_by_name(&mut self, invocation: &Invocation, text: &str) -> Result<()> {
        let folder = invocation.context.shared_path(text);
        let real = path::resolve(&folder).real;
        if ["/proc", "/sys", "/dev/pts"].iter().any(|kernel| real.starts_with(kernel))
            || ["/", "/dev", "/run"].iter().any(|own| real == Path::new(own))
        {
            let message =
                format!("`host.share` cannot hold {text}, which the sandbox provides itself");
            return Err(Error::usage(message).cure("share what is needed inside it"));
        }
        if real.starts_with(invocation.root()) && !invocation.policy.shows_ignored_files {
            self.notices.push(format!(
                "{text}, in `host.share`, lies in the checkout, where only `checkout.keep` shows it"
            ));
        }
        for (name, value) in model_caches::variables_for(&real, &invocation.caller) {
            self.setup.env.entry(name.clone()).or_insert(value.clone());
            self.env.entry(name).or_insert(value);
        }
        self.shared_paths.insert(SharedPath { path: folder, access: Access::CopyOnWrite });
        self.shared.push(real);
        Ok(())
    }

    /// A variable that was let in would be no use without the paths in it.
    fn share_what_variables_name(&mut self, invocation: &Invocation) {
        let is_online = invocation.settings.is_online()
            || invocation.setup.as_ref().is_some_and(|setup| setup.settings.is_online());
        let mut lists = Vec::from_iter(variables::naming_paths(is_online));
        if self.image.is_none() {
            lists.push("LD_LIBRARY_PATH");
            if invocation.policy.shows_outside_code {
                lists.push("PYTHONPATH");
            }
        }
        let value =
            |name: &str| self.env.get(OsStr::new(name)).or(self.setup.env.get(OsStr::new(name)));
        let mut named =
            Vec::from_iter(lists.into_iter().filter_map(value).flat_map(std::env::split_paths));
        if invocation.settings.gpu.mode != GpuMode::None {
            named.extend(allocation::PATHS.into_iter().filter_map(value).map(PathBuf::from));
        }
        let apart = named.into_iter().filter(|path| {
            path.is_absolute() && is_apart(path, invocation.root(), &self.identity.home)
        });
        self.shared_paths.extend(apart.map(|path| SharedPath { path, access: Access::ReadOnly }));
    }

    /// A folder that a variable names, such as `~/.local/lib`, must not bring Python's user site
    /// folder along. Only `host.share` may show that.
    fn conceal_user_sites(&mut self) {
        for site in self.installations.user_folders().into_iter().filter(|site| site.exists()) {
            let real = path::resolve(&site).real;
            let is_around = |folder: &Path| real.starts_with(path::resolve(folder).real);
            let is_asked_for = self.shared.iter().any(|folder| is_around(folder));
            if !is_asked_for && self.shared_paths.iter().any(|share| is_around(&share.path)) {
                self.shared_paths.retain(|share| path::resolve(&share.path).real != real);
                self.concealed.push(real);
            }
        }
    }

    pub fn is_in_tool_cache(&self, file: &Path) -> bool {
        self.tool_caches.iter().any(|cache| file.starts_with(cache))
    }

    /// Takes in an environment of the checkout, which a wrapper may choose over the usual one.
    pub fn add_environment(&mut self, invocation: &Invocation, prefix: &Path) {
        if self.image.is_some() {
            // It was made for the host's interpreter.
            self.concealed.push(prefix.to_owned());
        } else {
            let around = surroundings(invocation, &self.identity.home);
            self.shared_paths.extend(self.installations.add_environment(&around, prefix));
        }
    }

    /// Code that a bare run imports from beyond the checkout and the interpreter: the user's site
    /// folder, and editable installs. `run` shows it and `verify` does not.
    pub fn outside_code(&self, checkout: &Path) -> Vec<PathBuf> {
        let mut folders = self.installations.editable_sources();
        folders.retain(|source| is_apart(source, checkout, &self.identity.home));
        [folders, self.installations.user_folders()].concat()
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
