//! What the checks of a language or a toolchain may ask of the commit.

use std::path::{Path, PathBuf};

use common::Result;

/// The commit that is being verified. Paths are absolute.
pub trait Commit: Sync {
    fn has(&self, file: &Path) -> bool;

    /// Its files whose paths in their repository are wanted.
    fn files(&self, is_wanted: &dyn Fn(&Path) -> bool) -> Vec<PathBuf>;

    /// Where its bytes of `file` can be read. Behind a clean filter, the work tree has others.
    fn place_of(&self, file: &Path) -> PathBuf {
        file.to_owned()
    }

    /// Whether an earlier commit had `file`, which this one lacks.
    fn once_had(&self, file: &Path) -> Result<bool>;
}
