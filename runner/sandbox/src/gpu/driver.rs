//! The libraries and programs that make up a driver.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::nvml::Driver;
use super::{LIBRARIES, PROGRAMS, Site, WSL, probe};
use common::{Error, Result};
use files::{path, tree};
use model::plan::{Mount, MountKind};

const CUDA_LINKS: [&str; 2] = ["libcuda.so", "libcuda.so.1"];

pub struct Libraries {
    pub mounts: Vec<Mount>,
    /// The libcuda that the suite gets, by its real path on the host.
    pub cuda: PathBuf,
    pub notice: Option<String>,
}

/// Distributions install a 32-bit driver under the same names.
fn is_64_bit(library: &Path) -> bool {
    files::head(library, 5) == b"\x7fELF\x02"
}

/// Every library of the running driver's version, with its links. Going by version keeps up with
/// new libraries, and passes over the decoy copies of libcuda in CUDA toolkits.
pub fn libraries(site: &Site, found: &Driver) -> Result<Libraries> {
    let beside_nvml = path::parent(&found.library);
    let searched =
        || std::iter::once(beside_nvml).chain(site.libraries.iter().map(PathBuf::as_path));
    if site.is_wsl() {
        return of_windows(searched());
    }
    let suffix = format!(".so.{}", found.driver);
    let (cuda_name, nvml_name) = (format!("libcuda{suffix}"), format!("libnvidia-ml{suffix}"));
    let candidates =
        searched().flat_map(|folder| [folder.join(&cuda_name), folder.join("libcuda.so.1")]);
    let mut cuda = candidates
        .map(|file| path::resolve(&file).real)
        .find(|file| path::name(file) == cuda_name && is_64_bit(file))
        .ok_or_else(|| lacking(beside_nvml, &cuda_name))?;

    let mut folders = vec![path::parent(&cuda), beside_nvml];
    // Debian keeps what several versions would fight over in `nvidia/current`, and the rest above.
    if let Some(above) = cuda.ancestors().nth(2)
        && above.ends_with("nvidia")
    {
        folders.push(path::parent(above));
    }
    folders.dedup();
    let mut entries = BTreeMap::new();
    for folder in folders.iter().rev() {
        add_version(folder, &suffix, &mut entries);
    }
    entries.entry(nvml_name.clone()).or_insert_with(|| MountKind::ReadOnly(found.library.clone()));

    let mut notice = None;
    if site.is_real
        && let Some(newer) = forward_compatible(&found.driver)
    {
        add_version(path::parent(&newer), &path::name(&newer)["libcuda".len()..], &mut entries);
        let name = newer.display();
        notice =
            Some(format!("the suite gets {name}, the forward-compatible libcuda that you use"));
        cuda = newer;
    }
    for link in CUDA_LINKS {
        entries.insert(link.to_owned(), MountKind::Symlink(path::name(&cuda).into()));
    }
    entries.insert("libnvidia-ml.so.1".to_owned(), MountKind::Symlink(nvml_name.into()));
    let mount = |(name, kind)| Mount::new(Path::new(LIBRARIES).join(name), kind);
    Ok(Libraries { mounts: entries.into_iter().map(mount).collect(), cuda, notice })
}

/// Adds the libraries in `folder` whose real names end in `suffix`, with the links to them.
fn add_version(folder: &Path, suffix: &str, entries: &mut BTreeMap<String, MountKind>) {
    for entry in tree::children_if_any(folder) {
        let link = path::name(&entry);
        if !link.ends_with(suffix) && !link.contains("cuda") && !link.contains("nv") {
            continue;
        }
        let real = path::resolve(&entry).real;
        let name = path::name(&real).to_owned();
        if (name.ends_with(suffix) || name.starts_with("libnvidia-nvvm70.so.")) && is_64_bit(&real)
        {
            entries.insert(link.to_owned(), MountKind::Symlink(name.clone().into()));
            entries.insert(name, MountKind::ReadOnly(real));
        }
    }
}

/// The libcuda that the caller's programs load, if it is newer than the `driver` and works with it.
/// NVIDIA's container images run a newer CUDA on an older driver that way. A copy that the loader
/// would not choose, or whose `cuInit` fails, is a decoy.
fn forward_compatible(driver: &str) -> Option<PathBuf> {
    let numbers = |version: &str| -> Option<Vec<u32>> {
        version.split('.').map(|part| part.parse().ok()).collect()
    };
    let library = probe::libcuda_outside()?;
    let version = numbers(path::name(&library).strip_prefix("libcuda.so.")?)?;
    if version > numbers(driver)? && probe::works_outside(&library) { Some(library) } else { None }
}

/// WSL2's libraries carry no version. They load the Windows driver from its own path under
/// `/usr/lib/wsl`, so all of that stays where it is.
fn of_windows<'a>(searched: impl Iterator<Item = &'a Path>) -> Result<Libraries> {
    let wsl_libraries = Path::new(WSL).join("lib");
    let folders = std::iter::once(wsl_libraries.clone()).chain(searched.map(PathBuf::from));
    let link = folders.map(|folder| folder.join("libcuda.so.1")).find(|file| is_64_bit(file));
    let cuda = path::resolve(&link.ok_or_else(|| lacking(&wsl_libraries, "libcuda.so.1"))?).real;
    let mut files = BTreeMap::from(CUDA_LINKS.map(|name| (name, cuda.clone())));
    // The host's loader knows this folder, and an image's does not. libcuda needs libdxcore.so.
    let is_from_wsl = cuda.starts_with(WSL);
    let beside =
        tree::children_if_any(if is_from_wsl { &wsl_libraries } else { path::parent(&cuda) });
    for file in &beside {
        let name = path::name(file);
        let is_needed = name.starts_with("libnvidia-ml.") || name.starts_with("libdxcore.");
        if (is_from_wsl || is_needed) && name.contains(".so") {
            files.entry(name).or_insert_with(|| file.clone());
        }
    }
    let mut mounts = Vec::new();
    if Path::new(WSL).is_dir() {
        mounts.push(Mount::new(WSL, MountKind::ReadOnly(WSL.into())));
    }
    for (name, file) in files {
        let real = path::resolve(&file).real;
        // Outside /usr/lib/wsl, as in a container, a link would lead nowhere on an image.
        let kind = if real.starts_with(WSL) { MountKind::Symlink } else { MountKind::ReadOnly };
        mounts.push(Mount::new(Path::new(LIBRARIES).join(name), kind(real)));
    }
    Ok(Libraries { mounts, cuda, notice: None })
}

fn lacking(folder: &Path, library: &str) -> Error {
    Error::host(format!("the driver in {} lacks {library}", folder.display()))
        .cure("install the driver's compute libraries, in the version of its kernel module")
}

pub fn nvidia_smi(site: &Site) -> Option<Mount> {
    let found =
        site.programs.iter().map(|folder| folder.join("nvidia-smi")).find(|file| file.is_file())?;
    let source = MountKind::ReadOnly(path::resolve(&found).real);
    Some(Mount::new(Path::new(PROGRAMS).join("nvidia-smi"), source))
}
