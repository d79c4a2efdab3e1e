//! The content of an artifact, as manifests and the store both write it.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use common::{Sha256, digest};
use model::ChangeKind;

/// The name under which a listing holds the artifact itself.
pub const ROOT: &str = ".";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Entry {
    File {
        size: u64,
        sha256: Sha256,
    },
    Folder,
    /// A link that stays inside the artifact.
    Symlink {
        target: String,
    },
}

/// Entries by their path within the artifact.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing(pub BTreeMap<String, Entry>);

#[derive(Clone, Debug)]
pub struct Difference {
    pub name: String,
    pub kind: ChangeKind,
}

pub fn child(folder: &str, name: &str) -> String {
    if folder == ROOT { name.to_owned() } else { format!("{folder}/{name}") }
}

/// Whether the entry `name` is `folder` or lies in it.
pub fn is_within(name: &str, folder: &str) -> bool {
    folder == ROOT || Path::new(name).starts_with(folder)
}

/// The entry `name`, and each folder that it lies in.
pub fn with_parents(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(slash, _)| &name[..slash]).chain([name, ROOT])
}

pub fn is_bytecode(entry: &Path) -> bool {
    entry.iter().any(|part| part == "__pycache__")
}

/// Whether `path` is relative, tidy and leads only downwards.
pub fn is_plain(path: &str) -> bool {
    !path.contains('\0') && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// Whether the text of a link at the entry `name` never climbs out of the artifact.
pub fn link_stays_inside(name: &str, target: &Path) -> bool {
    let step = |depth: usize, component| match component {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    name != ROOT && target.components().try_fold(name.matches('/').count(), step).is_some()
}

impl Listing {
    /// Names this content. Modes and mtimes are left out, since they differ between machines.
    pub fn digest(&self) -> Sha256 {
        let line = |(name, entry): (&String, &Entry)| match entry {
            Entry::File { sha256, .. } => format!("file\0{name}\0{sha256}\0"),
            Entry::Folder => format!("folder\0{name}\0\0"),
            Entry::Symlink { target } => format!("symlink\0{name}\0{target}\0"),
        };
        digest::sha256_bytes(self.0.iter().map(line).collect::<String>().as_bytes())
    }

    /// Each file's name, size and SHA-256.
    pub fn files(&self) -> impl Iterator<Item = (&str, u64, &Sha256)> {
        self.0.iter().filter_map(|(name, entry)| match entry {
            Entry::File { size, sha256 } => Some((name.as_str(), *size, sha256)),
            _ => None,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.files().fold(0, |total, (_, size, _)| total.saturating_add(size))
    }

    /// Checks a listing that was read from disk, so that restoring it stays inside the artifact.
    pub fn check(&self) -> Result<(), String> {
        if !self.0.contains_key(ROOT) {
            return Err(format!("it has no entry for `{ROOT}`"));
        }
        for (name, entry) in &self.0 {
            let parent = name.rsplit_once('/').map_or(ROOT, |(parent, _)| parent);
            if name != ROOT && !(is_plain(name) && self.0.get(parent) == Some(&Entry::Folder)) {
                return Err(format!("`{name}` is not inside one of the artifact's folders"));
            }
            match entry {
                Entry::File { sha256, .. } if !digest::is_sha256(sha256) => {
                    return Err(format!("`{name}` has no valid SHA-256"));
                }
                Entry::Symlink { target } if !link_stays_inside(name, Path::new(target)) => {
                    return Err(format!("the link `{name}` leads out of the artifact"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// How `now` differs from this. A folder is named only when nothing in it is.
    pub fn differences(&self, now: &Self) -> Vec<Difference> {
        let mut all = Vec::new();
        for (name, entry) in &self.0 {
            let kind = match now.0.get(name) {
                None if !self.has_children(name) => ChangeKind::Deleted,
                Some(other) if other != entry => ChangeKind::Modified,
                _ => continue,
            };
            all.push(Difference { name: name.clone(), kind });
        }
        for name in now.0.keys() {
            if !self.0.contains_key(name) && !now.has_children(name) {
                all.push(Difference { name: name.clone(), kind: ChangeKind::Added });
            }
        }
        all
    }

    pub fn has_children(&self, folder: &str) -> bool {
        if folder == ROOT {
            return self.0.len() > 1;
        }
        let prefix = format!("{folder}/");
        self.0.range(prefix.clone()..).next().is_some_and(|(name, _)| name.starts_with(&prefix))
    }
}
