//! Notices an environment that has no bytecode.
//!
//! uv and Poetry install none, and leave it to the first import. What a sandbox compiles is thrown
//! away, so every run would be that first one.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use super::Facts;
use crate::util::files::path;
use crate::util::text::shell_word;

/// Fewer modules than this compile in about a second.
const MANY: usize = 200;

/// `imported` are the files that the suite imported, by the paths that it has for them.
pub fn notices(Facts { suite, plan, .. }: &Facts, imported: &BTreeSet<PathBuf>) -> Vec<String> {
    let mut modules_in: HashMap<PathBuf, usize> = HashMap::new();
    for file in imported.iter().filter(|file| file.extension().is_some_and(|it| it == "py")) {
        *modules_in.entry(plan.unplace(path::parent(file))).or_default() += 1;
    }
    let notice = |prefix: &PathBuf| {
        let is_bare = |folder: &PathBuf| {
            folder.starts_with(prefix.join("lib")) && !folder.join("__pycache__").exists()
        };
        let number: usize = modules_in.iter().filter(|it| is_bare(it.0)).map(|it| it.1).sum();
        (number >= MANY).then(|| {
            let [python, library] =
                ["bin/python", "lib"].map(|part| shell_word(&path::text(prefix.join(part))));
            format!(
                "every run compiles {number} installed modules again; `{python} -m compileall -qq \
                 -j0 {library}` does that once"
            )
        })
    };
    suite.environments().filter_map(notice).collect()
}
