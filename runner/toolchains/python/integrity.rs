//! Holds the files that a suite loaded from installed packages against their `RECORD` hashes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::packages::packages;
use crate::model::{Distribution, Loaded, Modified, SandboxPath};
use crate::util::digest;
use crate::util::digest::Sha256;
use crate::util::error::{OrCannot, Result};
use crate::util::files::path;
use crate::util::pattern::wildcard;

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
    [".py", ".so"]
        .iter()
        .any(|ending| name.ends_with(ending))
        .then(|| stem.strip_suffix("/__init__").unwrap_or(stem))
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
        let installer = package.read("INSTALLER")?;
        // Distributions keep their own packages under /usr/lib, often with no INSTALLER.
        let is_exact = match installer.trim_ascii() {
            b"" => !site.starts_with("/usr/lib") && !site.starts_with("/usr/lib64"),
            name => !REWRITERS.iter().any(|tool| name == tool.as_bytes()),
        };
        let (record, distribution) = (package.read("RECORD")?, package.distribution());
        let mut rows =
            csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(&*record);
        let mut row = csv::ByteRecord::new();
        while rows
            .read_byte_record(&mut row)
            .cannot(format_args!("read {}'s RECORD", distribution.name))?
        {
            let field = |index| {
                row.get(index).and_then(|field| std::str::from_utf8(field).ok()).unwrap_or("")
            };
            if let Some((name, _)) = files.get_key_value(field(0)) {
                let hash = field(1).strip_prefix("sha256=").filter(|_| is_exact).map(in_hex);
                claims.entry(name).or_default().push((distribution.clone(), hash));
            } else if let Some(module) =
                module(field(0)).and_then(|name| modules.get(name)).filter(|_| is_exact)
            {
                owners.insert(module, distribution.clone());
            }
        }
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

/// The standard is base 64 without padding. Some tools pad it, and some write hex.
fn in_hex(recorded: &str) -> Sha256 {
    match URL_SAFE_NO_PAD.decode(recorded.trim_end_matches('=').replace('+', "-").replace('/', "_"))
    {
        Ok(bytes) if !digest::is_sha256(recorded) => Sha256::new(hex::encode(bytes)),
        _ => Sha256::new(recorded),
    }
}
