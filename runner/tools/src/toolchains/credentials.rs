//! The credential files that stay hidden inside a folder that is shown.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::model_caches::absolute_path_in;
use files::path;
use model::plan::Variables;

/// The folders, from the home folder, in which tools keep a credential under one of [`NAMES`].
const FOLDERS: [&str; 3] = [".cargo", ".cache/huggingface", ".huggingface"];
const NAMES: [&str; 4] = ["token", "stored_tokens", "credentials", "credentials.toml"];
const IN_HOME: [&str; 11] = [
    ".netrc",
    ".pypirc",
    ".npmrc",
    ".git-credentials",
    ".ssh",
    ".aws",
    ".kaggle",
    ".config/kaggle",
    ".config/gcloud",
    ".kube",
    ".docker",
];
/// The variables that lead to credentials in other places.
const VARIABLES: [&str; 6] = [
    "AWS_SHARED_CREDENTIALS_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "KUBECONFIG",
    "KAGGLE_CONFIG_DIR",
    "CLOUDSDK_CONFIG",
    "DOCKER_CONFIG",
];

/// The credentials that the caller's variables lead to. A setting may show them on purpose, so they
/// are not hidden. sealrun only never grants them by itself.
pub fn moved_credentials(caller: &Variables) -> Vec<PathBuf> {
    let values = VARIABLES.into_iter().filter_map(|name| caller.get(OsStr::new(name)));
    values.flat_map(std::env::split_paths).filter(|place| place.is_absolute()).collect()
}

/// The credential files that may lie in a shown folder. `shared` are the folders of `host.share`.
pub fn credentials(caller: &Variables, home: &Path, shared: &[PathBuf]) -> Vec<PathBuf> {
    let moved = |name: &str| absolute_path_in(caller, name);
    let mut folders = Vec::from(FOLDERS.map(|name| home.join(name)));
    folders.extend(["CARGO_HOME", "HF_HOME"].into_iter().filter_map(moved));
    folders.extend(moved("XDG_CACHE_HOME").map(|folder| folder.join("huggingface")));
    folders.extend(shared.iter().flat_map(|folder| [folder.clone(), folder.join("huggingface")]));
    let candidates = folders.iter().flat_map(|folder| NAMES.map(|name| folder.join(name)));
    let mut files = Vec::from_iter(candidates.filter(|file| file.is_file()));
    if let Some(token) = moved("HF_TOKEN_PATH") {
        files.extend([token.with_file_name("stored_tokens"), token]);
    }
    files.extend(IN_HOME.map(|name| home.join(name)));
    // A credential that is a link must not stay readable under its other name.
    let links = files.iter().filter(|file| file.is_symlink());
    let targets = Vec::from_iter(links.map(|link| path::resolve(link).real));
    [files, targets].concat()
}
