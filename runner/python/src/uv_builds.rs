//! Keeps uv from rebuilding a project only because the sandbox has its own view of the files.
//!
//! When uv installs a project, it notes in `uv_cache.json` when `src` was created and when
//! `pyproject.toml` last changed. It rebuilds the project if either time differs, and that needs the
//! network. A copy has other times, and so has a folder of an overlay in which anything is hidden or
//! written. A time in the note that is right on the host is therefore replaced by the sandbox's. One
//! that is out of date on the host stays so. What `setup.command` installed is always up to date.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::editable::SourceFolder;
use files::{FileStamp, tree};

/// The files whose latest change uv notes, unless the project sets `cache-keys`.
const KEY_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];

pub struct BuildRecord {
    pub file: PathBuf,
    pub content: String,
    pub project: PathBuf,
    pub is_from_setup: bool,
}

/// Those of the packages in `site` that were built from a folder.
pub fn records(site: &Path) -> Vec<BuildRecord> {
    let record = |metadata: PathBuf| {
        let project = SourceFolder::of(&metadata)?.path;
        let file = metadata.join("uv_cache.json");
        let content = fs::read_to_string(&file).ok()?;
        Some(BuildRecord { file, content, project, is_from_setup: false })
    };
    let is_metadata =
        |entry: &PathBuf| entry.extension().is_some_and(|ending| ending == "dist-info");
    tree::children_if_any(site).into_iter().filter(is_metadata).filter_map(record).collect()
}

fn as_noted(time: Option<SystemTime>) -> Option<Value> {
    let time = time?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(json!({ "secs_since_epoch": time.as_secs(), "nanos_since_epoch": time.subsec_nanos() }))
}

impl BuildRecord {
    /// The note as it must be in the sandbox. `inside` gives the sandbox's file for a host's path.
    pub fn translated(&self, inside: &dyn Fn(&Path) -> PathBuf) -> Option<String> {
        let mut note: Value = serde_json::from_str(&self.content).ok()?;
        let last_change = |place: &dyn Fn(&Path) -> PathBuf| {
            let files = KEY_FILES.iter().map(|name| place(&self.project.join(name)));
            as_noted(
                files
                    .filter_map(|file| Some(FileStamp::of(&fs::metadata(file).ok()?).changed()))
                    .max(),
            )
        };
        if let Some(noted) = note.get_mut("timestamp")
            && (self.is_from_setup || last_change(&Path::to_owned).as_ref() == Some(noted))
        {
            *noted = last_change(inside)?;
        }
        let created = |folder: &Path| {
            let metadata = fs::metadata(folder).ok()?;
            // Where a file system keeps no such time, uv notes the inode.
            as_noted(metadata.created().ok())
                .or(Some(std::os::unix::fs::MetadataExt::ino(&metadata).into()))
        };
        for (name, noted) in
            note.get_mut("directories").and_then(Value::as_object_mut).into_iter().flatten()
        {
            let folder = self.project.join(name);
            if self.is_from_setup && !noted.is_null() || created(&folder).as_ref() == Some(noted) {
                // The first write below the folder would give it a new time, so that is done now.
                let own = inside(&folder);
                let _ = fs::metadata(&own)
                    .and_then(|found| fs::set_permissions(&own, found.permissions()));
                *noted = created(&own)?;
            }
        }
        Some(note.to_string())
    }
}
