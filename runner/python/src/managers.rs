//! Follows the choices of pyenv, Poetry and Pipenv, without starting them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::layout;
use common::digest;
use files::{path, tree};
use tools::toolchains::Search;

pub fn python_version_file(search: &Search) -> Option<(PathBuf, Vec<String>)> {
    let mut files = search.around.cwd.ancestors().map(|folder| folder.join(".python-version"));
    files.find_map(|file| Some((file.clone(), versions_in(&file)?)))
}

/// The program that a pyenv shim would start.
pub fn behind_shim(search: &Search, shim: &Path) -> Option<PathBuf> {
    let root = path::parent(shim.parent().filter(|folder| folder.ends_with("shims"))?);
    let chosen = match search.variable("PYENV_VERSION") {
        Some(list) => Some(path::text(list).split(':').map(str::to_owned).collect()),
        None => python_version_file(search).map(|(_, versions)| versions),
    };
    let chosen = chosen.or_else(|| versions_in(&root.join("version")));
    let installed = tree::children_if_any(&root.join("versions"));
    let in_version = chosen.unwrap_or_default().into_iter().find_map(|version| {
        // "3.12" stands for the latest 3.12.x.
        let patch = |folder: &&PathBuf| {
            path::name(folder).strip_prefix(&format!("{version}."))?.parse::<u32>().ok()
        };
        let latest = installed.iter().filter(|folder| patch(folder).is_some()).max_by_key(patch);
        let folder = installed.iter().find(|folder| path::name(folder) == version).or(latest)?;
        Some(folder.join("bin").join(shim.file_name()?)).filter(|program| program.exists())
    });
    let others = search.path.iter().filter(|folder| !folder.ends_with("shims"));
    in_version.or_else(|| {
        others.map(|folder| folder.join(path::name(shim))).find(|program| program.is_file())
    })
}

/// The environment that Poetry or Pipenv keeps for this project outside it.
pub fn managed_venv(search: &Search) -> Option<PathBuf> {
    let project = path::upward(search.around.cwd, search.around.checkout)
        .find(|folder| folder.join("poetry.lock").exists() || folder.join("Pipfile").exists())?;
    // Poetry names it NAME-HASH-pyX.Y, after the project's path.
    let hash = digest::sha256_base64(project.as_os_str().as_encoded_bytes());
    let is_of_poetry = |venv: &PathBuf| path::name(venv).contains(&format!("-{}-py", &hash[..8]));
    let is_of_pipenv = |venv: &PathBuf| {
        fs::read(venv.join(".project"))
            .is_ok_and(|text| path::from_bytes(text.trim_ascii()) == project)
    };
    let poetry = search
        .variable("POETRY_VIRTUALENVS_PATH")
        .or_else(|| Some(search.variable("POETRY_CACHE_DIR")?.join("virtualenvs")));
    let folders = [
        poetry.unwrap_or_else(|| search.base("cache/pypoetry/virtualenvs").0),
        search.variable("WORKON_HOME").unwrap_or_else(|| search.base("data/virtualenvs").0),
    ];
    let all = folders.iter().flat_map(|folder| tree::children_if_any(folder));
    let own =
        all.filter(|venv| (is_of_poetry(venv) || is_of_pipenv(venv)) && layout::is_venv(venv));
    // With one for each Python, Poetry's `envs.toml` says which is in use.
    own.max_by_key(|venv| {
        let chosen = fs::read_to_string(venv.with_file_name("envs.toml"))
            .ok()
            .and_then(|text| text.parse::<toml::Table>().ok());
        let (name, minor) = path::name(venv).rsplit_once("-py").unwrap_or_default();
        chosen.is_some_and(|table| {
            table.get(name).and_then(|entry| entry.get("minor")?.as_str()) == Some(minor)
        })
    })
}

fn versions_in(file: &Path) -> Option<Vec<String>> {
    let text = fs::read_to_string(file).ok()?;
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    Some(lines.flat_map(str::split_whitespace).map(str::to_owned).collect())
}
