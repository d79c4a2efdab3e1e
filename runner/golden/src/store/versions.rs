//! The saved states of each artifact, and the runs that left them.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{SCHEMA, Store};
use crate::Artifact;
use crate::listing::{Listing, ROOT};
use crate::scan::{Attributes, Scan};
use common::{Error, Kind, Result, Sha256, digest};
use files::{OrCannot, path, tree};
use model::RunId;

/// Why a version was saved. It may move down this list, and never up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// A run left it. Only these can be removed by their age.
    Rewritten,
    /// `restore` or `promote` was about to overwrite it.
    Rescued,
    /// By `golden add` or `import`, or because a manifest names it.
    Added,
    Promoted,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    schema: u32,
    pub saved: String,
    pub reason: Reason,
    /// Where the artifact was.
    pub from: String,
    pub entries: Listing,
    pub attributes: BTreeMap<String, Attributes>,
}

/// A run's rewriting of an artifact. It outlives the run's own folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rewrite {
    schema: u32,
    pub run: RunId,
    /// The artifact's place, which tells one clone's runs from another's.
    pub location: String,
    pub digest: Sha256,
    pub exit_code: u8,
    /// The manifest's version when the run started. Older notes lack it.
    #[serde(default)]
    pub based_on: Option<Sha256>,
    /// Whether the run was cut off, so that a file may be only half written.
    #[serde(default)]
    pub unfinished: bool,
}

impl Rewrite {
    pub fn new(run: &RunId, artifact: &Artifact, digest: Sha256, exit_code: u8) -> Self {
        Self {
            schema: SCHEMA,
            run: run.clone(),
            location: path::text(&artifact.location),
            digest,
            exit_code,
            based_on: Some(artifact.manifest.entries.digest()),
            unfinished: false,
        }
    }
}

impl Version {
    pub(super) fn of(scan: &Scan, reason: Reason) -> Self {
        Self {
            schema: SCHEMA,
            saved: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            reason,
            from: scan.sources.get(ROOT).map(|(real, _)| path::text(real)).unwrap_or_default(),
            entries: scan.listing.clone(),
            attributes: scan.attributes.clone(),
        }
    }

    /// Whether restoring this stays inside the artifact, and sets no special mode bits.
    pub(crate) fn is_sound(&self) -> bool {
        let is_known = |(name, saved): (&String, &Attributes)| {
            self.entries.0.contains_key(name) && saved.mode <= 0o777
        };
        self.schema == SCHEMA
            && self.entries.check().is_ok()
            && self.attributes.iter().all(is_known)
    }
}

fn read<T: DeserializeOwned>(file: &Path, is_sound: impl Fn(&T) -> bool) -> Result<Option<T>> {
    let json = match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        json => json.cannot_at("read", file)?,
    };
    crate::check_schema(&json, SCHEMA, file)?;
    serde_json::from_slice(&json).ok().filter(is_sound).map(Some).ok_or_else(|| {
        Error::refused(format!("{} is corrupt", file.display()))
            .cure("delete it; a manifest that names this version can still be restored")
    })
}

fn write(file: &Path, value: &impl Serialize) -> Result<()> {
    files::write_durably(file, &crate::to_json(value)).cannot_at("write", file)
}

/// What is in a folder that is made on first use. One that cannot be listed is not an empty one.
fn contents(folder: &Path) -> Result<Vec<PathBuf>> {
    if files::is_absent(folder) {
        return Ok(Vec::new());
    }
    tree::children(folder).cannot_at("list", folder)
}

/// The names of the JSON files in `folder`, without their ending.
fn stems(folder: &Path) -> Result<Vec<String>> {
    let stem = |file: &PathBuf| Some(path::name(file).strip_suffix(".json")?.to_owned());
    Ok(contents(folder)?.iter().filter_map(stem).collect())
}

impl Store {
    fn versions_of(&self, name: &str) -> PathBuf {
        self.root.join("versions").join(name)
    }

    pub(super) fn version_file(&self, name: &str, digest: &Sha256) -> PathBuf {
        self.versions_of(name).join(format!("{digest}.json"))
    }

    pub(super) fn rewrite_file(&self, name: &str, run: &RunId) -> PathBuf {
        self.versions_of(name).join(format!("runs/{run}.json"))
    }

    pub fn knows(&self, name: &str) -> bool {
        self.versions_of(name).is_dir()
    }

    /// The artifacts of every project that uses this store.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for folder in contents(&self.root.join("versions"))? {
            if files::metadata(&folder)?.is_some_and(|found| found.is_dir()) {
                names.push(path::name(&folder).to_owned());
            }
        }
        Ok(names)
    }

    /// The digests of every saved version of `name`.
    pub fn digests(&self, name: &str) -> Result<Vec<Sha256>> {
        let stems = stems(&self.versions_of(name))?.into_iter();
        Ok(stems.filter(|stem| digest::is_sha256(stem)).map(Sha256::new).collect())
    }

    pub fn version(&self, name: &str, digest: &Sha256) -> Result<Option<Version>> {
        read(&self.version_file(name, digest), |version: &Version| {
            version.is_sound() && version.entries.digest() == *digest
        })
    }

    /// The one version of `name` whose digest starts with `prefix`.
    pub fn version_by_prefix(&self, name: &str, prefix: &str) -> Result<Version> {
        let mut digests = self.digests(name)?;
        digests.retain(|digest| digest.starts_with(&prefix.to_lowercase()));
        let version = if let [digest] = &digests[..] { self.version(name, digest)? } else { None };
        version.ok_or_else(|| {
            Error::usage(format!("`{prefix}` does not name one version of `{name}`"))
                .cure("`sealrun golden log` lists them")
        })
    }

    /// The modes and mtimes that `listing` was saved with. The content can do without them.
    pub fn attributes(&self, name: &str, listing: &Listing) -> BTreeMap<String, Attributes> {
        let version = self.version(name, &listing.digest()).ok().flatten();
        version.map(|version| version.attributes).unwrap_or_default()
    }

    /// Writes `version`, whose objects are there, and returns its digest.
    pub(crate) fn record(&self, name: &str, mut version: Version) -> Result<Sha256> {
        let digest = version.entries.digest();
        let earlier = match self.version(name, &digest) {
            Err(error) if error.kind == Kind::Refused => None,
            other => other?,
        };
        if let Some(earlier) = earlier {
            // Only someone who adds the same content anew means its modes and mtimes too.
            if version.reason != Reason::Added || version.attributes.is_empty() {
                version.attributes.clone_from(&earlier.attributes);
            }
            if earlier.reason >= version.reason && earlier.attributes == version.attributes {
                return Ok(digest);
            }
            let reason = version.reason.max(earlier.reason);
            version = Version { reason, attributes: version.attributes, ..earlier };
        }
        write(&self.version_file(name, &digest), &version)?;
        Ok(digest)
    }

    /// Makes sure that `gc` keeps `listing`, all of whose objects the store has.
    pub fn protect(&self, name: &str, listing: &Listing, reason: Reason) -> Result<()> {
        let _hold = self.hold();
        let version = Version { entries: listing.clone(), ..Version::of(&Scan::default(), reason) };
        self.record(name, version).map(drop)
    }

    /// Saves what a run left of an artifact, for `promote`.
    pub fn save_rewrite(&self, name: &str, scan: &Scan, rewrite: &Rewrite) -> Result<()> {
        let _hold = self.prepare()?;
        self.save(name, scan, Reason::Rewritten)?;
        // Each run of a series may leave its own version. The earlier ones become `ID.1` and so on.
        let file = self.rewrite_file(name, &rewrite.run);
        let earlier = read(&file, |_: &Rewrite| true)?;
        if let Some(earlier) = earlier.filter(|earlier| earlier.digest != rewrite.digest) {
            let mut ids = (1..).map(|number| RunId::new(format!("{}.{number}", rewrite.run)));
            let run = ids.find(|id| !self.rewrite_file(name, id).exists()).unwrap_or_default();
            write(&self.rewrite_file(name, &run), &Rewrite { run: run.clone(), ..earlier })?;
        }
        write(&file, rewrite)
    }

    /// Oldest first.
    pub fn rewrites(&self, name: &str) -> Result<Vec<Rewrite>> {
        let mut runs = stems(&self.versions_of(name).join("runs"))?;
        // `ID.1` came before `ID`.
        runs.sort_by_key(|run| format!("{run}~"));
        let one = |run: &RunId| {
            read(&self.rewrite_file(name, run), |rewrite: &Rewrite| {
                rewrite.run == *run && digest::is_sha256(&rewrite.digest)
            })
        };
        runs.into_iter().filter_map(|run| one(&RunId::new(run)).transpose()).collect()
    }
}
