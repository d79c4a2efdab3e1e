//! A private copy of a file or folder, for where an overlay cannot be used.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::baseline;
use crate::model::plan::Layer;
use crate::util::error::{OrCannot, Result};
use crate::util::files::{FileStat, tree};

/// Gets the host's path and its copy, for each entry that is not a folder.
pub type Adapt<'a> = &'a dyn Fn(&Path, &Path) -> io::Result<()>;

struct Copier<'a> {
    adapt: Adapt<'a>,
    layer: &'a Layer,
    covered: &'a BTreeSet<PathBuf>,
    /// The first copy of each file that has several names.
    linked: HashMap<(u64, u64), PathBuf>,
    made: Vec<(PathBuf, PathBuf)>,
}

/// Copies what `layer` shows of `source`, leaving an empty place for each `covered` mount point.
/// Returns the `stat` result of each copy, by its path on the host.
pub fn make(
    source: &Path,
    layer: &Layer,
    covered: &BTreeSet<PathBuf>,
    to: &Path,
    adapt: Adapt,
) -> Result<HashMap<PathBuf, FileStat>> {
    let mut copier = Copier { adapt, layer, covered, linked: HashMap::new(), made: Vec::new() };
    copier.copy(source, to)?;
    // `stat` results come last, because a later hard link moves a file's ctime.
    Ok(copier
        .made
        .into_iter()
        .filter_map(|(host, copy)| Some((host, FileStat::at(&copy)?)))
        .collect())
}

impl Copier<'_> {
    fn copy(&mut self, from: &Path, to: &Path) -> Result<()> {
        let Some(origin) = baseline::origin(self.layer, from) else {
            return Ok(());
        };
        let metadata = fs::symlink_metadata(&origin).cannot_at("copy", from)?;
        if self.covered.contains(from) {
            let place =
                if metadata.is_dir() { fs::create_dir(to) } else { File::create_new(to).map(drop) };
            return place.cannot_at("create", to);
        }
        let copied = if metadata.is_dir() {
            fs::create_dir(to).cannot_at("copy", from)?;
            for child in readable(baseline::children(self.layer, from)).cannot_at("list", from)? {
                self.copy(&child, &to.join(child.file_name().unwrap_or_default()))?;
            }
            tree::copy_attributes(&metadata, to).map(|()| true)
        } else if let Some(twin) = self.linked.get(&(metadata.dev(), metadata.ino())) {
            fs::hard_link(twin, to).map(|()| true)
        } else {
            let adapt = |copied| if copied { (self.adapt)(from, to) } else { Ok(()) };
            readable(tree::copy_entry(&origin, &metadata, to))
                .and_then(|copied| adapt(copied).map(|()| copied))
        };
        if copied.cannot_at("copy", from)? {
            if metadata.is_file() && metadata.nlink() > 1 {
                self.linked.insert((metadata.dev(), metadata.ino()), to.to_owned());
            }
            self.made.push((from.to_owned(), to.to_owned()));
        }
        Ok(())
    }
}

/// What the caller may not read, the suite could not have read either.
fn readable<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(T::default()),
        other => other,
    }
}
