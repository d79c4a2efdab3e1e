//! Tells whether an installed package put a file where it is.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use crate::packages::packages;
use common::digest;
use files::{path, tree};

/// Whether a package installed `file` as it is now. It lies in `folder`, a site folder or the standard
/// library of the installation at `prefix`.
pub fn is_owned(file: &Path, folder: &Path, prefix: &Path) -> bool {
    let from_pip = by_pip(file, folder);
    // conda rewrites the prefix in the files that it installs, so their RECORD may be out of date.
    from_pip == Some(true) || by_conda(file, prefix) || from_pip.is_none() && by_system(file)
}

/// None if no package lists the file, and false if one installed it with other content.
fn by_pip(file: &Path, site: &Path) -> Option<bool> {
    let relative = path::text(file.strip_prefix(site).ok()?);
    let actual = files::sha256(file).ok()?;
    // Poetry lists its editable installs by absolute path.
    let is_file = |name: &str| {
        name == relative
            || name.starts_with('/')
                && name.ends_with(&relative)
                && path::locate(Path::new(name)) == file
    };
    let mut hashes = Vec::new();
    for package in packages(site).unwrap_or_default() {
        // A package whose list cannot be read owns nothing.
        let _ = package.each_recorded(|name, hash, _| {
            if is_file(name) {
                hashes.push(hash());
            }
        });
        if hashes.iter().any(|hash| hash.as_ref().is_none_or(|hash| *hash == actual))
            || package.listed_without_hashes().iter().any(|name| is_file(name))
        {
            return Some(true);
        }
    }
    if hashes.is_empty() { None } else { Some(false) }
}

fn by_conda(file: &Path, prefix: &Path) -> bool {
    let Ok(relative) = file.strip_prefix(prefix) else { return false };
    let quoted = format!("\"{}\"", relative.display());
    let lists_it = |package| fs::read_to_string(package).is_ok_and(|json| json.contains(&quoted));
    tree::children_if_any(&prefix.join("conda-meta")).into_iter().any(lists_it)
}

fn by_system(file: &Path) -> bool {
    let real = path::resolve(file).real;
    let is_in = |folders: [&str; 2]| folders.iter().any(|folder| real.starts_with(folder));
    // These package managers own their whole tree.
    if is_in(["/nix/store", "/gnu/store"]) || real.iter().any(|part| part == "Cellar") {
        return true;
    }
    let asks = |program: &str, flag: &str| {
        let output = Command::new(program).arg(flag).arg(&real).output();
        output.is_ok_and(|output| output.status.success())
    };
    is_in(["/usr", "/etc"])
        && by_dpkg(&real).unwrap_or_else(|| asks("rpm", "-qf") || asks("pacman", "-Qo"))
}

/// Reads dpkg's own MD5 sums, which is many times faster than `dpkg-query -S`.
fn by_dpkg(file: &Path) -> Option<bool> {
    let name = file.to_str()?;
    let in_status = || {
        let status = fs::read_to_string("/var/lib/dpkg/status").ok()?;
        let start = format!(" {name} ");
        let entry = status.lines().find_map(|line| line.strip_prefix(&start))?;
        Some(entry.get(..32)?.to_owned())
    };
    let in_sums = || {
        let mut lists = tree::children_if_any(Path::new("/var/lib/dpkg/info"));
        lists.retain(|list| {
            path::name(list).contains("python") && path::name(list).ends_with(".md5sums")
        });
        let ending = format!("  {}", &name[1..]);
        lists.iter().find_map(|list| {
            let sums = fs::read_to_string(list).ok()?;
            Some(sums.lines().find_map(|line| line.strip_suffix(&ending))?.to_owned())
        })
    };
    // Debian's `sitecustomize.py` is a configuration file, and those are listed in `status`.
    let recorded = if file.starts_with("/etc") { in_status() } else { in_sums() }?;
    let (actual, _) =
        digest::stream::<md5::Md5>(&[], fs::File::open(file).ok()?, io::sink()).ok()?;
    Some(actual == recorded)
}
