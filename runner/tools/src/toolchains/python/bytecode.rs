//! Bytecode files: their sources, the interpreter that makes each, and a notice where they are missed.
//!
//! uv and Poetry install no bytecode, and leave it to the first import.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Installation;
use common::shell_word;
use files::path;

/// Fewer modules than this compile in about a second.
const MANY: usize = 200;

/// The program that compiles bytecode for sealrun's cache.
pub const COMPILER: &str = include_str!("compile.py");

/// The source of a file in a `__pycache__` folder. Numba keeps its own files there too.
pub fn source_of(compiled: &Path) -> Option<PathBuf> {
    let folder = compiled.parent().filter(|folder| folder.ends_with("__pycache__"))?;
    let name = path::name(compiled);
    let (module, _) = name.rsplit_once(".cpython-").or_else(|| name.split_once('.'))?;
    Some(folder.with_file_name(format!("{module}.py")))
}

/// What says who made a bytecode file of CPython's, such as `cpython-312`.
pub fn tag(compiled: &Path) -> Option<&str> {
    let name = path::name(compiled).strip_suffix(".pyc")?;
    Some(&name[name.rfind(".cpython-")? + 1..])
}

/// Whether it is the interpreter's own, as opposed to that of a module which a tool has rewritten.
pub fn is_plain(compiled: &Path) -> bool {
    tag(compiled)
        .is_some_and(|tag| tag["cpython-".len()..].bytes().all(|byte| byte.is_ascii_digit()))
}

/// The program among `pythons` that writes the file `compiled`, and its site folders.
pub fn interpreter_for(
    pythons: &[Installation],
    compiled: &Path,
) -> Option<(PathBuf, Vec<PathBuf>)> {
    let version = tag(compiled)?.split(['-', '.']).nth(1)?;
    let owners = pythons.iter().filter(|python| compiled.starts_with(&python.prefix));
    owners.chain(pythons).find_map(|python| {
        let (_, program) = python.interpreters().find(|(own, _)| own == version)?;
        Some((program, python.all_sites().cloned().collect()))
    })
}

/// A notice for each of the `environments` in which the suite `imported` many modules whose bytecode
/// is neither on the host nor in the tree `cached`.
pub fn notices<'a>(
    cached: Option<&Path>,
    environments: impl Iterator<Item = &'a PathBuf>,
    imported: impl Iterator<Item = PathBuf>,
) -> Vec<String> {
    let mut modules_in: HashMap<PathBuf, usize> = HashMap::new();
    for file in imported.filter(|file| file.extension().is_some_and(|ending| ending == "py")) {
        *modules_in.entry(path::parent(&file).to_owned()).or_default() += 1;
    }
    let notice = |prefix: &PathBuf| {
        let is_bare = |folder: &PathBuf| {
            let compiled = folder.join("__pycache__");
            folder.starts_with(prefix.join("lib"))
                && !compiled.exists()
                && !cached.is_some_and(|tree| path::under(tree, &compiled).exists())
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
