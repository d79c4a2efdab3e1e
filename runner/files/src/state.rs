//! Where sealrun keeps things: outside the checkout, where `git clean -xfd` cannot reach.

use std::env;
use std::path::{Path, PathBuf};

use uzers::os::unix::UserExt;

use crate::path::resolve;
use crate::{mounts, path};
use common::{Error, Result, digest};

pub const CACHES: &str = "caches";

pub struct Locations {
    /// Golden artifacts.
    pub store: PathBuf,
    /// Files that `take` overwrote.
    pub replaced: PathBuf,
    pub images: PathBuf,
    pub runs: PathBuf,
    /// It lies beside the runs, so that a folder can be moved between the two.
    pub caches: PathBuf,
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The caller's real home folder.
pub fn home() -> Option<PathBuf> {
    variable("HOME").filter(|home| home.is_absolute()).or_else(|| {
        uzers::get_user_by_uid(uzers::get_effective_uid()).map(|user| user.home_dir().to_owned())
    })
}

/// An XDG base folder. The specification says to ignore a relative one.
pub fn xdg(name: &str, default: &str) -> Option<PathBuf> {
    variable(name).filter(|path| path.is_absolute()).or_else(|| Some(home()?.join(default)))
}

impl Locations {
    /// By their real paths.
    pub fn find() -> Result<Self> {
        let [store, replaced, images, runs, caches] =
            Self::as_named()?.all().map(|folder| resolve(folder).real);
        Ok(Self { store, replaced, images, runs, caches })
    }

    /// By the paths that the variables give, which may be links.
    pub fn as_named() -> Result<Self> {
        let base = |name, default| {
            variable("SEALRUN_HOME")
                .or_else(|| Some(xdg(name, default)?.join("sealrun")))
                .ok_or_else(|| {
                    Error::usage("there is no home folder to keep runs and the store in")
                        .cure("set HOME or SEALRUN_HOME")
                })
        };
        if variable("SEALRUN_STORE").is_some_and(|store| path::text(store).contains("://")) {
            return Err(Error::usage("SEALRUN_STORE is a URL, and the store must be a folder").cure(
                "put the URL in sealrun.toml, as `remote` under `[golden]`, and use `sealrun golden push` and `pull`",
            ));
        }
        let data = base("XDG_DATA_HOME", ".local/share")?;
        let state = base("XDG_STATE_HOME", ".local/state")?;
        Ok(Self {
            store: variable("SEALRUN_STORE").unwrap_or_else(|| data.join("store")),
            replaced: data.join("replaced"),
            images: data.join("images"),
            runs: state.join("runs"),
            caches: state.join(CACHES),
        })
    }

    pub fn outside(checkout: &Path) -> Result<Self> {
        let locations = Self::find()?;
        if let Some(inside) = locations.all().into_iter().find(|path| path.starts_with(checkout)) {
            return Err(Error::usage(format!(
                "{} lies inside the checkout {}, where a clean-up would delete it",
                inside.display(),
                checkout.display()
            ))
            .cure(
                "run sealrun in a project's own folder, with SEALRUN_HOME and SEALRUN_STORE \
                 outside it",
            ));
        }
        Ok(locations)
    }

    /// The folder of one checkout's runs.
    pub fn runs_of(&self, checkout: &Path) -> PathBuf {
        let hash = digest::sha256_bytes(checkout.as_os_str().as_encoded_bytes());
        let name: String =
            path::name(checkout).chars().filter(char::is_ascii_alphanumeric).take(40).collect();
        self.runs.join(format!("{name}-{}", digest::short(&hash)))
    }

    pub fn all(&self) -> [&Path; 5] {
        [&self.store, &self.replaced, &self.images, &self.runs, &self.caches]
    }
}

/// Names the disk that holds `place`, or else the runs, and the variable that moves it if any does.
pub fn cure_for_full_disk(place: Option<&Path>) -> String {
    let Ok(locations) = Locations::find() else { return "free some space".into() };
    let place = resolve(place.unwrap_or(&locations.runs)).real;
    let points = mounts::points().unwrap_or_default();
    let disk = points.iter().rfind(|point| place.starts_with(point)).unwrap_or(&place);
    let moved_by = match locations.all().iter().position(|own| place.starts_with(own)) {
        Some(0) => ", or point SEALRUN_STORE at a disk that has it",
        Some(_) => ", or point SEALRUN_HOME at a disk that has it",
        None => "",
    };
    format!("free some space on the disk at {}{moved_by}", disk.display())
}

/// Whether `folder` is the one that `SEALRUN_STORE` names.
pub fn is_named_store(folder: &Path) -> bool {
    variable("SEALRUN_STORE").is_some_and(|store| resolve(&store).real == resolve(folder).real)
}
