//! The `--out` folder, which receives a copy of the evidence.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::bundle::{LOG, RECORD};
use super::checksums::{self, CHECKSUMS};
use common::{Error, Result};
use files::{OrCannot, path, tree};

/// The names that `folder`'s checksums list, if they are sealrun's.
fn listed(folder: &Path) -> Option<BTreeSet<PathBuf>> {
    let sums = checksums::parse(&fs::read(folder.join(CHECKSUMS)).ok()?).ok()?;
    let names: BTreeSet<_> = sums.into_keys().chain([CHECKSUMS.into()]).collect();
    if [RECORD, LOG].iter().all(|it| names.contains(Path::new(it))) { Some(names) } else { None }
}

/// The files in `folder` that no earlier run put there.
fn foreign_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let known = listed(folder).unwrap_or_default();
    let is_known = |leaf: &Path| known.contains(leaf.strip_prefix(folder).unwrap_or(leaf));
    Ok(tree::leaves(folder)?.into_iter().filter(|leaf| leaf != folder && !is_known(leaf)).collect())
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
        let opened = fs::create_dir_all(&folder).and_then(|()| File::open(&folder));
        let lock = opened.map_err(|cause| unusable(cause.to_string()))?;
        if matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            return Err(unusable("another run is writing there".into())
                .cure("give each run its own folder"));
        }
        // Only a folder with sealrun's checksums is searched: `--out ~` must be refused at once.
        let has_checksums = listed(&folder).is_some();
        let foreign = if has_checksums { foreign_files(&folder) } else { tree::children(&folder) };
        if let Some(file) = foreign.cannot_at("list", &folder)?.first() {
            let cause =
                format!("it holds files that are not sealrun's, such as {}", file.display());
            return Err(unusable(cause).cure(
                "name a new or empty folder, or one that holds only an earlier run's evidence",
            ));
        }
        let mut earlier = tree::children(&folder).cannot_at("list", &folder)?;
        // The record goes first, and last the checksums, which say whose the other files are.
        earlier.sort_by_key(|file| (!file.ends_with(RECORD), file.ends_with(CHECKSUMS)));
        earlier.iter().try_for_each(|file| tree::remove(file).cannot_at("remove", file))?;
        Ok(Self { path: folder, _lock: lock })
    }

    pub fn fill(&self, evidence: &Path) -> Result<()> {
        copy(evidence, &self.path)
    }
}

/// The checksums come first, which marks the rest as sealrun's, and the record last.
pub(super) fn copy(evidence: &Path, to: &Path) -> Result<()> {
    let copy_all = || -> io::Result<()> {
        let mut sources = tree::leaves(evidence)?;
        let (first, last) = (evidence.join(CHECKSUMS), evidence.join(RECORD));
        sources.sort_by_key(|file| (*file != first, *file == last));
        for source in sources {
            let copy = to.join(source.strip_prefix(evidence).unwrap_or(&source));
            fs::create_dir_all(path::parent(&copy))?;
            files::copy::content(&File::open(&source)?, &File::create(copy)?)?;
        }
        Ok(())
    };
    copy_all().cannot_at("copy the evidence to", to)
}
