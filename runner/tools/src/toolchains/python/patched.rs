//! Finds the installed modules that have been edited, before any process loads them.
//!
//! Hashing a whole environment would take seconds. An installer writes a package's `RECORD` last, so
//! only a file that is no older than that, or has another size than it lists, is hashed.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Stat};

use super::integrity::has_exact_record;
use super::packages::{Package, packages};
use common::parallel;
use files::{hashes, path, tree};

/// Whatever cannot be read here is reported by the check that follows the run.
pub fn find(site: &Path) -> Vec<PathBuf> {
    let packages = packages(site).unwrap_or_default();
    parallel::map(&packages, 2, |package| in_package(site, package))
        .into_iter()
        .flatten()
        .flatten()
        .collect()
}

fn in_package(site: &Path, package: &Package) -> Option<Vec<PathBuf>> {
    has_exact_record(package, site).ok().filter(|is_exact| *is_exact)?;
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

/// The files from which Python may load the module in `source`: that one, and its bytecode.
pub fn loadable_forms(source: &Path) -> Vec<PathBuf> {
    let stem = format!("{}.", path::text(source.file_stem().unwrap_or_default()));
    let mut forms = tree::children_if_any(&source.with_file_name("__pycache__"));
    forms.retain(|file| path::name(file).starts_with(&stem));
    forms.push(source.to_owned());
    forms
}
