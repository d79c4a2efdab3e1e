//! The libraries and programs that make up a driver.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::nvml::Found;
use super::{LIBRARIES, PROGRAMS, Site, WSL};
use crate::error::{Error, Result};
use crate::files::{path, tree};
use crate::plan::{Mount, MountKind};

pub struct Libraries {
    pub mounts: Vec<Mount>,
    /// The host's libcuda, by its real path.
    pub cuda: PathBuf,
}

/// Distributions install a 32-bit driver under the same names.
fn is_64_bit(library: &Path) -> bool {
    let mut head = [0; 5];
    let read = |mut file: File| file.read_exact(&mut head);
    library.is_file() && File::open(library).and_then(read).is_ok() && head == *b"\x7fELF\x02"
}

/// Every library of the running driver's version, with its links. Going by version keeps up with
/// new libraries, and passes over the decoy copies of libcuda in CUDA toolkits.
pub fn libraries(site: &Site, found: &Found) -> Result<Libraries> {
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
    let cuda = candidates
        .map(|file| path::resolve(&file).real)
        .find(|file| path::name(file) == cuda_name && is_64_bit(file))
        .ok_or_else(|| lacking(beside_nvml, &cuda_name))?;

    let mut folders = vec![path::parent(&cuda), beside_nvml];
    // Debian keeps what several versions would fight over in `nvidia/current`, and the rest above.
    folders.extend(
        cuda.ancestors().skip(2).take(1).filter(|it| it.ends_with("nvidia")).map(path::parent),
    );
    folders.dedup();
    let mut entries = BTreeMap::new();
    let is_nvidias =
        |entry: &PathBuf| ["cuda", "nv"].iter().any(|it| path::name(entry).contains(it));
    for entry in folders.iter().rev().flat_map(|folder| tree::children_if_any(folder)) {
        if !path::name(&entry).ends_with(&suffix) && !is_nvidias(&entry) {
            continue;
        }
        let real = path::resolve(&entry).real;
        let name = path::name(&real).to_owned();
        if (name.ends_with(&suffix) || name.starts_with("libnvidia-nvvm70.so.")) && is_64_bit(&real)
        {
            entries.insert(path::name(&entry).to_owned(), MountKind::Symlink(name.clone().into()));
            entries.insert(name, MountKind::ReadOnly(real));
        }
    }
    entries.entry(nvml_name.clone()).or_insert_with(|| MountKind::ReadOnly(found.library.clone()));
    for (link, library) in [
        ("libcuda.so", &cuda_name),
        ("libcuda.so.1", &cuda_name),
        ("libnvidia-ml.so.1", &nvml_name),
    ] {
        entries.insert(link.to_owned(), MountKind::Symlink(library.into()));
    }
    let mount = |(name, kind)| Mount::new(Path::new(LIBRARIES).join(name), kind);
    Ok(Libraries { mounts: entries.into_iter().map(mount).collect(), cuda })
}

/// WSL2's libraries carry no version. They load the Windows driver from its own path under
/// `/usr/lib/wsl`, so all of that stays where it is.
fn of_windows<'a>(searched: impl Iterator<Item = &'a Path>) -> Result<Libraries> {
    let own = Path::new(WSL).join("lib");
    let folders = std::iter::once(own.clone()).chain(searched.map(PathBuf::from));
    let link = folders.map(|folder| folder.join("libcuda.so.1")).find(|file| is_64_bit(file));
    let cuda = path::resolve(&link.ok_or_else(|| lacking(&own, "libcuda.so.1"))?).real;
    let whole = Path::new(WSL).is_dir().then(|| Mount::new(WSL, MountKind::ReadOnly(WSL.into())));
    let loaders = ["libcuda.so", "libcuda.so.1"].map(|name| (name, cuda.clone()));
    let nvml = ("libnvidia-ml.so.1", cuda.with_file_name("libnvidia-ml.so.1"));
    let links = loaders.into_iter().chain([nvml]).filter(|(_, file)| file.exists());
    let links = links
        .map(|(name, file)| Mount::new(Path::new(LIBRARIES).join(name), MountKind::Symlink(file)));
    Ok(Libraries { mounts: whole.into_iter().chain(links).collect(), cuda })
}

fn lacking(folder: &Path, library: &str) -> Error {
    Error::host(format!("the driver in {} lacks {library}", folder.display()))
        .cure("install the driver's compute libraries, in the version of its kernel module")
}

pub fn nvidia_smi(site: &Site) -> Option<Mount> {
    let found = site.programs.iter().map(|it| it.join("nvidia-smi")).find(|file| file.is_file())?;
    let source = MountKind::ReadOnly(path::resolve(&found).real);
    Some(Mount::new(Path::new(PROGRAMS).join("nvidia-smi"), source))
}
