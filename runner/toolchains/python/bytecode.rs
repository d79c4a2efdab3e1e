//! Notices an environment that has no bytecode.
//!
//! uv and Poetry install none, and leave it to the first import. What a sandbox compiles is thrown
//! away, so every run would be that first one.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::util::files::path;
use crate::util::text::shell_word;

/// Fewer modules than this compile in about a second.
const MANY: usize = 200;

/// `imported` are the files that the suite imported, and `environments` the prefixes to look in.
pub fn notices<'a>(
    environments: impl Iterator<Item = &'a PathBuf>,
    imported: impl Iterator<Item = PathBuf>,
) -> Vec<String> {
    let mut modules_in: HashMap<PathBuf, usize> = HashMap::new();
    for file in imported.filter(|file| file.extension().is_some_and(|ending| ending == "py")) {
        *modules_in.entry(path::parent(&file).to_owned()).or_default() += 1;
    }
    let notice = |prefix: &PathBuf| {
        let is_bare = |folder: &PathBuf| {
            folder.starts_with(prefix.join("lib")) && !folder.join("__pycache__").exists()
        };
        let number: usize =
            modules_in.iter().filter(|counted| is_bare(counted.0)).map(|counted| counted.1).sum();
        (number >= MANY).then(|| {
            let [python, library] =
                ["bin/python", "lib"].map(|part| shell_word(&path::text(prefix.join(part))));
            format!(
                "every run compiles {number} installed modules again; `{python} -m compileall -qq \
                 -j0 {library}` does that once"
            )
        })
    };
    environments.filter_map(notice).collect()
}
