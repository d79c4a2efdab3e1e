//! Path arithmetic that does not look at the disk.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// The absolute `path`, in a tree whose root is at `root`.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    join(root, path.strip_prefix("/").unwrap_or(path))
}

pub fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// `base.join(relative)`, without the trailing slash that an empty `relative` would add.
pub fn join(base: &Path, relative: &Path) -> PathBuf {
    if relative.as_os_str().is_empty() { base.to_owned() } else { base.join(relative) }
}

/// The last component, or "" where there is none or it is not UTF-8.
pub fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or("")
}

/// The path as text, with `\xNN` for each byte that is not UTF-8.
pub fn text(path: impl AsRef<std::ffi::OsStr>) -> String {
    let mut text = String::new();
    for chunk in path.as_ref().as_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

pub fn from_bytes(bytes: &[u8]) -> PathBuf {
    PathBuf::from(std::ffi::OsStr::from_bytes(bytes))
}

/// `folder` and the folders above it, up to and including `root`.
pub fn upward<'a>(folder: &'a Path, root: &'a Path) -> impl Iterator<Item = &'a Path> {
    folder.ancestors().take_while(move |folder| folder.starts_with(root))
}

/// The paths in `set` that are `top` or lie below it.
pub fn at_or_below<'a>(
    set: &'a BTreeSet<PathBuf>,
    top: &'a Path,
) -> impl Iterator<Item = &'a PathBuf> {
    set.range::<Path, _>((Bound::Included(top), Bound::Unbounded))
        .take_while(move |path| path.starts_with(top))
}

/// Expands a leading `~`.
pub fn expand_home(path: &str, home: Option<&Path>) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => join(home, rest),
        _ => PathBuf::from(path),
    }
}

/// `name` as a path from the top, where `..` leads no higher.
pub fn from_top(name: &Path) -> PathBuf {
    let mut path = PathBuf::from("/");
    for part in name.components() {
        if let Component::Normal(part) = part {
            path.push(part);
        } else if part == Component::ParentDir {
            path.pop();
        }
    }
    path
}

/// `path` for records and messages: relative to `root` where it lies inside.
pub fn name_from(root: &Path, path: &Path) -> String {
    match path.strip_prefix(root) {
        Ok(relative) if relative.as_os_str().is_empty() => ".".into(),
        relative => text(relative.unwrap_or(path)),
    }
}

/// The absolute `target`, as it must be typed in the folder `cwd`.
pub fn typed_from(cwd: &Path, target: &Path) -> String {
    let mut above = cwd.ancestors().enumerate();
    let typed = match above.find_map(|(up, folder)| Some((up, target.strip_prefix(folder).ok()?))) {
        Some((up, rest)) => "../".repeat(up) + &text(rest),
        None => text(target),
    };
    if typed.is_empty() || typed.starts_with('-') { format!("./{typed}") } else { typed }
}

/// `path` as a user would write it, with `~` for the `home` folder.
pub fn with_tilde(path: &Path, home: &Path) -> String {
    path.strip_prefix(home).map_or(text(path), |rest| format!("~/{}", text(rest)))
}
