//! Finds the installed packages that the project's code needs, of those that no lock file has.
//!
//! Only modules that the run loaded count, on both sides of an import.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::installed::{EnvironmentPlace, Installed};
use super::needs::{ProjectModule, dotted, required_imports, top_level, with_packages};
use super::statements::{ImportNeed, ModuleImports};
use crate::{layout, pytest};
use common::{Result, parallel};
use files::{OrCannot, path};

/// What one run loaded, by the host's paths.
pub struct LoadedModules {
    pub files: Vec<PathBuf>,
    /// The files in which tests were collected, from pytest's root folder.
    pub test_files: HashSet<PathBuf>,
}

/// The path of `file` from its site folder, if it lies in one.
fn in_site(file: &Path) -> Option<&Path> {
    file.strip_prefix(layout::site_around(file)?).ok()
}

impl LoadedModules {
    /// A line for each of the `unlocked` packages that the project's code cannot do without. `own`
    /// are the installed copies of the project.
    pub fn unlocked_imports(
        &self,
        locked: &[&Installed],
        unlocked: &[&Installed],
        own: &[&Installed],
        place: &EnvironmentPlace,
    ) -> Result<Vec<String>> {
        if unlocked.is_empty() {
            return Ok(Vec::new());
        }
        let in_sites: HashMap<&Path, &Path> =
            self.files.iter().filter_map(|file| Some((in_site(file)?, &**file))).collect();
        let mut suspects = HashMap::new();
        for installed in unlocked {
            for file in loaded_of(installed, &in_sites)? {
                suspects.insert(dotted(file), &installed.distribution);
            }
        }
        if suspects.is_empty() {
            return Ok(Vec::new());
        }
        let modules = self.project_modules(own, &in_sites, place)?;
        let loaded: HashSet<_> = in_sites.keys().map(|file| dotted(file)).collect();
        let mut needed = BTreeMap::new();
        for (module, name) in required_imports(&modules) {
            // Several packages may share a namespace, so the innermost module decides.
            if let Some(name) = with_packages(name).find(|name| loaded.contains(*name))
                && suspects.contains_key(name)
            {
                needed.entry(name.to_owned()).or_insert(&module.file);
            }
        }
        // Two distributions may have one module, as OpenCV's do.
        for installed in locked.iter().chain(own) {
            if needed.is_empty() {
                break;
            }
            for file in loaded_of(installed, &in_sites)? {
                needed.remove(&dotted(file));
            }
        }
        let by_package: BTreeMap<_, _> =
            needed.iter().map(|(name, file)| (&suspects[name].name, file.display())).collect();
        Ok(by_package.iter().map(|(name, file)| format!("{name}: {file} imports it")).collect())
    }

    fn is_of_tests(&self, file: &Path) -> bool {
        let name = path::name(file);
        let has_test_word = |part: &str| {
            part.split(['_', '-', '.'])
                .any(|word| tools::TEST_FOLDERS.contains(&&*word.to_lowercase()))
        };
        let mut endings = file.ancestors().filter_map(|above| file.strip_prefix(above).ok());
        pytest::is_test_file(name)
            || name.ends_with("_test.py")
            || path::parent(file).iter().any(|folder| has_test_word(&path::text(folder)))
            || endings.any(|ending| self.test_files.contains(ending))
    }

    /// The loaded modules of the checkout, and of its installed copies, apart from the tests'.
    fn project_modules(
        &self,
        own: &[&Installed],
        in_sites: &HashMap<&Path, &Path>,
        place: &EnvironmentPlace,
    ) -> Result<Vec<ProjectModule>> {
        let mut files = BTreeMap::new();
        for file in &self.files {
            if place.is_of_project(file) && in_site(file).is_none() {
                files.insert(file.strip_prefix(place.checkout).unwrap_or(file), &**file);
            }
        }
        for installed in own {
            files.extend(loaded_of(installed, in_sites)?.into_iter().map(|it| (it, in_sites[it])));
        }
        files.retain(|name, _| path::name(name).ends_with(".py") && !self.is_of_tests(name));
        let files =
            Vec::from_iter(files.iter().map(|(name, file)| (*name, (place.readable)(file))));
        let read = parallel::map(&files, 32, |(file, readable)| match fs::read(readable) {
            // A test may write a module, import it and remove it again.
            Err(error) if files::tree::is_absence(&error) => Ok(ModuleImports::default()),
            source => Ok(ModuleImports::of(&source.cannot_at("read", file)?)),
        });
        let mut modules = Vec::new();
        for ((file, _), found) in files.into_iter().zip(read) {
            let found: Result<ModuleImports> = found;
            let module = ProjectModule { file: file.to_owned(), name: dotted(file), found: found? };
            // Fixtures and helpers may have any name.
            let is_runner = |name| ["pytest", "_pytest"].contains(&top_level(name));
            let mut at_top = module.found.imports.iter().filter(|it| it.need == ImportNeed::Always);
            if !at_top.any(|import| is_runner(&import.name)) {
                modules.push(module);
            }
        }
        Ok(modules)
    }
}

/// Those of the files `in_sites` that `installed` put there.
fn loaded_of<'a>(
    installed: &Installed,
    in_sites: &HashMap<&'a Path, &Path>,
) -> Result<Vec<&'a Path>> {
    let (mut found, mut has_record) = (Vec::new(), false);
    installed.package.each_recorded(|name, _, _| {
        has_record = true;
        found.extend(in_sites.get_key_value(Path::new(name)).map(|(file, _)| *file));
    })?;
    if !has_record {
        let names = installed.package.read("top_level.txt")?;
        let names = String::from_utf8_lossy(&names);
        let is_its = |file: &&Path| names.lines().any(|name| name == top_level(&dotted(file)));
        found.extend(in_sites.keys().copied().filter(is_its));
    }
    Ok(found)
}
