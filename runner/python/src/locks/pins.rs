//! What a lock file says of one package, and whether an installed package is that one.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use pep440_rs::{Version, VersionSpecifiers};
use percent_encoding::percent_decode_str;

use super::installed::{EnvironmentPlace, Installed};
use super::markers::MarkerValues;
use files::path;

/// Where a package comes from, by a lock file or by its `direct_url.json` (PEP 610).
#[derive(Clone, Debug, Default, PartialEq)]
pub enum PackageSource {
    #[default]
    Index,
    Repository {
        address: String,
        /// The commit, where that is known. Otherwise a branch, a tag or nothing.
        revision: String,
    },
    /// A wheel or an sdist, by its address.
    Archive(String),
    /// By its absolute path.
    Folder(PathBuf),
}

#[derive(Debug, Default)]
pub struct Pin {
    /// Version specifiers, as `==1.7`. Empty for any version.
    pub versions: String,
    pub source: PackageSource,
    /// The SHA-256 of each of its archives. None for a requirement that any archive meets.
    pub hashes: Option<Vec<String>>,
    /// It applies where each of these lists is empty, or has a marker that holds.
    pub markers: Vec<Vec<String>>,
}

/// The host and path of `url`, which are the same over any protocol, and hold no password or token.
fn address(url: &str) -> String {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (host, below) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = host.rsplit('@').next().unwrap_or_default().to_lowercase();
    host + percent_decode_str(below).decode_utf8_lossy().trim_end_matches('/')
}

pub fn is_commit(revision: &str) -> bool {
    revision.len() >= 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl PackageSource {
    pub fn repository(url: &str, revision: &str) -> Self {
        let address = address(url).trim_end_matches(".git").to_owned();
        Self::Repository { address, revision: revision.to_owned() }
    }

    /// An archive or a folder, at a URL or at a path from the folder `base`.
    pub fn at(place: &str, base: &Path) -> Self {
        const ARCHIVES: [&str; 7] = [".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz"];
        let local = match place.strip_prefix("file:") {
            None if place.contains("://") => return Self::Archive(address(place)),
            None => place.to_owned(),
            Some(rest) => {
                let rest = rest.trim_start_matches("//localhost").split('#').next().unwrap_or(rest);
                percent_decode_str(rest).decode_utf8_lossy().into_owned()
            }
        };
        // This is how PDM and uv write a path in the project.
        let local = local.split_once("${PROJECT_ROOT}/").map_or(&*local, |(_, rest)| rest);
        let local = path::resolve(&base.join(local)).real;
        if ARCHIVES.iter().any(|ending| path::name(&local).ends_with(ending)) {
            Self::Archive(path::text(local))
        } else {
            Self::Folder(local)
        }
    }

    /// Whether both name one place, whatever it held at the time.
    pub fn is_same_place(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Repository { address: a, .. }, Self::Repository { address: b, .. }) => {
                a.eq_ignore_ascii_case(b)
            }
            // The checkout may have moved since the file was installed.
            (Self::Archive(a), Self::Archive(b)) if a.starts_with('/') || b.starts_with('/') => {
                a.rsplit('/').next() == b.rsplit('/').next()
            }
            _ => self == other,
        }
    }
}

impl fmt::Display for PackageSource {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Index => write!(out, "an index"),
            Self::Repository { address, revision } if revision.is_empty() => out.write_str(address),
            Self::Repository { address, revision } => write!(out, "{address}@{revision}"),
            Self::Archive(address) => out.write_str(address),
            Self::Folder(folder) => write!(out, "{}", folder.display()),
        }
    }
}

impl Pin {
    pub fn is_folder(&self) -> bool {
        matches!(self.source, PackageSource::Folder(_))
    }

    /// False for a requirement that only gives a range, or a name.
    pub fn is_exact(&self) -> bool {
        self.source != PackageSource::Index || self.versions.contains("==")
    }

    pub fn applies(&self, here: &MarkerValues) -> Result<bool, String> {
        for markers in &self.markers {
            if !markers.is_empty() && !here.may_satisfy_any(markers)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// As for pip's `==`: 1.0 is 1.0.0, and 2.5.1 allows 2.5.1+cpu.
    pub fn allows_version(&self, installed: &str) -> bool {
        if self.versions.is_empty() || self.versions.strip_prefix("==") == Some(installed) {
            return true;
        }
        match (VersionSpecifiers::from_str(&self.versions), Version::from_str(installed)) {
            (Ok(wanted), Ok(version)) => wanted.contains(&version),
            _ => false,
        }
    }

    pub fn allows_source(&self, installed: &Installed, place: &EnvironmentPlace) -> bool {
        use PackageSource::{Archive, Folder, Index, Repository};
        let Some(source) = &installed.source else { return true };
        let hashes = self.hashes.as_deref().unwrap_or_default();
        let has_hash = |hash: &String| hashes.iter().any(|it| it.eq_ignore_ascii_case(hash));
        match (&self.source, source) {
            // The project is held against the commit, from wherever it was installed.
            (Folder(folder), _) if folder.starts_with(place.checkout) => true,
            // One of the project's dependencies may depend on the project.
            (Index, Folder(folder)) => [place.checkout, place.project].contains(&&**folder),
            // `pip freeze` names a folder of the checkout by its remote, at an earlier commit.
            (Repository { .. }, Folder(_)) => installed.is_from_checkout,
            // A wheel from the index may have been downloaded first, and installed by its path.
            (Index, Archive(_)) => self.hashes.is_none() || installed.hash.iter().any(has_hash),
            (Archive(_), Archive(_)) => match &installed.hash {
                Some(hash) if !hashes.is_empty() => has_hash(hash),
                _ => self.source.is_same_place(source),
            },
            (Repository { revision: locked, .. }, Repository { revision: commit, .. }) => {
                let is_that_commit =
                    locked.len() >= 7 && commit.to_lowercase().starts_with(&locked.to_lowercase());
                // A branch may have moved on, so only its name can be compared.
                let is_that_name = !is_commit(locked)
                    && self.source.is_same_place(source)
                    && (locked.is_empty()
                        || installed.requested.as_ref().is_none_or(|it| it == locked));
                is_that_commit || is_that_name
            }
            (locked, source) => locked == source,
        }
    }

    /// For a message, as `1.7` or `1.7 from example.org/repository@COMMIT`.
    pub fn describe(&self, with_source: bool) -> String {
        let version = self.versions.strip_prefix("==").unwrap_or(&self.versions);
        match (version, with_source) {
            ("", _) => format!("the one from {}", self.source),
            (_, true) => format!("{version} from {}", self.source),
            (_, false) => version.to_owned(),
        }
    }
}
