//! Reads the files of any commit. A file that the clone has not fetched is an error, and never absent.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::git::{EntryKind, Repository, Tree};
use common::{Error, Result};
use files::path;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// `name` without `.` and `..`. None if it leaves the checkout.
fn normalized(name: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for part in name.components() {
        match part {
            Component::Normal(part) => plain.push(part),
            Component::CurDir => {}
            Component::ParentDir if plain.pop() => {}
            _ => return None,
        }
    }
    Some(plain)
}

impl Repository {
    /// The content of `file` at `commit`, with links followed within that commit. None if the commit
    /// has no such file.
    pub fn file_at(&self, commit: &str, file: &Path) -> Result<Option<Vec<u8>>> {
        let mut wanted = file.to_owned();
        for _ in 0..MOST_LINKS {
            let unreadable = |why: &str| {
                let (file, short) = (file.display(), common::digest::short(commit));
                Error::usage(format!("cannot read {file} of commit {short}, which {why}"))
                    .cure("keep that file in the repository itself")
            };
            let name =
                normalized(&wanted).ok_or_else(|| unreadable("leads out of the checkout"))?;
            let steps = Vec::from_iter(name.ancestors().filter(|it| !it.as_os_str().is_empty()));
            let tree = self.entries(commit, &steps)?;
            let Some((step, entry)) = steps.iter().find_map(|it| Some((*it, tree.get(it)?))) else {
                return Ok(None);
            };
            let rest = name.strip_prefix(step).unwrap_or(Path::new(""));
            let content = || Result::Ok(self.contents(commit, &tree, [step])?.remove(step));
            match entry.kind {
                EntryKind::Submodule => return Err(unreadable("lies in a submodule")),
                EntryKind::File { .. } if step == name => return content(),
                EntryKind::File { .. } => return Ok(None),
                EntryKind::Symlink => {
                    let target = path::from_bytes(&content()?.unwrap_or_default());
                    wanted = path::join(&path::parent(step).join(target), rest);
                }
            }
        }
        Err(Error::usage(format!("{} is a loop of links", file.display())))
    }

    /// The blob of each of `names` that `tree`, which is of `commit`, has as a file or a link.
    pub fn contents<'a>(
        &self,
        commit: &str,
        tree: &Tree,
        names: impl IntoIterator<Item = &'a Path>,
    ) -> Result<BTreeMap<&'a Path, Vec<u8>>> {
        let entries = names.into_iter().filter_map(|name| Some((name, tree.get(name)?)));
        let entries = Vec::from_iter(entries.filter(|(_, it)| it.kind != EntryKind::Submodule));
        let ids = Vec::from_iter(entries.iter().map(|(_, entry)| entry.id.as_str()));
        let blobs = self.small_blobs(&ids, usize::MAX)?;
        let mut contents = BTreeMap::new();
        for (name, entry) in entries {
            let blob = blobs.get(&entry.id);
            let blob = blob.ok_or_else(|| self.unfetched(commit, &path::text(name)))?;
            contents.insert(name, blob.clone());
        }
        Ok(contents)
    }
}
