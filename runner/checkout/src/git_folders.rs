//! Finds the folders that git needs beside the work tree.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use files::{Walk, path, tree};

/// The work tree's own folder, and the one that it shares with the repository's other work trees.
pub fn own_and_common(root: &Path) -> (PathBuf, PathBuf) {
    let pointer = |file: &Path, prefix: &str| {
        let text = fs::read(file).ok()?;
        let target = text.trim_ascii_end().strip_prefix(prefix.as_bytes())?;
        Some(path::parent(file).join(path::from_bytes(target)))
    };
    let dot_git = root.join(".git");
    let own = pointer(&dot_git, "gitdir: ").unwrap_or(dot_git);
    let common = pointer(&own.join("commondir"), "").unwrap_or_else(|| own.clone());
    (own, common)
}

/// Those of a linked worktree or a submodule, and borrowed object stores. Each is given by the path
/// that git takes to it, links and all.
pub fn of(root: &Path) -> Vec<PathBuf> {
    let (own, common) = own_and_common(root);
    // Google's `repo`, and people short of disk, make parts of git's folder links to elsewhere.
    let parts = tree::children_if_any(&common).into_iter().chain([common.join("lfs/objects")]);
    let linked = Vec::from_iter(parts.filter(|part| part.is_symlink()));
    let mut stores = stores_of_submodules(&own);
    stores.push(common.join("objects"));
    [vec![common, own], borrowed_by(stores), linked].concat()
}

/// The real path of each folder from which git takes objects there, or in a submodule.
pub fn object_stores(root: &Path) -> BTreeSet<PathBuf> {
    let (own, common) = own_and_common(root);
    let mut stores = stores_of_submodules(&own);
    stores.push(common.join("objects"));
    stores.extend(borrowed_by(stores.clone()));
    stores.iter().map(|store| path::resolve(store).real).collect()
}

fn stores_of_submodules(git_folder: &Path) -> Vec<PathBuf> {
    let (mut stores, mut pending) = (Vec::new(), vec![git_folder.join("modules")]);
    // A submodule's name may have slashes, and it may have submodules of its own.
    while let Some(modules) = pending.pop() {
        let is_in_repository =
            |folder: &Path| folder != modules && path::parent(folder).join("HEAD").is_file();
        let walk = Walk::new(&modules).only_folders().skipping(is_in_repository);
        for found in walk.list().unwrap_or_default() {
            if found.path.join("HEAD").is_file() {
                stores.push(found.path.join("objects"));
                pending.push(found.path.join("modules"));
            }
        }
    }
    stores
}

/// The object stores from which these borrow, and those from which they borrow in turn.
fn borrowed_by(mut stores: Vec<PathBuf>) -> Vec<PathBuf> {
    let (mut borrowed, mut visited) = (Vec::new(), HashSet::new());
    while let Some(store) = stores.pop() {
        // A relative entry starts at the real folder of the store that has it.
        let store = path::resolve(&store).real;
        if !visited.insert(store.clone()) {
            continue;
        }
        let pack = store.join("pack");
        if pack.is_symlink() {
            borrowed.push(pack);
        }
        let list = fs::read(store.join("info/alternates")).unwrap_or_default();
        for lender in list.split(|&byte| byte == b'\n').filter_map(entry) {
            borrowed.push(store.join(&lender));
            stores.push(store.join(lender));
        }
    }
    borrowed
}

/// The path on one line of `info/alternates`.
fn entry(line: &[u8]) -> Option<PathBuf> {
    match line {
        [] | [b'#', ..] => None,
        [b'"', quoted @ ..] => Some(path::from_bytes(&unquote(quoted).unwrap_or(line.into()))),
        _ => Some(path::from_bytes(line)),
    }
}

/// Undoes git's C-style quoting, up to the closing quote.
fn unquote(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    loop {
        let (byte, length) = match rest {
            [] => return None,
            [b'"', ..] => return Some(plain),
            [b'\\', b'0'..=b'3', ..] => {
                (u8::from_str_radix(str::from_utf8(rest.get(1..4)?).ok()?, 8).ok()?, 4)
            }
            [b'\\', letter, ..] => {
                let place = b"abfnrtv\\\"".iter().position(|known| known == letter)?;
                (b"\x07\x08\x0c\n\r\t\x0b\\\""[place], 2)
            }
            [byte, ..] => (*byte, 1),
        };
        plain.push(byte);
        rest = &rest[length..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_alternates_is_read_as_git_reads_it() {
        for (line, expected) in [
            ("", None),
            ("# /a/objects", None),
            ("../../b c/objects", Some("../../b c/objects")),
            (r#""/caf\303\251\t\"x\"\\/objects""#, Some("/café\t\"x\"\\/objects")),
            (r#""/never closed"#, Some(r#""/never closed"#)),
            (r#""/a\q""#, Some(r#""/a\q""#)),
            (r#""/a\1"#, Some(r#""/a\1"#)),
        ] {
            assert_eq!(entry(line.as_bytes()), expected.map(PathBuf::from), "{line}");
        }
    }
}
