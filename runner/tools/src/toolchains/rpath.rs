//! Follows a program to the libraries that it finds by `RPATH`, in other installations.
//!
//! Spack and EasyBuild give each package a prefix of its own, and write the prefixes of its
//! dependencies into its binaries.

use std::fs::File;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH, SHT_DYNAMIC};
use elf::endian::AnyEndian;

use super::Search;
use files::{path, tree};
use model::plan::Access;

/// What a binary tells the dynamic loader.
#[derive(Default)]
struct Linkage {
    /// Its `RPATH` or `RUNPATH`, with `$ORIGIN` filled in.
    folders: Vec<PathBuf>,
    /// The names of the libraries that it needs.
    libraries: Vec<PathBuf>,
}

/// None for a file that is no ELF binary, or that has no search path of its own.
fn linkage(binary: &Path) -> Option<Linkage> {
    if !binary.is_file() {
        return None;
    }
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(binary).ok()?).ok()?;
    let entries: Vec<_> = elf.dynamic().ok()??.iter().collect();
    entries.iter().find(|entry| [DT_RPATH, DT_RUNPATH].contains(&entry.d_tag))?;

    let sections = elf.section_headers();
    let dynamic = sections.iter().find(|section| section.sh_type == SHT_DYNAMIC)?;
    let names = *sections.get(usize::try_from(dynamic.sh_link).ok()?)?;
    let names = elf.section_data_as_strtab(&names).ok()?;
    let origin = path::text(path::parent(binary));
    let expand = |text: &str| text.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
    let mut linkage = Linkage::default();
    for entry in entries {
        let text = || names.get(usize::try_from(entry.d_val()).ok()?).ok();
        match entry.d_tag {
            DT_NEEDED => linkage.libraries.extend(text().map(PathBuf::from)),
            DT_RPATH | DT_RUNPATH => {
                let folders = text()?.split(':').map(expand).map(PathBuf::from);
                linkage.folders.extend(folders.filter(|folder| folder.is_absolute()));
            }
            _ => {}
        }
    }
    Some(linkage)
}

impl Search<'_> {
    /// Shows the libraries that the program at the real path `program` loads from other prefixes.
    pub(super) fn show_libraries_of(&mut self, program: &Path) {
        let prefix = path::parent(path::parent(program));
        if !self.follow_rpath(program, prefix, &[]) {
            return;
        }
        // Python's own extension modules bring in the rest, such as OpenSSL and SQLite.
        for folder in tree::children_if_any(&prefix.join("lib")) {
            for module in tree::children_if_any(&folder.join("lib-dynload")) {
                self.follow_rpath(&module, prefix, &[]);
            }
        }
    }

    /// Shows what `binary` loads from outside `prefix`, and returns whether any search path leads
    /// there. `inherited` is the search path of what loaded `binary`, which applies to it too.
    pub(super) fn follow_rpath(
        &mut self,
        binary: &Path,
        prefix: &Path,
        inherited: &[PathBuf],
    ) -> bool {
        let Some(Linkage { folders, libraries }) = linkage(binary) else { return false };
        let mut leads_out = false;
        for folder in &folders {
            let real = path::resolve(folder).real;
            let is_in_system = ["/usr", "/lib", "/lib64"].iter().any(|top| real.starts_with(top));
            if !real.starts_with(prefix) && !is_in_system && real.is_dir() {
                leads_out = true;
                self.share(folder.clone(), Access::ReadOnly);
                self.show_package_tree(path::parent(&real));
            }
        }
        let searched = [&folders, inherited].concat();
        for name in libraries {
            let mut candidates = searched.iter().map(|folder| folder.join(&name));
            let Some(library) = candidates.find(|file| file.is_file()) else { continue };
            if self.visited.insert(library.clone()) {
                // A library may be a link into yet another prefix.
                self.share(library.clone(), Access::ReadOnly);
                leads_out |= self.follow_rpath(&path::resolve(&library).real, prefix, &searched);
            }
        }
        leads_out
    }

    /// If Spack or EasyBuild installed `prefix`, shows all that they installed beside it. Any
    /// extension module may lead there, and reading every module would take too long. Returns
    /// whether one of them did.
    pub(super) fn show_package_tree(&mut self, prefix: &Path) -> bool {
        let tree = if prefix.join(".spack").is_dir() {
            prefix.ancestors().find(|folder| folder.join(".spack-db").is_dir())
        } else if prefix.join("easybuild").is_dir() {
            // EasyBuild installs into software/NAME/VERSION.
            prefix.ancestors().find(|folder| folder.ends_with("software"))
        } else {
            return false;
        };
        self.share(tree.unwrap_or(prefix).to_owned(), Access::ReadOnly);
        true
    }
}
