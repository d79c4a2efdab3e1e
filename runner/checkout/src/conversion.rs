//! Tells an edit from an honest conversion: Git LFS, git-annex, line endings, `ident` and encodings.
//!
//! Only the commit's own `.gitattributes` count. `.git/info/attributes` and clean filters can
//! make git overlook any edit, so git is asked in an empty repository that has neither. What they
//! explain is left to [`super::filters`].

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::git::{Repository, Tree};
use super::{annex, git, pointer};
use common::{Result, digest};
use files::{OrCannot, path};

const ATTRIBUTES: &str = ".gitattributes";
pub const NO_CONVERSION: &str = "* -text -ident !eol !working-tree-encoding\n";

/// Those of `suspects`, files whose bytes differ from the commit's, that no conversion explains.
pub fn edited(
    repository: &Repository,
    tree: &Tree,
    mut suspects: Vec<PathBuf>,
) -> Result<Vec<PathBuf>> {
    if suspects.is_empty() {
        return Ok(suspects);
    }
    let id = |path: &Path| tree.get(path).map_or("", |entry| entry.id.as_str());
    let ids: Vec<_> = suspects.iter().map(|path| id(path)).collect();
    let blobs = repository.small_blobs(&ids, pointer::LARGEST_POINTER)?;
    suspects.retain(|path| {
        let file = repository.root.join(path);
        let is_content = |blob| is_lfs_content(&file, blob) || annex::is_content(&file, blob);
        !blobs.get(id(path)).map(Vec::as_slice).is_some_and(is_content)
    });
    if suspects.is_empty() {
        return Ok(suspects);
    }
    let converted = converted_ids(repository, tree, &suspects)?;
    let mut converted = converted.lines();
    suspects.retain(|path| converted.next() != Some(id(path)));
    Ok(suspects)
}

fn is_lfs_content(file: &Path, blob: &[u8]) -> bool {
    pointer::lfs_hash(blob)
        .is_some_and(|oid| files::hashes::of(file).is_ok_and(|hash| *hash == *oid))
}

/// The blob id that each of `paths` would get, one a line.
fn converted_ids(repository: &Repository, tree: &Tree, paths: &[PathBuf]) -> Result<String> {
    let folder = tempfile::tempdir().cannot("make a temporary folder")?;
    let place = |relative: &Path| {
        let target = folder.path().join(relative);
        fs::create_dir_all(path::parent(&target)).cannot_at("create", &target).map(|()| target)
    };
    let rules: Vec<_> = tree.0.iter().filter(|(file, _)| file.ends_with(ATTRIBUTES)).collect();
    let ids: Vec<_> = rules.iter().map(|(_, entry)| entry.id.as_str()).collect();
    let contents = repository.small_blobs(&ids, usize::MAX)?;
    for (file, entry) in rules {
        // A partial clone may lack these rules. They might forbid any conversion in their folder.
        let content = contents.get(&entry.id).map_or(NO_CONVERSION.as_bytes(), Vec::as_slice);
        fs::write(place(file)?, content).cannot_at("copy", file)?;
    }
    let mut input = Vec::new();
    for file in paths {
        // The committed rules occupy their own name, so such a file is hashed under another.
        let alias = if file.ends_with(ATTRIBUTES) {
            file.with_added_extension("in-work-tree")
        } else {
            file.clone()
        };
        symlink(repository.root.join(file), place(&alias)?).cannot_at("link to", file)?;
        quote(&alias, &mut input);
    }

    let git = || {
        let mut git = git::command(folder.path());
        git::ignore_settings(&mut git);
        git
    };
    let is_sha256 = tree.0.iter().any(|(_, entry)| digest::is_sha256(&entry.id));
    let mut init = git();
    init.env("GIT_DEFAULT_HASH", if is_sha256 { "sha256" } else { "sha1" });
    git::output(init.args(["init", "--quiet", "--template="]), &[])?;
    let autocrlf = repository.setting("core.autocrlf")?;
    let autocrlf = format!("core.autocrlf={}", autocrlf.as_deref().unwrap_or("false"));
    let ids = git::output(git().args(["-c", &autocrlf, "hash-object", "--stdin-paths"]), &input)?;
    Ok(String::from_utf8_lossy(&ids).into_owned())
}

/// Appends `path` as one line in git's C-style quoting, which can carry any name.
fn quote(path: &Path, line: &mut Vec<u8>) {
    line.push(b'"');
    for byte in path.as_os_str().as_bytes() {
        line.extend(format!("\\{byte:03o}").bytes());
    }
    line.extend(b"\"\n");
}
