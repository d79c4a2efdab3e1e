//! The files that are a run's evidence, and the `--out` folder that receives a copy.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::digest;
use crate::error::{Context, Error, Result};
use crate::files::{self, path, tree};
use crate::record::Record;

pub const RECORD: &str = "record.json";
pub const LOG: &str = "output.log";
pub const JUNIT: &str = "junit.xml";
/// What the suite left in `SEALRUN_OUT`.
pub const SUITE_FILES: &str = "out";
/// In the format of `sha256sum`. It is also how sealrun knows which files of a folder are its own.
const CHECKSUMS: &str = "SHA256SUMS";

/// Writes the record and the checksums into the run's `evidence` folder.
pub fn seal(evidence: &Path, record: &Record) -> Result<()> {
    let seal = || -> io::Result<()> {
        File::options().append(true).create(true).open(evidence.join(LOG))?;
        let json = [serde_json::to_vec_pretty(record)?, b"\n".to_vec()].concat();
        let mut sums = checksum_line(&digest::sha256_bytes(&json), Path::new(RECORD));
        tree::children(evidence)?.iter().try_for_each(|child| keep_plain_files(child))?;
        for file in tree::leaves(evidence)? {
            sums.extend(checksum_line(
                &digest::sha256_file(&file)?,
                file.strip_prefix(evidence).unwrap_or(&file),
            ));
        }
        files::write_atomically(&evidence.join(CHECKSUMS), &sums)?;
        files::write_atomically(&evidence.join(RECORD), &json)
    };
    seal().cannot_at("write the evidence in", evidence)
}

/// Leaves only readable regular files at `path`. A link would lead somewhere else on the host.
fn keep_plain_files(path: &Path) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(()) };
    if metadata.is_file() {
        return if metadata.mode() & 0o400 == 0 { files::set_mode(path, 0o644) } else { Ok(()) };
    }
    if metadata.is_dir() {
        tree::unlock(path, &metadata)?;
        tree::children(path)?.iter().try_for_each(|child| keep_plain_files(child))?;
        if fs::read_dir(path)?.next().is_some() {
            return Ok(());
        }
    }
    tree::remove(path)
}

fn escaped(name: &Path) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b'\\' => b"\\\\".to_vec(),
        b'\n' => b"\\n".to_vec(),
        b'\r' => b"\\r".to_vec(),
        _ => vec![*byte],
    };
    name.as_os_str().as_bytes().iter().flat_map(escape).collect()
}

fn checksum_line(sha256: &str, name: &Path) -> Vec<u8> {
    let written = escaped(name);
    let mark = if written == name.as_os_str().as_bytes() { "" } else { "\\" };
    [format!("{mark}{sha256}  ").as_bytes(), &written, b"\n"].concat()
}

/// The escaped names that `folder`'s checksums list, if they are sealrun's.
fn listed(folder: &Path) -> Option<BTreeSet<Vec<u8>>> {
    let sums = fs::read(folder.join(CHECKSUMS)).ok()?;
    let lines =
        sums.split(|&byte| byte == b'\n').map(|line| line.strip_prefix(b"\\").unwrap_or(line));
    let mut names: BTreeSet<_> =
        lines.filter_map(|line| line.get(66..)).map(<[u8]>::to_vec).collect();
    names.insert(CHECKSUMS.into());
    (names.contains(RECORD.as_bytes()) && names.contains(LOG.as_bytes())).then_some(names)
}

/// The files in `folder` that no earlier run put there.
fn foreign_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let ours = listed(folder).unwrap_or_default();
    let mut leaves = tree::leaves(folder)?;
    leaves.retain(|leaf| {
        leaf != folder && !ours.contains(&escaped(leaf.strip_prefix(folder).unwrap_or(leaf)))
    });
    Ok(leaves)
}

/// Whether `folder` is empty, or holds a run's evidence and nothing else.
pub fn holds_evidence(folder: &Path) -> bool {
    files::is_real_dir(folder) && foreign_files(folder).is_ok_and(|foreign| foreign.is_empty())
}

/// The folder that `--out` names, emptied and locked.
pub struct OutFolder {
    pub path: PathBuf,
    _lock: File,
}

impl OutFolder {
    /// Earlier evidence goes at once, so that a run that dies cannot leave an old green record.
    pub fn claim(folder: &Path) -> Result<Self> {
        let folder = path::resolve(folder).real;
        let unusable = |cause: String| {
            Error::usage(format!("cannot use {} for `--out`: {cause}", folder.display()))
        };
        let lock = fs::create_dir_all(&folder)
            .and_then(|()| File::open(&folder))
            .map_err(|cause| unusable(cause.to_string()))?;
        if matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            return Err(unusable("another run is writing there".into())
                .cure("give each run its own folder"));
        }
        // Only a folder with our checksums is searched: `--out ~` must be refused at once.
        let foreign = if listed(&folder).is_some() {
            foreign_files(&folder)
        } else {
            tree::children(&folder)
        };
        if let Some(file) = foreign.cannot_at("list", &folder)?.first() {
            return Err(unusable(format!(
                "it holds files that are not sealrun's, such as {}",
                file.display()
            ))
            .cure("name a new or empty folder, or one that holds only an earlier run's evidence"));
        }
        let mut earlier = tree::children(&folder).cannot_at("list", &folder)?;
        earlier.sort_by_key(|file| (!file.ends_with(RECORD), file.ends_with(CHECKSUMS)));
        earlier.iter().try_for_each(|file| tree::remove(file).cannot_at("remove", file))?;
        Ok(Self { path: folder, _lock: lock })
    }

    /// The checksums come first, which makes the rest ours, and the record last.
    pub fn fill(&self, evidence: &Path) -> Result<()> {
        let fill = || -> io::Result<()> {
            let mut sources = tree::leaves(evidence)?;
            sources.sort_by_key(|file| {
                (*file != evidence.join(CHECKSUMS), *file == evidence.join(RECORD))
            });
            for source in sources {
                let copy = self.path.join(source.strip_prefix(evidence).unwrap_or(&source));
                fs::create_dir_all(path::parent(&copy))?;
                io::copy(&mut File::open(&source)?, &mut File::create(copy)?)?;
            }
            Ok(())
        };
        fill().cannot_at("copy the evidence to", &self.path)
    }
}
