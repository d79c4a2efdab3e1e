//! Finds the installed modules that have been edited, before any process loads them.
//!
//! Hashing a whole environment would take seconds. An installer writes a package's `RECORD` last, so
//! only a file that is no older than that, or has another size than it lists, is hashed.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::integrity::has_exact_record;
use super::packages::{Package, packages};
use crate::util::files::{path, tree};
use crate::util::{hashes, parallel};

/// Whatever cannot be read here is reported by the check that follows the run.
pub fn find(site: &Path) -> Vec<PathBuf> {
    let packages = packages(site).unwrap_or_default();
    parallel::map(&packages, 4, |package| in_package(site, package))
        .into_iter()
        .flatten()
        .flatten()
        .collect()
}

fn in_package(site: &Path, package: &Package) -> Option<Vec<PathBuf>> {
    has_exact_record(package, site).ok().filter(|is_exact| *is_exact)?;
    let times =
        |file: &Metadata| [(file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec())];
    let (installed, mut patched) = (times(&fs::metadata(package.record_file()).ok()?), Vec::new());
    let listed = package.each_recorded(|name, hash, size| {
        let file = site.join(name);
        let is_in_doubt = |found: Metadata| {
            size != Some(found.len()) || times(&found).iter().zip(installed).any(|(a, b)| *a >= b)
        };
        if name.ends_with(".py")
            && !name.starts_with("..")
            && fs::metadata(&file).is_ok_and(is_in_doubt)
            && hash().is_some_and(|hash| hashes::of(&file).ok() != Some(hash))
        {
            patched.push(file);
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
