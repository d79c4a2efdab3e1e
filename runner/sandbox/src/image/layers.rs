//! Unpacks layers, without root and without leaving the image's folder.
//!
//! Every path is resolved as if that folder were the root, and nothing else writes there meanwhile.
//! Files are the caller's; owners, devices and set-id bits are dropped.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tar::EntryType;

use files::{Walk, path, tree};

const DEEPEST: usize = 128;
const MOST_FILES: u64 = 5_000_000;
pub const LARGEST: u64 = 256 << 30;

pub struct Root<'a> {
    folder: &'a Path,
    pub files: u64,
    pub bytes: u64,
}

impl<'a> Root<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self { folder, files: 0, bytes: 0 }
    }

    /// Where the entry `name` is: links above it are followed within the image, and its own is not.
    fn locate(&self, name: &Path) -> io::Result<PathBuf> {
        let above = path::resolve_under(self.folder, path::parent(name)).real;
        let above = path::under(self.folder, &above);
        // Resolving gives up on a loop, and leaves a link in the path that the kernel would follow.
        if path::upward(&above, self.folder).any(Path::is_symlink) {
            let message = format!("{} lies behind a loop of links", name.display());
            return Err(io::Error::other(message));
        }
        Ok(above.join(name.file_name().unwrap_or_default()))
    }

    pub fn apply(&mut self, layer: impl Read) -> io::Result<()> {
        // A whiteout hides what is below its layer, wherever in the layer it comes.
        let mut unpacked = HashSet::new();
        for entry in tar::Archive::new(layer).entries()? {
            let mut entry = entry?;
            let name = path::from_top(&entry.path()?);
            self.count(&name, entry.size())?;
            let Some(last) = name.file_name().map(OsStr::as_bytes) else { continue };
            let place = self.locate(&name)?;
            let folder = path::parent(&place);
            match last.strip_prefix(b".wh.") {
                Some(b".wh..opq") => {
                    for child in tree::children_if_any(folder) {
                        remove_lower(&child, &unpacked)?;
                    }
                    unpacked.extend(path::upward(folder, self.folder).map(Path::to_owned));
                }
                Some(b"" | b"." | b"..") => {
                    return Err(io::Error::other(format!("{} hides no file", name.display())));
                }
                Some(hidden) => remove_lower(&folder.join(OsStr::from_bytes(hidden)), &unpacked)?,
                None => {
                    let placed =
                        fs::create_dir_all(folder).and_then(|()| self.place(&mut entry, &place));
                    placed.map_err(|cause| {
                        io::Error::new(cause.kind(), format!("{}: {cause}", name.display()))
                    })?;
                    for part in path::upward(&place, self.folder) {
                        if !unpacked.insert(part.to_owned()) {
                            break;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn count(&mut self, name: &Path, size: u64) -> io::Result<()> {
        (self.files, self.bytes) = (self.files + 1, self.bytes.saturating_add(size));
        if name.components().count() > DEEPEST || self.files > MOST_FILES || self.bytes > LARGEST {
            return Err(io::Error::other(format!(
                "it has over {MOST_FILES} files, {} GiB or {DEEPEST} levels of folders",
                LARGEST >> 30
            )));
        }
        let is_too_large =
            |disk: rustix::fs::StatVfs| size > disk.f_bavail.saturating_mul(disk.f_frsize);
        if size >= 1 << 26 && rustix::fs::statvfs(self.folder).is_ok_and(is_too_large) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    fn place(&self, entry: &mut tar::Entry<impl Read>, place: &Path) -> io::Result<()> {
        let header = entry.header();
        let (kind, mode, mtime) = (header.entry_type(), header.mode()? & 0o777, header.mtime()?);
        let text = || entry.link_name()?.ok_or_else(|| io::Error::other("a link leads nowhere"));
        let original =
            if kind.is_hard_link() { Some(self.locate(&path::from_top(&text()?))?) } else { None };
        if kind.is_pax_global_extensions() || original.as_deref() == Some(place) {
            return Ok(());
        }
        if !(kind.is_dir() && files::is_real_dir(place)) {
            tree::remove(place)?;
        }
        match kind {
            EntryType::Directory => {
                fs::create_dir_all(place).and_then(|()| files::set_mode(place, mode | 0o700))?
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                if io::copy(entry, &mut File::create_new(place)?)? != entry.size() {
                    return Err(io::Error::other("it is cut short"));
                }
                files::set_mode(place, mode | 0o400)?;
            }
            EntryType::Symlink => std::os::unix::fs::symlink(text()?, place)?,
            _ => return original.map_or(Ok(()), |original| fs::hard_link(original, place)),
        }
        // Python's bytecode holds the mtime of its source.
        tree::set_mtime(place, mtime.try_into().unwrap_or(0), 0)
    }

    /// Gives `/etc` the plain files that the sandbox covers with its own.
    pub fn finish(&self) -> io::Result<()> {
        for name in ["/etc/passwd", "/etc/group", "/etc/hosts", "/etc/resolv.conf"] {
            let place = self.locate(Path::new(name))?;
            let real =
                path::under(self.folder, &path::resolve_under(self.folder, Path::new(name)).real);
            let is_inside = !path::upward(&real, self.folder).any(Path::is_symlink);
            if real != place || !real.is_file() {
                let content = if is_inside { files::head(&real, 1 << 20) } else { Vec::new() };
                tree::remove(&place)?;
                fs::create_dir_all(path::parent(&place))?;
                fs::write(place, content)?;
            }
        }
        Ok(())
    }
}

/// Removes what lower layers put at `place`, and leaves what this layer has `unpacked`.
fn remove_lower(place: &Path, unpacked: &HashSet<PathBuf>) -> io::Result<()> {
    let walk = Walk::new(place).skipping(|entry| !unpacked.contains(path::parent(entry)));
    for found in walk.list()?.iter().filter(|found| !unpacked.contains(&found.path)) {
        tree::remove(&found.path)?;
    }
    Ok(())
}
