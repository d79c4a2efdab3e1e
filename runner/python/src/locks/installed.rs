//! What an installed package says of where it came from.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::pins::{PackageSource, is_commit};
use crate::packages::Package;
use common::{Error, Result};
use files::path;
use model::Distribution;

pub struct Installed {
    pub package: Package,
    pub distribution: Distribution,
    /// None for a package of conda's or of a Linux distribution, which names where it was built.
    pub source: Option<PackageSource>,
    /// The SHA-256 of its archive.
    pub hash: Option<String>,
    /// The revision that was asked of its repository. None where that is not recorded.
    pub requested: Option<String>,
    /// Whether it was made from a folder or an archive of the project's own.
    pub is_from_checkout: bool,
}

/// `direct_url.json`, of PEP 610.
#[derive(Deserialize)]
struct DirectUrl {
    url: String,
    vcs_info: Option<VcsInfo>,
    #[serde(default)]
    archive_info: ArchiveInfo,
}

#[derive(Deserialize)]
struct VcsInfo {
    commit_id: String,
    requested_revision: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ArchiveInfo {
    hashes: BTreeMap<String, String>,
    /// The older form, as `sha256=HEX`.
    hash: Option<String>,
}

/// Where an environment lies, by the host's paths.
pub struct EnvironmentPlace<'a> {
    pub checkout: &'a Path,
    /// The folder of `sealrun.toml`.
    pub project: &'a Path,
    pub prefix: &'a Path,
    /// Where this process can read what the suite has at a path of the host.
    pub readable: &'a dyn Fn(&Path) -> PathBuf,
    /// The host's name for a path that an installer wrote down, perhaps in the sandbox.
    pub on_host: &'a dyn Fn(&Path) -> PathBuf,
}

impl EnvironmentPlace<'_> {
    pub fn is_of_project(&self, file: &Path) -> bool {
        let is_in_environment =
            file.starts_with(self.prefix) && !self.checkout.starts_with(self.prefix);
        file.starts_with(self.checkout) && !is_in_environment
    }

    /// The repository and commit of the clone around `folder`, which `pip install -e git+URL` leaves
    /// in the environment.
    fn clone_around(&self, folder: &Path) -> Option<PackageSource> {
        let mut folders = path::upward(folder, self.prefix).map(|it| it.join(".git"));
        let git = folders.find(|git| (self.readable)(git).is_dir())?;
        let read = |name: &str| fs::read_to_string((self.readable)(&git.join(name))).ok();
        let mut commit = read("HEAD")?;
        if let Some(branch) = commit.trim().strip_prefix("ref: ") {
            commit = read(branch)?;
        }
        let config = read("config")?;
        let url = config.lines().find_map(|line| line.trim().strip_prefix("url = "))?;
        if is_commit(commit.trim()) {
            Some(PackageSource::repository(url, commit.trim()))
        } else {
            None
        }
    }
}

impl Installed {
    pub fn read(package: Package, place: &EnvironmentPlace) -> Result<Self> {
        let json = package.read("direct_url.json")?;
        let mut installed = Self {
            distribution: package.distribution(),
            package,
            source: Some(PackageSource::Index),
            hash: None,
            requested: None,
            is_from_checkout: false,
        };
        if json.is_empty() {
            return Ok(installed);
        }
        if matches!(
            installed.package.read("INSTALLER")?.trim_ascii(),
            b"conda" | b"debian" | b"rpm"
        ) {
            return Ok(Self { source: None, ..installed });
        }
        let DirectUrl { url, vcs_info, mut archive_info } =
            serde_json::from_slice(&json).map_err(|cause| {
                let name = &installed.distribution.name;
                Error::refused(format!("the direct_url.json of {name} is not valid: {cause}"))
                    .cure(format!("reinstall {name}"))
            })?;
        let older =
            archive_info.hash.and_then(|hash| Some(hash.strip_prefix("sha256=")?.to_owned()));
        installed.hash = archive_info.hashes.remove("sha256").or(older);
        let source = match (vcs_info, PackageSource::at(&url, Path::new("/"))) {
            (Some(VcsInfo { commit_id, requested_revision }), _) => {
                installed.requested = Some(requested_revision.unwrap_or_default());
                PackageSource::repository(&url, &commit_id)
            }
            (None, PackageSource::Folder(folder)) => {
                let folder = (place.on_host)(&folder);
                installed.is_from_checkout = place.is_of_project(&folder);
                if !installed.is_from_checkout && folder.starts_with(place.prefix) {
                    place.clone_around(&folder).unwrap_or(PackageSource::Folder(folder))
                } else {
                    PackageSource::Folder(folder)
                }
            }
            (None, source) => {
                if let PackageSource::Archive(file) = &source {
                    installed.is_from_checkout =
                        place.is_of_project(&(place.on_host)(file.as_ref()));
                }
                source
            }
        };
        Ok(Self { source: Some(source), ..installed })
    }
}
