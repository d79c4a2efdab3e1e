//! Where a command is being run: the checkout, the project in it, and sealrun's own folders.

use std::path::{Path, PathBuf};

use crate::configuration;
use checkout::{Checkout, Omission};
use common::Result;
use evidence::Runs;
use files::state::Locations;
use files::{path, state};
use golden::{Artifact, Project, Remote, RemoteAccess, Store};

pub struct Context {
    pub checkout: Checkout,
    pub config: Option<PathBuf>,
    /// The folder of `sealrun.toml`, or else the checkout's root.
    pub project: PathBuf,
    pub locations: Locations,
}

impl Context {
    pub fn here() -> Result<Self> {
        let checkout = Checkout::here()?;
        let config = configuration::find(&checkout.cwd, &checkout.root);
        let project = config.as_deref().map_or(checkout.root.as_path(), path::parent).to_owned();
        let locations = Locations::outside(&checkout.root)?;
        Ok(Self { checkout, config, project, locations })
    }

    pub fn project(&self) -> Project<'_> {
        Project { folder: &self.project, checkout: &self.checkout.root }
    }

    /// The project's artifacts, each of which knows which of its files are git's.
    pub fn artifacts(&self, store: &Store) -> Result<Vec<Artifact>> {
        let mut artifacts = self.project().artifacts(store)?;
        if let Some(repository) = &self.checkout.repository {
            for artifact in &mut artifacts {
                artifact.leave_to_git(repository.tracked_in(&artifact.location)?);
            }
        }
        Ok(artifacts)
    }

    /// What these patterns of `checkout.omit` mean in this project.
    pub fn omission(&self, patterns: &[String]) -> Result<Omission> {
        Omission::new(patterns, self.checkout.relative(&self.project).unwrap_or(Path::new("")))
    }

    pub fn runs(&self) -> Runs {
        Runs::of(&self.checkout.root, self.locations.runs_of(&self.checkout.root))
    }

    pub fn store(&self) -> Result<Store> {
        Store::open(&self.locations.store)
    }

    /// The address in `golden.remote`, for the commands that have no profile.
    pub fn remote_address(&self) -> Result<Option<String>> {
        Ok(configuration::load(self.config.as_deref(), "cpu")?.remote)
    }

    pub fn remote(&self, access: RemoteAccess, warn: fn(&str)) -> Result<Option<Remote>> {
        self.remote_address()?
            .map(|address| Remote::open(&address, &self.project, access, warn))
            .transpose()
    }

    /// `path` for records and messages: relative to the checkout's root where it lies inside.
    pub fn name(&self, path: &Path) -> String {
        path::name_from(&self.checkout.root, path)
    }

    pub fn names<'p>(&self, paths: impl IntoIterator<Item = &'p PathBuf>) -> Vec<String> {
        paths.into_iter().map(|path| self.name(path)).collect()
    }

    /// Where an entry of `host.share` is.
    pub fn shared_path(&self, entry: &str) -> PathBuf {
        self.project.join(path::expand_home(entry, state::home().as_deref()))
    }

    /// A path from the checkout's root, as it must be typed in the current folder. An absolute path
    /// stays as it is.
    pub fn as_typed(&self, name: &Path) -> String {
        if name.is_absolute() {
            return path::text(name);
        }
        path::typed_from(&self.checkout.cwd, &self.checkout.root.join(name))
    }
}
