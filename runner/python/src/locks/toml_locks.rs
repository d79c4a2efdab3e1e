//! Reads the lock files of uv, Poetry and PDM, and `pylock.toml` (PEP 751). They are so much
//! alike that they share their types.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::file::{LockFile, LockTool, require_known_format};
use super::pins::{PackageSource, Pin};
use files::path;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct TomlLock<Entry> {
    /// uv's format. Its `revision` counts only changes that an older reader may ignore.
    version: Option<u64>,
    requires_python: Option<IgnoredAny>,
    lock_version: Option<String>,
    #[serde(default)]
    metadata: TomlMetadata,
    #[serde(default)]
    manifest: UvManifest,
    #[serde(default = "Vec::new", alias = "packages", alias = "distribution")]
    package: Vec<Entry>,
}

#[derive(Default, Deserialize)]
struct TomlMetadata {
    #[serde(rename = "lock-version")]
    of_poetry: Option<String>,
    #[serde(rename = "lock_version")]
    of_pdm: Option<String>,
}

/// What a script needs, or the root of a workspace that is no project itself.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct UvManifest {
    requirements: Vec<Dependency>,
    dependency_groups: BTreeMap<String, Vec<Dependency>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct TomlPackage {
    name: String,
    /// A project whose version is computed when it is built has none.
    version: Option<String>,
    #[serde(default)]
    groups: Vec<IgnoredAny>,
    /// Poetry may give a table, with one for each of the `groups` that has one.
    #[serde(alias = "markers")]
    marker: Option<toml::Value>,
    #[serde(default)]
    resolution_markers: Vec<String>,
    /// Each tool has these in a form of its own, and only uv's are needed.
    dependencies: Option<Dependencies>,
    #[serde(default)]
    optional_dependencies: BTreeMap<String, Vec<Dependency>>,
    #[serde(default, alias = "dependency-groups")]
    dev_dependencies: BTreeMap<String, Vec<Dependency>>,
    #[serde(alias = "vcs", alias = "directory", alias = "archive")]
    source: Option<TomlSource>,
    #[serde(default, alias = "files")]
    wheels: Vec<TomlSource>,
    sdist: Option<TomlSource>,
    /// PDM has the source in the package's own table.
    #[serde(alias = "hg", alias = "svn", alias = "bzr")]
    git: Option<String>,
    revision: Option<String>,
    r#ref: Option<String>,
    path: Option<String>,
    url: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Dependencies {
    List(Vec<Dependency>),
    Other(IgnoredAny),
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    version: Option<String>,
    marker: Option<String>,
}

/// A table that says where a package, or one of its files, comes from.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TomlSource {
    r#type: String,
    /// uv's, as `URL?rev=NAME#COMMIT`.
    git: Option<String>,
    url: Option<String>,
    #[serde(alias = "directory", alias = "virtual")]
    path: Option<String>,
    /// A path for uv, and a flag in `pylock.toml`.
    editable: Option<toml::Value>,
    #[serde(alias = "commit-id")]
    resolved_reference: Option<String>,
    reference: Option<String>,
    hash: Option<String>,
    hashes: BTreeMap<String, String>,
}

impl<Entry> TomlLock<Entry> {
    /// The tool that wrote it, if it says.
    fn tool(&self) -> Result<Option<LockTool>, String> {
        let formats = [
            (LockTool::Uv, self.version.map(|it| it.to_string()), 1),
            (LockTool::Poetry, self.metadata.of_poetry.clone(), 2),
            (LockTool::Pdm, self.metadata.of_pdm.clone(), 4),
            (LockTool::Pylock, self.lock_version.clone(), 1),
        ];
        for (tool, format, newest) in formats {
            if let Some(format) = format {
                return require_known_format(&format, newest).map(|()| Some(tool));
            }
        }
        Ok(None)
    }
}

impl TomlPackage {
    fn source(&self, base: &Path) -> PackageSource {
        if let Some(url) = &self.git {
            let revision = self.revision.as_ref().or(self.r#ref.as_ref());
            return PackageSource::repository(url, revision.map_or("", String::as_str));
        }
        let Some(source) = &self.source else {
            let place = self.path.as_ref().or(self.url.as_ref());
            return place.map_or(PackageSource::Index, |place| PackageSource::at(place, base));
        };
        if let Some(url) = &source.git {
            return PackageSource::repository(url, url.split_once('#').unwrap_or_default().1);
        }
        let place = source.path.as_deref().or(source.url.as_deref());
        let place = place.or(source.editable.as_ref().and_then(toml::Value::as_str));
        match (&*source.r#type, place) {
            ("git" | "hg" | "svn" | "bzr", Some(url)) => {
                let revision = source.resolved_reference.as_ref().or(source.reference.as_ref());
                PackageSource::repository(url, revision.map_or("", String::as_str))
            }
            ("" | "directory" | "file" | "url", Some(place)) => PackageSource::at(place, base),
            _ => PackageSource::Index,
        }
    }

    /// It applies where any of these holds, or everywhere if there is none.
    fn own_markers(&self) -> Vec<String> {
        let markers = match &self.marker {
            Some(toml::Value::Table(groups)) if groups.len() >= self.groups.len() => {
                groups.values().collect()
            }
            other => Vec::from_iter(other),
        };
        markers.into_iter().filter_map(toml::Value::as_str).map(String::from).collect()
    }

    fn hashes(&self) -> Vec<String> {
        let files = self.wheels.iter().chain(&self.sdist).chain(&self.source);
        let hashes = files.filter_map(|file| match &file.hash {
            Some(hash) => hash.strip_prefix("sha256:"),
            None => file.hashes.get("sha256").map(String::as_str),
        });
        hashes.map(String::from).collect()
    }

    fn dependencies(&self) -> impl Iterator<Item = &Dependency> {
        let own = match &self.dependencies {
            Some(Dependencies::List(list)) => &list[..],
            _ => &[],
        };
        let groups = self.optional_dependencies.values().chain(self.dev_dependencies.values());
        own.iter().chain(groups.flatten())
    }
}

/// Whether `text` is TOML with anything in it. No requirements file is.
pub fn is_toml(text: &str) -> bool {
    toml::from_str::<BTreeMap<String, IgnoredAny>>(text).is_ok_and(|keys| !keys.is_empty())
}

pub fn read(text: &str, lock: &mut LockFile) -> Result<(), String> {
    let locked: TomlLock<TomlPackage> = match toml::from_str(text) {
        Ok(locked) => locked,
        Err(cause) => {
            // A newer format is the better explanation.
            if let Ok(header) = toml::from_str::<TomlLock<IgnoredAny>>(text) {
                header.tool()?;
            }
            let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            return Err(format!("line {}: {}", before.split('\n').count(), cause.message()));
        }
    };
    let tool = locked.tool()?;
    let is_whole =
        tool.is_some_and(|tool| tool != LockTool::Uv || locked.requires_python.is_some());
    if locked.package.is_empty() && !is_whole {
        return Err("this is empty, or is not a lock file".into());
    }
    lock.tool = tool.unwrap_or(lock.tool);

    // uv puts a package's marker on the packages that need it.
    let mut needs: HashMap<&str, Vec<&Dependency>> = HashMap::new();
    if lock.tool == LockTool::Uv {
        let UvManifest { requirements, dependency_groups } = &locked.manifest;
        let of_root = requirements.iter().chain(dependency_groups.values().flatten());
        for need in locked.package.iter().flat_map(TomlPackage::dependencies).chain(of_root) {
            needs.entry(&need.name).or_default().push(need);
        }
    }
    for package in &locked.package {
        let source = package.source(path::parent(&lock.path));
        let mut markers = vec![package.own_markers(), package.resolution_markers.clone()];
        // A member of the workspace is installed whether or not another one needs it.
        if !matches!(source, PackageSource::Folder(_)) {
            let needs = needs.get(&*package.name).into_iter().flatten();
            let needs =
                needs.filter(|need| need.version.is_none() || need.version == package.version);
            let of_needs: Option<_> = needs.map(|need| need.marker.clone()).collect();
            markers.extend(of_needs);
        }
        let versions = package.version.as_ref().map_or_else(String::new, |it| format!("=={it}"));
        lock.add(&package.name, Pin { versions, source, hashes: Some(package.hashes()), markers });
    }
    Ok(())
}
