//! Everything that sealrun does with files, in one place each: walking, copying, stamping and
//! watching them, and looking after caches and temporary files. It knows nothing of test suites.

pub mod cache;
pub mod cleanup;
pub mod content;
pub mod copy;
pub mod disk;
mod failure;
pub mod hashes;
pub mod mounts;
pub mod names;
pub mod own_process;
pub mod path;
pub mod privacy;
pub mod progress;
pub mod stamp;
pub mod state;
mod system;
pub mod tree;
mod walk;
pub mod watcher;

use std::fs::{File, Metadata};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::{fs, io};

use tempfile::NamedTempFile;

use common::{Error, Result, Sha256, digest};

pub use self::cleanup::{temporary_folder_in, temporary_in, trash};
pub use self::failure::OrCannot;
pub use self::stamp::FileStamp;
pub use self::system::{ONLY_TO_SEARCH, host_id};
pub use self::walk::{Found, Walk};

/// Whether anything is known to be at `path`, a dangling link included.
pub fn present(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// Whether nothing is at `path`. Where it cannot be looked at, it is neither this nor [`present`].
pub fn is_absent(path: &Path) -> bool {
    fs::symlink_metadata(path).is_err_and(|error| tree::is_absence(&error))
}

/// What `path` leads to, or None if nothing is there. It is an error if that cannot be told.
pub fn metadata(path: &Path) -> Result<Option<Metadata>> {
    tree::if_present(fs::metadata(path)).cannot_at("look at", path)
}

/// A folder, and not a link to one.
pub fn is_real_dir(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir())
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(mode & 0o7777))
}

/// Opens a file of ours for reading, even if a suite has taken that right away.
pub fn open_own(file: &Path, metadata: &Metadata) -> io::Result<File> {
    File::open(file).or_else(|error| {
        if error.kind() != io::ErrorKind::PermissionDenied
            || set_mode(file, metadata.mode() | 0o400).is_err()
        {
            return Err(error);
        }
        let opened = File::open(file);
        set_mode(file, metadata.mode()).and(opened)
    })
}

/// Opens a lock file, making it if need be, and does not lock it yet. NFS wants a file open for
/// reading to share a lock, and for writing to have it alone.
pub fn open_lock(file: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(file)
}

/// Replaces `path` in one step, so that a reader sees the old content or the new.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    stage(path, content)?.persist(path)?;
    Ok(())
}

/// Like [`write_atomically`], and the new content survives a power cut.
pub fn write_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    persist_durably(stage(path, content)?, path)
}

fn stage(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let folder = path::parent(path);
    fs::create_dir_all(folder)?;
    let mut file = temporary_in(folder)?;
    file.write_all(content)?;
    Ok(file)
}

pub fn persist_durably(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    // Some FUSE file systems, such as a mounted Drive, cannot sync a folder.
    let _ = File::open(path::parent(path)).and_then(|folder| folder.sync_all());
    Ok(())
}

/// The first `length` bytes of a regular file, and none if there is no such file.
pub fn read_head(file: &Path, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(512);
    if tree::if_present(fs::metadata(file))?.is_some_and(|metadata| metadata.is_file()) {
        File::open(file)?.take(length).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// The same, and none if it cannot be read. This is only for callers to which no bytes are the safe
/// answer.
pub fn head(file: &Path, length: u64) -> Vec<u8> {
    read_head(file, length).unwrap_or_default()
}

/// The last `length` bytes of `file` as text, after `…` if there are more.
pub fn tail(file: &Path, length: u64) -> io::Result<String> {
    let mut file = File::open(file)?;
    let start = file.seek(io::SeekFrom::Start(file.metadata()?.len().saturating_sub(length)))?;
    let mut bytes = Vec::from(if start > 0 { "…" } else { "" });
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Reads a text file that the user wrote.
pub fn read_text(file: &Path) -> Result<String> {
    let bytes = fs::read(file).map_err(|cause| Error::in_file(file, cause))?;
    let text = String::from_utf8(bytes).map_err(|_| not_utf8(file))?;
    Ok(common::text::without_bom(&text).to_owned())
}

/// The same for a format that may also be UTF-16 with a byte order mark, as PowerShell writes it.
pub fn read_unicode(file: &Path) -> Result<String> {
    let bytes = fs::read(file).map_err(|cause| Error::in_file(file, cause))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed { Err(not_utf8(file)) } else { Ok(text.into_owned()) }
}

fn not_utf8(file: &Path) -> Error {
    Error::in_file(file, "this is not UTF-8 text").cure("save it as UTF-8")
}

/// Reads all of `file`, whatever is known of it already.
pub fn sha256(file: &Path) -> io::Result<Sha256> {
    digest::sha256(File::open(file)?)
}
