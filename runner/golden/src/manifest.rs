//! `golden/NAME.json`: the committed statement of what an artifact holds.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::artifact::Artifact;
use super::listing::{self, Listing};
use super::store::Store;
use common::{Error, Result};
use files::{OrCannot, path, tree};

const SCHEMA: u32 = 1;
/// Tells a manifest from the other JSON that projects keep in a folder called `golden`.
const KIND: &str = "sealrun-golden";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    kind: String,
    schema: u32,
    /// Relative to the folder that holds `golden/`.
    pub path: String,
    /// Patterns for what healthy tests may change.
    #[serde(default)]
    pub mutable: Vec<String>,
    pub entries: Listing,
}

impl Manifest {
    pub fn new(path: String, mutable: Vec<String>, entries: Listing) -> Self {
        Self { kind: KIND.into(), schema: SCHEMA, path, mutable, entries }
    }
}

/// The folder that holds `golden/`, and the checkout around it.
pub struct Project<'a> {
    pub folder: &'a Path,
    pub checkout: &'a Path,
}

impl Project<'_> {
    pub fn manifest_path(&self, name: &str) -> PathBuf {
        self.folder.join("golden").join(format!("{name}.json"))
    }

    pub fn check_name(name: &str) -> Result<()> {
        let is_allowed = |letter: char| letter.is_alphanumeric() || "._-+ ,".contains(letter);
        let is_word = name.chars().all(is_allowed) && !name.starts_with(['.', '-']);
        if is_word && (1..=200).contains(&name.len()) {
            return Ok(());
        }
        Err(Error::usage(format!("`{name}` cannot name a golden artifact"))
            .cure("give `--name` a word of letters, digits, `.`, `_` and `-`"))
    }

    /// Every declared artifact, by name.
    pub fn artifacts(&self, store: &Store) -> Result<Vec<Artifact>> {
        let folder = self.folder.join("golden");
        let files = tree::children_if_present(&folder).cannot_at("list", &folder)?;
        let names = files.iter().filter_map(|file| path::name(file).strip_suffix(".json"));
        names.filter_map(|name| self.artifact(name, store).transpose()).collect()
    }

    /// None if there is no such file, or it is some other JSON.
    pub fn artifact(&self, name: &str, store: &Store) -> Result<Option<Artifact>> {
        let file = self.manifest_path(name);
        if !files::metadata(&file)?.is_some_and(|found| found.is_file()) {
            return Ok(None);
        }
        let bytes = fs::read(&file).cannot_at("read", &file)?;
        let text = String::from_utf8_lossy(&bytes);
        let text = common::text::without_bom(&text);
        // A manifest too damaged to show `KIND` is still known by its name in the store.
        let is_mangled =
            || store.knows(name) && serde_json::from_str::<serde::de::IgnoredAny>(text).is_err();
        if !text.contains(KIND) && !is_mangled() {
            return Ok(None);
        }
        super::check_schema(text.as_bytes(), SCHEMA, &file)?;
        let broken = |cause: String| {
            Error::usage(format!("{} is not a valid manifest: {cause}", file.display())).cure(
                "get it back with `git checkout`, or delete it and run `sealrun golden add` again",
            )
        };
        let manifest: Manifest =
            serde_json::from_str(text).map_err(|error| broken(error.to_string()))?;
        Self::check_name(name).map_err(|error| broken(error.message))?;
        manifest.entries.check().map_err(broken)?;
        let location = self.locate(&manifest.path).map_err(broken)?;
        Artifact::new(name, manifest, location, file.clone()).map(Some).map_err(broken)
    }

    /// Where the artifact at the relative `path` really is. It may itself be a link to anywhere,
    /// but the folder that holds it must be in the checkout, because `restore` writes there.
    pub fn locate(&self, relative: &str) -> Result<PathBuf, String> {
        let location = path::locate(&self.folder.join(relative));
        let is_in_work_tree = location.strip_prefix(self.checkout).is_ok_and(|inside| {
            !inside.as_os_str().is_empty() && inside.iter().all(|part| part != ".git")
        });
        if !listing::is_plain(relative) || !is_in_work_tree {
            return Err(format!("`{relative}` does not lead to a place in the work tree"));
        }
        if self.folder.join("golden").starts_with(&location) {
            return Err(format!("`{relative}` holds the manifests themselves"));
        }
        Ok(location)
    }

    pub fn write(&self, name: &str, manifest: &Manifest) -> Result<()> {
        let file = self.manifest_path(name);
        files::write_durably(&file, &super::to_json(manifest)).cannot_at("write", &file)
    }
}

#[cfg(test)]
mod tests {
    use super::super::listing::{Entry, ROOT};
    use super::*;

    #[test]
    fn any_manifest_reads_back_and_no_damage_leads_out_of_the_artifact() {
        let folder = tempfile::tempdir().expect("a folder");
        let root = path::resolve(folder.path()).real;
        let project = Project { folder: &root, checkout: &root };
        let store = Store::open(&root.join("store")).expect("a store");
        let (words, file) =
            (["a", "b c", "é\n", "\"", "\\", "..a", "*"], project.manifest_path("m"));
        fs::create_dir(root.join("golden")).expect("a folder");
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut entries, mut folders) =
                (Listing([(ROOT.into(), Entry::Folder)].into()), vec![ROOT.to_owned()]);
            for _ in 0..random.usize(..12) {
                let name = listing::child(
                    &folders[random.usize(..folders.len())],
                    words[random.usize(..7)],
                );
                let entry = entries.0.entry(name.clone()).or_insert(match random.u8(..3) {
                    0 => Entry::Folder,
                    1 => Entry::Symlink { target: "a/b".into() },
                    _ => Entry::File {
                        size: random.u64(..1 << 40),
                        sha256: common::digest::sha256_bytes(&random.u64(..).to_le_bytes()),
                    },
                });
                if *entry == Entry::Folder {
                    folders.push(name);
                }
            }
            let manifest = Manifest::new("model".into(), Vec::new(), entries);
            let read = |json: &[u8]| {
                fs::write(&file, json).expect("written");
                project.artifact("m", &store).ok().flatten()
            };
            let mut json = super::super::to_json(&manifest);
            assert_eq!(
                read(&json).map(|artifact| artifact.manifest),
                Some(manifest),
                "seed {seed}"
            );
            let quotes: Vec<_> = memchr::memchr_iter(b'"', &json).collect();
            let at = quotes[random.usize(..quotes.len())] + 1;
            json.splice(
                at..at,
                ["../", "/", "a/../../", "\\u0000", "x/", "\""][random.usize(..6)].bytes(),
            );
            if let Some(artifact) = read(&json) {
                for (name, entry) in &artifact.manifest.entries.0 {
                    let place = path::resolve(&artifact.place(name)).real;
                    let target = match entry {
                        Entry::Symlink { target } => {
                            path::resolve(&path::parent(&place).join(target)).real
                        }
                        _ => place,
                    };
                    assert!(
                        target.starts_with(&artifact.location) && target.starts_with(&root),
                        "seed {seed}"
                    );
                }
            }
        }
    }
}
