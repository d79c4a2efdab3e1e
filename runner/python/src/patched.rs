//! Finds the installed modules that have been edited, before any process loads them.
//!
//! Hashing a whole environment would take seconds. An installer writes a package's `RECORD` last, so
//! only a file that is no older than that, or has another size than it lists, is hashed.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Stat};

use crate::integrity::has_exact_record;
use crate::packages::{Package, packages};
use common::parallel;
use files::hashes;

/// Whatever cannot be read here is reported by the check that follows the run.
pub fn find(site: &Path) -> Vec<PathBuf> {
    let packages = packages(site).unwrap_or_default();
    parallel::map(&packages, 2, |package| in_package(site, package).unwrap_or_default()).concat()
}

fn in_package(site: &Path, package: &Package) -> Option<Vec<PathBuf>> {
    if !has_exact_record(package, site).ok()? {
        return None;
    }
    // The kernel finds a file sooner from an open folder than by its whole path.
    let folder = File::open(site).ok()?;
    let times =
        |file: &Stat| [(file.st_mtime, file.st_mtime_nsec), (file.st_ctime, file.st_ctime_nsec)];
    let installed = times(&rustix::fs::stat(package.record_file()).ok()?);
    let mut patched = Vec::new();
    let listed = package.each_recorded(|name, hash, size| {
        let is_in_doubt = |found: Stat| {
            size != u64::try_from(found.st_size).ok()
                || times(&found).iter().zip(installed).any(|(a, b)| *a >= b)
        };
        if name.ends_with(".py")
            && !name.starts_with("..")
            && rustix::fs::statat(&folder, name, AtFlags::empty()).is_ok_and(is_in_doubt)
            && hash().is_some_and(|hash| hashes::of(&site.join(name)).ok() != Some(hash))
        {
            patched.push(site.join(name));
        }
    });
    listed.ok().map(|()| patched)
}
