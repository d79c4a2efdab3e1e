//! Holds the files that a suite loaded from installed packages against their `RECORD` hashes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::packages::{Package, packages};
use common::pattern::wildcard;
use common::{Result, Sha256, digest};
use files::{OrCannot, path};
use model::{Distribution, Loaded, Modified, SandboxPath};

/// These change files as they install them, and leave the `RECORD` as it was.
const REWRITERS: [&str; 5] = ["conda", "debian", "dpkg", "rpm", "brew"];

/// By their paths from the site folder, with the SHA-256 of those that were mapped.
type Files = BTreeMap<String, (PathBuf, Option<Sha256>)>;

/// `files` are as a process whose root is `root` names them. `allowed` is `python.allow_modified`.
pub fn check(
    root: &Path,
    files: BTreeMap<SandboxPath, Option<Sha256>>,
    allowed: &[String],
    loaded: &mut Loaded,
) -> Result<()> {
    let mut sites: BTreeMap<PathBuf, Files> = BTreeMap::new();
    for (file, sha256) in files {
        let file = file.as_inside().to_owned();
        if let Some(site) = site_around(&file) {
            let name = path::text(file.strip_prefix(site).unwrap_or(&file));
            let known = sites.entry(path::resolve_under(root, site).real).or_default();
            let (_, hash) = known.entry(name).or_insert((file, None));
            *hash = sha256.or(hash.take());
        }
    }
    for (site, files) in &sites {
        check_site(root, site, files, allowed, loaded)?;
    }
    loaded.distributions.sort();
    loaded.distributions.dedup();
    Ok(())
}

/// The site folder in which `file` lies, if it lies in one.
pub fn site_around(file: &Path) -> Option<&Path> {
    file.ancestors()
        .find(|above| above.ends_with("site-packages") || above.ends_with("dist-packages"))
}

/// The module that a file is: `a/b.py`, `a/b.abi3.so` and `a/b/__init__.py` are all `a/b`.
fn module(name: &str) -> Option<&str> {
    let start = name.rfind('/').map_or(0, |slash| slash + 1);
    let stem = &name[..start + name[start..].find('.')?];
    if !name.ends_with(".py") && !name.ends_with(".so") {
        return None;
    }
    Some(stem.strip_suffix("/__init__").unwrap_or(stem))
}

fn check_site(
    root: &Path,
    site: &Path,
    files: &Files,
    allowed: &[String],
    loaded: &mut Loaded,
) -> Result<()> {
    let modules: BTreeSet<_> = files.keys().filter_map(|name| module(name)).collect();
    // Two distributions may claim one file, as OpenCV's do. Either hash is then as installed.
    let mut claims: BTreeMap<&str, Vec<(Distribution, Option<Sha256>)>> = BTreeMap::new();
    let mut owners: BTreeMap<&str, Distribution> = BTreeMap::new();
    let folder = path::under(root, site);
    // A test may install into a temporary environment, and remove it again.
    if !folder.exists() {
        return Ok(());
    }
    for package in packages(&folder).cannot_at("list", site)? {
        let (is_exact, distribution) = (has_exact_record(&package, site)?, package.distribution());
        package.each_recorded(|name, hash, _| {
            if let Some((name, _)) = files.get_key_value(name) {
                let hash = if is_exact { hash() } else { None };
                claims.entry(name).or_default().push((distribution.clone(), hash));
            } else if is_exact && let Some(module) = module(name).and_then(|name| modules.get(name))
            {
                owners.insert(module, distribution.clone());
            }
        })?;
    }
    for (name, (file, mapped)) in files {
        // A file that no package lists, in the place of a module that one does.
        let shadowed = || Some(vec![(owners.get(module(name)?)?.clone(), Some(Sha256::default()))]);
        let Some(claims) = claims.remove(name.as_str()).or_else(shadowed) else { continue };
        loaded.distributions.extend(claims.iter().map(|(owner, _)| owner.clone()));
        let here = path::under(root, &path::resolve_under(root, file).real);
        if claims.iter().any(|(_, hash)| hash.is_none()) || mapped.is_none() && !here.exists() {
            continue;
        }
        let read = || fs::File::open(&here).and_then(digest::sha256).cannot_at("read", file);
        let sha256 = mapped.clone().map_or_else(read, Ok)?;
        loaded.checked += 1;
        if claims.iter().all(|(_, hash)| hash.as_ref() != Some(&sha256)) {
            let allows = |entry: &String| match entry.rsplit_once('@') {
                Some((pattern, hash)) => {
                    wildcard(pattern, name) && hash.len() >= 12 && sha256.starts_with(hash)
                }
                None => wildcard(entry, name),
            };
            loaded.modified.push(Modified {
                path: path::text(file),
                name: name.clone(),
                distribution: claims[0].0.name.clone(),
                allowed: allowed.iter().any(allows),
                sha256,
            });
        }
    }
    Ok(())
}

/// Whether the hashes in the `RECORD` of a package in `site` are those of the installed files.
pub fn has_exact_record(package: &Package, site: &Path) -> Result<bool> {
    Ok(match package.read("INSTALLER")?.trim_ascii() {
        // Distributions keep their own packages under /usr/lib, often with no INSTALLER.
        b"" => !site.starts_with("/usr/lib") && !site.starts_with("/usr/lib64"),
        name => !REWRITERS.iter().any(|tool| name == tool.as_bytes()),
    })
}
