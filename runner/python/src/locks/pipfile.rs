//! Reads Pipenv's `Pipfile.lock`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::file::{LockFile, require_known_format};
use super::pins::{PackageSource, Pin};
use super::requirements::set_place;
use files::path;

#[derive(Deserialize)]
struct PipfileHeader {
    _meta: PipfileMeta,
}

#[derive(Deserialize)]
struct PipfileMeta {
    #[serde(rename = "pipfile-spec")]
    format: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PipfileEntry {
    version: String,
    markers: Option<String>,
    hashes: Vec<String>,
    #[serde(alias = "hg", alias = "svn", alias = "bzr")]
    git: Option<String>,
    r#ref: String,
    path: Option<String>,
    file: Option<String>,
}

pub fn read(text: &str, lock: &mut LockFile) -> Result<(), String> {
    let not_valid = |cause| format!("this is not a valid Pipfile.lock: {cause}");
    let header: PipfileHeader = serde_json::from_str(text).map_err(not_valid)?;
    require_known_format(&header._meta.format.to_string(), 6)?;
    let mut categories: BTreeMap<String, serde_json::Value> =
        serde_json::from_str(text).map_err(not_valid)?;
    categories.remove("_meta");
    if categories.is_empty() {
        return Err("this Pipfile.lock has no list of packages".into());
    }
    // Besides `default` and `develop`, a project may have categories of its own.
    for category in categories.into_values() {
        let entries: BTreeMap<String, PipfileEntry> =
            serde_json::from_value(category).map_err(not_valid)?;
        for (name, entry) in entries {
            let hashes = entry.hashes.iter().filter_map(|hash| hash.strip_prefix("sha256:"));
            let mut pin = Pin {
                versions: entry.version.trim_start_matches('*').to_owned(),
                hashes: Some(hashes.map(String::from).collect()),
                markers: vec![Vec::from_iter(entry.markers)],
                ..Pin::default()
            };
            if let Some(url) = entry.git {
                pin.source = PackageSource::repository(&url, &entry.r#ref);
            } else if let Some(place) = entry.path.or(entry.file) {
                set_place(&mut pin, &place, path::parent(&lock.path));
            }
            lock.add(&name, pin);
        }
    }
    Ok(())
}
