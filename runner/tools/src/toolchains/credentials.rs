//! The credential files that stay hidden inside a folder that is shown.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use files::path;
use model::plan::Variables;

/// The credential files that may lie in a shown folder. `shared` are the folders of `host.share`.
pub fn credentials(caller: &Variables, home: &Path, shared: &[PathBuf]) -> Vec<PathBuf> {
    let moved = |name: &str| caller.get(OsStr::new(name)).map(PathBuf::from);
    let mut folders =
        vec![home.join(".cargo"), home.join(".cache/huggingface"), home.join(".huggingface")];
    folders.extend(["CARGO_HOME", "HF_HOME"].into_iter().filter_map(moved));
    folders.extend(shared.iter().flat_map(|folder| [folder.clone(), folder.join("huggingface")]));
    let names = ["token", "stored_tokens", "credentials", "credentials.toml"];
    let mut files: Vec<_> = folders
        .iter()
        .flat_map(|folder| names.map(|name| folder.join(name)))
        .filter(|file| file.is_file())
        .collect();
    files.extend(moved("HF_TOKEN_PATH"));
    files.extend(
        [".netrc", ".pypirc", ".npmrc", ".git-credentials", ".ssh", ".aws"]
            .map(|name| home.join(name)),
    );
    // A credential that is a link must not stay readable under its other name.
    let targets: Vec<_> = files
        .iter()
        .filter(|file| file.is_symlink())
        .map(|file| path::resolve(file).real)
        .collect();
    [files, targets].concat()
}
