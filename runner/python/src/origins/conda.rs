//! Reads the hashes that conda noted of the files that it installed.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::claims::{Claim, Owner};
use super::sites::SiteFolder;
use common::{Error, Result, Sha256, parallel};
use files::{OrCannot, path, tree};
use model::Distribution;

/// One file of `conda-meta`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CondaRecord<'a> {
    name: String,
    version: String,
    #[serde(borrow)]
    paths_data: CondaPaths<'a>,
    /// Early releases of conda wrote only these names.
    files: Vec<String>,
}

#[derive(Default, Deserialize)]
struct CondaPaths<'a> {
    #[serde(borrow, default)]
    paths: Vec<CondaPath<'a>>,
}

#[derive(Deserialize)]
struct CondaPath<'a> {
    #[serde(borrow, rename = "_path")]
    name: Cow<'a, str>,
    path_type: Option<&'a str>,
    /// Of the file in the package.
    sha256: Option<&'a str>,
    /// Of the file as it was installed, with the environment's path written into it.
    sha256_in_prefix: Option<&'a str>,
    prefix_placeholder: Option<serde::de::IgnoredAny>,
}

impl CondaPath<'_> {
    /// `was_moved` says that the environment's path has been written into its files again since.
    fn hash(&self, was_moved: bool) -> Option<&str> {
        let in_prefix = self.sha256_in_prefix.filter(|hash| !hash.is_empty());
        let holds_prefix = self.prefix_placeholder.is_some()
            || in_prefix.is_some_and(|hash| Some(hash) != self.sha256);
        match self.path_type {
            Some("softlink") => None,
            _ if !holds_prefix => self.sha256,
            _ if was_moved => None,
            _ => in_prefix,
        }
    }
}

/// The claims of conda's packages on the `wanted` files. There are none outside a conda environment.
pub fn claims(site: &SiteFolder, wanted: &[&Path]) -> Result<Vec<(PathBuf, Claim)>> {
    let (Some(prefix), Some(place)) = (site.prefix(), site.place.ancestors().nth(3)) else {
        return Ok(Vec::new());
    };
    let mut records = tree::children_if_any(&place.join("conda-meta"));
    records.retain(|file| path::name(file).ends_with(".json"));
    if records.is_empty() {
        return Ok(Vec::new());
    }
    let wanted: HashMap<_, _> =
        wanted.iter().map(|file| (path::name_from(prefix, file), *file)).collect();
    // conda-pack leaves this program in an environment that it has moved.
    let was_moved = place.join("bin/conda-unpack").exists();
    let read = |file: &PathBuf| -> Result<Vec<_>> {
        let name = prefix.join("conda-meta").join(path::name(file));
        let text = fs::read(file).cannot_at("read", &name)?;
        let record: CondaRecord =
            serde_json::from_slice(&text).map_err(|cause| Error::in_file(&name, cause))?;
        let owner = Arc::new(Owner {
            distribution: Distribution { name: record.name, version: record.version },
            is_python: false,
            installed: fs::metadata(file).and_then(|it| it.modified()).ok(),
            built_from: None,
            is_editable: false,
            extensions: BTreeSet::new(),
        });
        let claim = |listed: &CondaPath| {
            let file = wanted.get(&*listed.name)?.to_path_buf();
            Some((
                file,
                Claim { owner: owner.clone(), sha256: listed.hash(was_moved).map(Sha256::new) },
            ))
        };
        if record.paths_data.paths.is_empty() {
            let files = record.files.iter().filter_map(|name| wanted.get(name));
            return Ok(files
                .map(|file| (file.to_path_buf(), Claim { owner: owner.clone(), sha256: None }))
                .collect());
        }
        Ok(record.paths_data.paths.iter().filter_map(claim).collect())
    };
    Ok(parallel::map(&records, 4, read).into_iter().collect::<Result<Vec<_>>>()?.concat())
}
