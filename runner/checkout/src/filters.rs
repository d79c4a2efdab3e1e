//! Finds the files that differ from the commit only by what a clean filter takes out, as nbstripout
//! does with a notebook's outputs, and lays the commit's bytes out in their place.
//!
//! The filter is not trusted: whatever it says, the suite gets nothing but the commit's bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use super::git::{self, EntryKind, Indexed, Repository, Tree, TreeEntry};
use super::pointer;
use common::{Result, parallel};
use files::{OrCannot, copy, path, tree};

/// By their absolute paths.
#[derive(Default)]
pub struct Filtered(BTreeMap<PathBuf, FilteredFile>);

struct FilteredFile {
    repository: PathBuf,
    entry: TreeEntry,
    /// What a fresh clone would have.
    content: Vec<u8>,
}

impl Filtered {
    /// Takes those of the `edited` files of `tree` that a filter explains out of that list.
    pub(crate) fn take_from(
        &mut self,
        repository: &Repository,
        tree: &Tree,
        edited: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let names = having_a_filter(repository, edited)?;
        if names.is_empty() {
            return Ok(());
        }
        let (root, index) = (&repository.root, repository.index()?);
        let explain = |name: &PathBuf| {
            let entry = tree.get(name)?.clone();
            let content = fresh_content(repository, name, &entry.id)?;
            if !is_cleaned_to(root, name, &entry.id, index.get(name)) {
                return None;
            }
            Some((root.join(name), FilteredFile { repository: root.clone(), entry, content }))
        };
        self.0.extend(parallel::map(&names, 1, explain).into_iter().flatten());
        edited.retain(|name| !self.0.contains_key(&root.join(name)));
        Ok(())
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.keys()
    }

    pub fn contains(&self, file: &Path) -> bool {
        self.0.contains_key(file)
    }

    /// Writes the files into the new tree `top`, which mirrors the host's root.
    pub fn lay_out(&self, top: &Path) -> Result<()> {
        let mut entries: BTreeMap<_, Vec<u8>> = BTreeMap::new();
        for (host, FilteredFile { repository, entry, content }) in &self.0 {
            write_like(host, content, top).cannot_at("write the committed content of", host)?;
            let is_executable = entry.kind == EntryKind::File { executable: true };
            let fields = format!("100{} {}\t", if is_executable { 755 } else { 644 }, entry.id);
            let name = host.strip_prefix(repository).unwrap_or(host).as_os_str().as_bytes();
            entries.entry(repository).or_default().extend([fields.as_bytes(), name, &[0]].concat());
        }
        let mut written = Vec::from_iter(self.paths().cloned());
        for (root, entries) in entries {
            written.extend(lay_out_index(&Repository::at(root), &entries, top)?);
        }
        // The suite sees the attributes of the topmost layer that has a folder.
        let folders = BTreeSet::from_iter(written.iter().flat_map(|it| it.ancestors().skip(1)));
        for folder in folders.into_iter().rev() {
            fs::metadata(folder)
                .and_then(|like| copy::attributes(&like, &path::under(top, folder)))
                .cannot_at("write in", top)?;
        }
        Ok(())
    }
}

/// nbstripout names its files in `.git/info/attributes`, so all attributes count here.
fn having_a_filter(repository: &Repository, names: &[PathBuf]) -> Result<Vec<PathBuf>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let input = Vec::from_iter(names.iter().map(|it| [it.as_os_str().as_bytes(), &[0]].concat()));
    let answer = repository.ask(&["check-attr", "-z", "--stdin", "filter"], &input.concat())?;
    let mut found = Vec::new();
    for [name, _, filter] in Vec::from_iter(git::records(&answer)).as_chunks().0 {
        if !matches!(*filter, b"unspecified" | b"unset" | b"set") {
            found.push(path::from_bytes(name));
        }
    }
    Ok(found)
}

/// Runs the user's filters as their own git would, after its check of the repository's owner.
fn filter(root: &Path, arguments: &[&str], name: &Path, last: impl AsRef<Path>) -> Option<Vec<u8>> {
    let mut git = git::command(root);
    git.args(["-c", "core.fsmonitor="]).args(arguments).arg("--path").arg(name);
    git::output(git.arg(last.as_ref()), &[]).ok()
}

/// None where the blob only stands for the content, as a pointer or an encrypted file does. A
/// checkout then turns it into something else.
fn fresh_content(repository: &Repository, name: &Path, id: &str) -> Option<Vec<u8>> {
    let blob = repository.ask(&["cat-file", "blob", id], &[]).ok()?;
    // The filters of Git LFS and git-annex would download or store something.
    if blob.len() < pointer::LARGEST_POINTER && pointer::is_pointer(&blob) {
        return None;
    }
    let content = filter(&repository.root, &["cat-file", "--filters"], name, id)?;
    let is_no_return = |byte: &&u8| **byte != b'\r';
    let is_the_blob = content.iter().filter(is_no_return).eq(blob.iter().filter(is_no_return));
    if is_the_blob { Some(content) } else { None }
}

fn is_cleaned_to(root: &Path, name: &Path, id: &str, indexed: Option<&Indexed>) -> bool {
    let file = root.join(name);
    // A filter may take long to start, and the index knows what it last made of the file.
    if let (Some(indexed), Ok(now)) = (indexed, fs::symlink_metadata(&file))
        && indexed.id == id
        && indexed.ctime == (now.ctime(), now.ctime_nsec())
    {
        return true;
    }
    filter(root, &["hash-object"], name, &file).is_some_and(|it| it.trim_ascii() == id.as_bytes())
}

fn write_like(host: &Path, content: &[u8], top: &Path) -> io::Result<()> {
    let (like, place) = (fs::metadata(host)?, path::under(top, host));
    fs::create_dir_all(path::parent(&place))?;
    fs::write(&place, content)?;
    copy::attributes(&like, &place)?;
    // Whatever was built from the work tree's bytes must look out of date.
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let seconds = now.as_secs().cast_signed();
    let seconds = if seconds == like.mtime() { seconds + 1 } else { seconds };
    tree::set_mtime(&place, seconds, now.subsec_nanos().into())
}

/// git calls a file changed, unread, if it has another size than the index has noted. So the suite
/// gets an index that has noted nothing of these `entries`. Returns that index's path on the host.
fn lay_out_index(repository: &Repository, entries: &[u8], top: &Path) -> Result<Option<PathBuf>> {
    let folder = repository.ask(&["rev-parse", "--absolute-git-dir"], &[])?;
    let index = path::resolve(&path::from_bytes(folder.trim_ascii_end()).join("index")).real;
    if !index.is_file() {
        return Ok(None);
    }
    let place = path::under(top, &index);
    fs::create_dir_all(path::parent(&place))
        .and_then(|()| fs::copy(&index, &place))
        .cannot_at("copy", &index)?;
    let settings = ["-c", "core.splitIndex=false", "-c", "core.hooksPath=/dev/null"];
    let mut git = git::command(&repository.root);
    git.env("GIT_INDEX_FILE", &place).args(settings).args(["-c", "core.fsmonitor="]);
    git::output(git.args(["update-index", "-z", "--index-info"]), entries)?;
    Ok(Some(index))
}
