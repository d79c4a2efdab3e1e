//! Finds which installed packages list the files that a suite used, and with which hashes.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::sites::{SiteFolder, is_of_distribution};
use super::{compiled, conda};
use crate::editable::SourceFolder;
use crate::packages::{Package, packages};
use common::{Result, Sha256, parallel};
use files::{OrCannot, path};
use model::Distribution;
use tools::packages::UsedFile;
use tools::products;

/// These change files as they install them, and leave the `RECORD` as it was.
const REWRITERS: [&str; 5] = ["conda", "debian", "dpkg", "rpm", "brew"];

pub struct Owner {
    pub distribution: Distribution,
    /// False for a package of conda's, which has other names and need not be Python's.
    pub is_python: bool,
    /// When its list of files was written, which an installer does last.
    pub installed: Option<SystemTime>,
    /// The folder that it was built from, if it was built from one.
    pub built_from: Option<PathBuf>,
    pub is_editable: bool,
    /// The names of the extension modules that it lists.
    pub extensions: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Claim {
    pub owner: Arc<Owner>,
    /// None where the package gives no hash that can be trusted.
    pub sha256: Option<Sha256>,
}

/// All paths are the host's.
#[derive(Default)]
pub struct Claims {
    by_file: HashMap<PathBuf, Vec<Claim>>,
    /// For a file that is a module, the package that lists another file for that module.
    displaced: HashMap<PathBuf, Arc<Owner>>,
}

/// The files to look for, by the names that a list of files may have for them.
struct WantedNames<'a> {
    files: HashMap<String, &'a Path>,
    modules: HashMap<String, Vec<&'a Path>>,
}

/// The module that a file is: `a/b.py`, `a/b.abi3.so` and `a/b/__init__.py` are all `a/b`.
fn module(name: &str) -> Option<&str> {
    if !name.ends_with(".py") && !name.ends_with(".so") && !name.ends_with(".pyc")
        || name.contains("__pycache__/")
    {
        return None;
    }
    let start = name.rfind('/').map_or(0, |slash| slash + 1);
    let stem = &name[..start + name[start..].find('.')?];
    Some(stem.strip_suffix("/__init__").unwrap_or(stem))
}

impl Claims {
    pub fn on(site: &SiteFolder, files: &[&UsedFile]) -> Result<Self> {
        let sources = Vec::from_iter(files.iter().filter_map(|file| compiled::source_of(file)));
        let paths = Vec::from_iter(
            files.iter().map(|file| &file.host).chain(&sources).map(PathBuf::as_path),
        );
        let mut wanted = WantedNames { files: HashMap::new(), modules: HashMap::new() };
        for file in &paths {
            let name = path::typed_from(&site.folder, file);
            if let Some(module) = module(&name) {
                wanted.modules.entry(module.to_owned()).or_default().push(*file);
            }
            // Poetry lists some files by their absolute paths.
            wanted.files.extend([(name, *file), (path::text(file), *file)]);
        }
        let mut all = Self::default();
        // A test may install into a temporary environment, and remove it again.
        let packages = if site.place.exists() {
            packages(&site.place).cannot_at("list", &site.folder)?
        } else {
            Vec::new()
        };
        for part in parallel::map(&packages, 8, |package| Self::of_package(package, site, &wanted))
        {
            let Self { by_file, displaced } = part?;
            for (file, claims) in by_file {
                all.by_file.entry(file).or_default().extend(claims);
            }
            all.displaced.extend(displaced);
        }
        for (file, claim) in conda::claims(site, &paths)? {
            let claims = all.by_file.entry(file).or_default();
            // The package's own `RECORD` has no hash to trust, and conda has one for it.
            match claims.iter_mut().find(|known| known.sha256.is_none()) {
                Some(known) => known.sha256 = claim.sha256,
                None => claims.push(claim),
            }
        }
        Ok(all)
    }

    fn of_package(package: &Package, site: &SiteFolder, wanted: &WantedNames) -> Result<Self> {
        let is_exact = match package.read("INSTALLER")?.trim_ascii() {
            b"" => !is_of_distribution(&site.folder),
            name => !REWRITERS.iter().any(|tool| name == tool.as_bytes()),
        };
        let (mut listed, mut displaced, mut extensions) =
            (Vec::new(), Vec::<&Path>::new(), Vec::new());
        let mut has_list = false;
        package.each_recorded(|name, hash, _| {
            has_list = true;
            if name.ends_with(".so") {
                extensions.push(site.folder.join(name));
            }
            let file = wanted.files.get(name);
            listed.extend(file.map(|file| (*file, if is_exact { hash() } else { None })));
            if is_exact && let Some(files) = module(name).and_then(|name| wanted.modules.get(name))
            {
                displaced.extend(files.iter().filter(|other| Some(*other) != file));
            }
        })?;
        if !has_list {
            listed.extend(without_record(package, wanted)?.into_iter().map(|file| (file, None)));
        }
        let mut claims = Self::default();
        if listed.is_empty() && displaced.is_empty() {
            return Ok(claims);
        }
        let source = SourceFolder::parse(&package.read("direct_url.json")?);
        let owner = Arc::new(Owner {
            distribution: package.distribution(),
            is_python: true,
            installed: fs::metadata(package.record_file()).and_then(|it| it.modified()).ok(),
            built_from: source.as_ref().map(|folder| path::resolve(&folder.path).real),
            is_editable: source.is_some_and(|folder| folder.is_editable),
            extensions: products::module_names(extensions.iter().map(PathBuf::as_path)),
        });
        for (file, sha256) in listed {
            claims.by_file.insert(file.to_owned(), vec![Claim { owner: owner.clone(), sha256 }]);
        }
        claims.displaced.extend(displaced.into_iter().map(|file| (file.to_owned(), owner.clone())));
        Ok(claims)
    }

    pub fn of(&self, file: &UsedFile) -> &[Claim] {
        self.by_file.get(&file.host).map_or(&[], Vec::as_slice)
    }

    /// When the last of the packages that list `file` was installed. None if no package lists it.
    pub fn installed_at(&self, file: &Path) -> Option<SystemTime> {
        let claims = self.by_file.get(file)?.iter();
        claims.map(|claim| claim.owner.installed.unwrap_or(SystemTime::UNIX_EPOCH)).max()
    }

    pub fn displaced_by(&self, file: &Path) -> Option<&Owner> {
        self.displaced.get(file).map(Arc::as_ref)
    }
}

/// Older installers list the files without hashes, or name only the top-level packages.
fn without_record<'a>(package: &Package, wanted: &WantedNames<'a>) -> Result<Vec<&'a Path>> {
    let names = package.listed_without_hashes();
    if !names.is_empty() {
        return Ok(names.iter().filter_map(|name| wanted.files.get(name).copied()).collect());
    }
    let mut tops = String::from_utf8_lossy(&package.read("top_level.txt")?).to_lowercase();
    tops.extend(["\n", &package.distribution().name.to_lowercase().replace('-', "_")]);
    let is_own = |name: &str| {
        let top = name.split(['/', '.']).next().unwrap_or_default();
        !top.is_empty() && tops.lines().any(|own| own.eq_ignore_ascii_case(top))
    };
    Ok(wanted.files.iter().filter(|(name, _)| is_own(name)).map(|(_, file)| *file).collect())
}
