//! The credential files that stay hidden inside a folder that is shown.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use files::path;
use model::plan::Variables;

/// The folders, from the home folder, in which tools keep a credential under one of [`NAMES`].
const FOLDERS: [&str; 3] = [".cargo", ".cache/huggingface", ".huggingface"];
const NAMES: [&str; 4] = ["token", "stored_tokens", "credentials", "credentials.toml"];
const IN_HOME: [&str; 6] = [".netrc", ".pypirc", ".npmrc", ".git-credentials", ".ssh", ".aws"];

/// The credential files that may lie in a shown folder. `shared` are the folders of `host.share`.
pub fn credentials(caller: &Variables, home: &Path, shared: &[PathBuf]) -> Vec<PathBuf> {
    let moved = |name: &str| caller.get(OsStr::new(name)).map(PathBuf::from);
    let mut folders = Vec::from(FOLDERS.map(|name| home.join(name)));
    folders.extend(["CARGO_HOME", "HF_HOME"].into_iter().filter_map(moved));
    folders.extend(shared.iter().flat_map(|folder| [folder.clone(), folder.join("huggingface")]));
    let candidates = folders.iter().flat_map(|folder| NAMES.map(|name| folder.join(name)));
    let mut files = Vec::from_iter(candidates.filter(|file| file.is_file()));
    files.extend(moved("HF_TOKEN_PATH"));
    files.extend(IN_HOME.map(|name| home.join(name)));
    // A credential that is a link must not stay readable under its other name.
    let links = files.iter().filter(|file| file.is_symlink());
    let targets = Vec::from_iter(links.map(|link| path::resolve(link).real));
    [files, targets].concat()
}
