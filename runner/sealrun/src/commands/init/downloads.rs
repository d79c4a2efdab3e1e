//! Finds the caches of downloaded models that a project's code uses.

use std::path::{Path, PathBuf};

use checkout::Audit;
use files::path;
use model::plan::Variables;
use tools::model_caches::{self, ModelCache};

/// Only this many files are read, so that `init` stays quick in a huge repository.
const MOST_FILES: usize = 5000;

pub struct Download {
    pub cache: &'static ModelCache,
    /// As `host.share` should have them.
    pub folders: Vec<String>,
}

/// The caches that exist on this machine, and that the project's code or dependencies mention.
pub fn find(audit: &Audit, project: &Path, caller: &Variables, home: &Path) -> Vec<Download> {
    let as_shared = |folder: &PathBuf| {
        path::text(
            folder
                .strip_prefix(home)
                .map_or_else(|_| folder.clone(), |rest| Path::new("~").join(rest)),
        )
    };
    let download = |cache: &'static ModelCache| {
        let folders: Vec<_> = cache.folders(caller, home).iter().map(as_shared).collect();
        (!folders.is_empty()).then_some(Download { cache, folders })
    };
    let (mut present, mut used): (Vec<_>, Vec<_>) =
        (model_caches::ALL.iter().filter_map(download).collect(), Vec::new());
    let is_telling = |file: &PathBuf| {
        let endings = ["py", "toml", "lock", "txt", "cfg", "yml", "yaml"];
        file.extension().is_some_and(|ending| endings.iter().any(|known| ending == *known))
    };
    let untracked = audit.untracked.iter().filter(|file| file.starts_with(project)).cloned();
    let own = audit.committed.below(project).chain(untracked).filter(is_telling);
    for file in own.filter(|file| !file.iter().any(|part| part == "site-packages")).take(MOST_FILES)
    {
        if present.is_empty() {
            break;
        }
        let text = String::from_utf8_lossy(&files::head(&file, 4 << 20)).to_lowercase();
        used.extend(
            present
                .extract_if(.., |found| found.cache.signs.iter().any(|sign| text.contains(sign))),
        );
    }
    used.sort_by_key(|found| found.cache.name);
    used
}
