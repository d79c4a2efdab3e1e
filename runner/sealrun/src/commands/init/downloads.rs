//! Finds the caches of downloaded models that a project's code uses.

use std::path::{Path, PathBuf};

use checkout::Audit;
use files::path;
use model::plan::Variables;
use tools::model_caches::{self, ModelCache};

/// Only this many files are read, so that `init` stays quick in a huge repository.
const MOST_FILES: usize = 5000;
/// Code and lists of dependencies have these endings.
const ENDINGS: [&str; 7] = ["py", "toml", "lock", "txt", "cfg", "yml", "yaml"];

pub struct Download {
    pub cache: &'static ModelCache,
    /// As `host.share` should have them.
    pub folders: Vec<String>,
}

/// The caches that exist on this machine, and that the project's code or dependencies mention.
pub fn find(audit: &Audit, project: &Path, caller: &Variables, home: &Path) -> Vec<Download> {
    let mut present = Vec::new();
    for cache in &model_caches::ALL {
        let folders = cache.folders(caller, home);
        if !folders.is_empty() {
            let folders = folders.iter().map(|folder| path::with_tilde(folder, home)).collect();
            present.push(Download { cache, folders });
        }
    }
    let is_worth_reading = |file: &PathBuf| {
        file.extension().is_some_and(|ending| ENDINGS.iter().any(|known| ending == *known))
            && !file.iter().any(|part| part == "site-packages")
    };
    let untracked = audit.untracked.iter().filter(|file| file.starts_with(project)).cloned();
    let own = audit.committed.below(project).chain(untracked);
    let mut used = Vec::new();
    for file in own.filter(is_worth_reading).take(MOST_FILES) {
        if present.is_empty() {
            break;
        }
        let text = String::from_utf8_lossy(&files::head(&file, 4 << 20)).to_lowercase();
        let is_used = |it: &mut Download| it.cache.signs.iter().any(|sign| text.contains(sign));
        used.extend(present.extract_if(.., is_used));
    }
    used.sort_by_key(|found| found.cache.name);
    used
}
