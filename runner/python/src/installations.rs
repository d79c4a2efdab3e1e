//! The Python installations that one suite may use, and what its sandbox needs for them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::editable::editable_sources;
use crate::layout::Installation;
use crate::locks::Locks;
use crate::packages::packages;
use crate::pytest::plugin;
use crate::uv_builds::BuildRecord;
use crate::{build_systems, layout, pytest, redirect, uv_builds};
use files::path;
use model::plan::{Access, InjectedFile, SharedPath, Variables};
use model::policy::Policy;
use model::setup::BuiltFiles;
use model::{Plugin, plan};
use tools::language::{
    Additions, Installations, ProjectView, RunnerSetup, SandboxView, SetupSuggestion,
};
use tools::toolchains::{Search, Surroundings};

#[derive(Default)]
pub struct Pythons {
    /// The one that the command most likely uses comes first. Under an image there are only those
    /// that `setup.command` made.
    pub on_host: Vec<Installation>,
    /// The image's first Python on `PATH`, by its paths on the host.
    pub in_image: Option<Installation>,
    pub image_root: Option<PathBuf>,
    /// What `setup.command` made.
    pub built: Option<Arc<BuiltFiles>>,
    pub home: PathBuf,
    pub locks: Locks,
    /// The notices for a suite that turns out to use Python.
    pub notices: Vec<String>,
}

impl Pythons {
    pub fn likeliest(&self) -> Option<&Installation> {
        self.on_host.first().or(self.in_image.as_ref())
    }

    /// The installation that the interpreter `python` starts, in the image if there is one.
    pub fn installation_of(&self, python: &Path) -> Option<Installation> {
        match &self.image_root {
            Some(root) => Installation::in_image(root, python),
            None => Installation::of(python),
        }
    }

    pub fn is_known(&self, python: &Installation) -> bool {
        self.on_host.iter().any(|known| known.prefix == python.prefix)
    }

    /// Where the sandbox mounts a path of the host, which may lie in the image or in the set-up's layer.
    pub fn mounted_at(&self, path: &Path) -> PathBuf {
        let mut roots = self.image_root.iter().chain(self.built.iter().map(|built| &built.tree));
        match roots.find_map(|root| path.strip_prefix(root).ok()) {
            Some(below) => Path::new("/").join(below),
            None => path.to_owned(),
        }
    }

    /// The site folders of the host's installations, and the user's.
    fn all_sites(&self) -> Vec<PathBuf> {
        let own = self.on_host.iter().flat_map(Installation::all_sites).cloned();
        own.chain(self.user_folders()).collect()
    }

    /// The site folders in which the plugin may be installed for the run.
    fn writable_sites(&self) -> Vec<PathBuf> {
        let sites = |python: &Installation| {
            if python.is_environment { python.sites.clone() } else { python.user_sites(&self.home) }
        };
        self.on_host.iter().flat_map(sites).collect()
    }

    /// The installed plugins that `python.plugins` leaves out. If one cannot be found here, and
    /// loads, the verdict sees it afterwards.
    fn unlisted_plugins(&self, listed: &[String]) -> BTreeSet<String> {
        let mut sites = self.all_sites();
        sites.extend(self.all_sites().iter().filter_map(|site| self.in_layer(site)));
        let sites = sites.iter().chain(self.in_image.iter().flat_map(Installation::all_sites));
        let is_listed = |plugin: &Plugin| {
            listed.iter().any(|entry| plugin.answers_to(entry, pytest::WORDING.plugin_prefix))
        };
        plugins_in(sites).filter(|plugin| !is_listed(plugin)).map(|plugin| plugin.name).collect()
    }

    /// Puts the folders of NVIDIA's wheels on the loader's path.
    fn add_cuda_wheels(&self, policy: Policy, env: &mut Variables, notices: &mut Vec<String>) {
        let folders = self.cuda_folders(policy);
        for folder in folders.iter().rev().map(|folder| self.mounted_at(folder)) {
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
            notices
                .push("`python.cuda_wheels` is set, and no `nvidia-*` wheel is installed".into());
        }
    }

    /// Whether an environment that is not copied with the checkout imports from it.
    fn imports_from(&self, checkout: &Path) -> bool {
        let outside = self.all_sites().into_iter().filter(|site| !site.starts_with(checkout));
        outside
            .flat_map(|site| editable_sources(&site))
            .any(|(source, _)| source.starts_with(checkout))
    }

    /// uv's notes on the projects that it built, on the host or in the set-up.
    fn build_records(&self) -> Vec<BuildRecord> {
        let mut records = Vec::new();
        for python in &self.on_host {
            if layout::was_made_by_uv(&python.prefix) {
                records.extend(python.sites.iter().flat_map(|site| uv_builds::records(site)));
            }
        }
        let Some(built) = &self.built else { return records };
        records.retain(|record| !built.covers(&record.file));
        for site in self.on_host.iter().flat_map(|python| &python.sites) {
            for record in self.in_layer(site).iter().flat_map(|site| uv_builds::records(site)) {
                let file = self.mounted_at(&record.file);
                records.push(BuildRecord { file, is_from_setup: true, ..record });
            }
        }
        records
    }
}

fn plugins_in<'a>(sites: impl Iterator<Item = &'a PathBuf>) -> impl Iterator<Item = Plugin> {
    let packages = sites.flat_map(|site| packages(site).unwrap_or_default());
    packages.flat_map(|package| package.plugins().unwrap_or_default())
}

impl Installations for Pythons {
    fn add_environment(&mut self, around: &Surroundings, prefix: &Path) -> BTreeSet<SharedPath> {
        let program = prefix.join("bin/python");
        let mut search = Search::new(around, Vec::new());
        search.program(&program);
        let mut paths = search.found.shared_paths;
        if let Some(python) = Installation::of(&program)
            && !self.is_known(&python)
        {
            paths.insert(SharedPath { path: python.prefix.clone(), access: Access::CopyOnWrite });
            self.on_host.push(python);
        }
        paths
    }

    fn add_built(&mut self, around: &Surroundings, built: Arc<BuiltFiles>, env: &mut Variables) {
        self.add_built_environments(around, built, env);
    }

    fn environments(&self) -> Vec<&Path> {
        let environments = self.on_host.iter().filter(|python| python.is_environment);
        environments.map(|python| &*python.prefix).collect()
    }

    fn package_folders(&self) -> Vec<&Path> {
        self.on_host.iter().flat_map(|python| &python.sites).map(PathBuf::as_path).collect()
    }

    fn user_folders(&self) -> Vec<PathBuf> {
        self.on_host.iter().flat_map(|python| python.user_sites(&self.home)).collect()
    }

    fn editable_sources(&self) -> Vec<PathBuf> {
        let sources = self.all_sites().into_iter().flat_map(|site| editable_sources(&site));
        sources.map(|(source, _)| source).collect()
    }

    fn cuda_folders(&self, policy: Policy) -> Vec<PathBuf> {
        let Some(python) = self.likeliest() else { return Vec::new() };
        let mut more = Vec::from_iter(python.sites.iter().filter_map(|site| self.in_layer(site)));
        if policy.shows_outside_code {
            more.extend(python.user_sites(&self.home));
        }
        python.cuda_wheels(&more)
    }

    /// The machine's own interpreter has whatever it has, and a list of that would hold on no other
    /// machine.
    fn plugin_packages(&self) -> Option<BTreeSet<String>> {
        let python = self.on_host.first().filter(|python| python.is_environment)?;
        Some(
            plugins_in(python.all_sites())
                .filter_map(|plugin| Some(plugin.distribution?.name))
                .collect(),
        )
    }

    fn suggest_setup(&self, project: &Path, products: &[&Path]) -> Option<SetupSuggestion> {
        build_systems::suggest(self.on_host.first(), project, products)
    }

    fn instrument(
        &self,
        project: &ProjectView,
        setup: &RunnerSetup,
        env: &mut Variables,
    ) -> Additions {
        let mut additions = plugin::install(setup, &self.writable_sites());
        plugin::add_variables(env, project.command);
        if let Some(listed) = &project.settings.plugins {
            plugin::block(env, &self.unlisted_plugins(listed));
        }
        if project.settings.cuda_wheels {
            self.add_cuda_wheels(project.policy, env, &mut additions.notices);
        }
        match setup.root_folder {
            // They are injected as they are, so that what `before_run` changes in them does not count
            // as the suite's writes. Where the project has another path, uv installs it anew anyway.
            None => additions.files.extend(self.build_records().into_iter().map(|record| {
                InjectedFile { path: record.file, content: record.content, is_rewritten: true }
            })),
            Some(root) if self.imports_from(project.checkout) => {
                redirect::add(
                    project.checkout,
                    &path::under(root, project.checkout),
                    env,
                    &mut additions,
                );
            }
            Some(_) => {}
        }
        additions
    }

    fn before_run(&self, sandbox: &SandboxView) {
        if !sandbox.plan.abilities.keeps_paths {
            return;
        }
        for record in self.build_records() {
            if let Some(note) = record.translated(&|file| sandbox.resolve(file)) {
                // If this fails, uv only builds the project again.
                let _ = std::fs::write(sandbox.resolve(&record.file), note);
            }
        }
    }
}
