//! Works out which of its imports a project cannot do without.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::statements::{ImportNeed, ModuleImports};
use files::path;

pub struct ProjectModule {
    /// From the checkout, or from the site folder for an installed copy.
    pub file: PathBuf,
    /// The same with dots, as `src.pkg.io`. Its true name is some ending of that.
    pub name: String,
    pub found: ModuleImports,
}

/// `a.b` for `a/b.py`, `a/b.abi3.so` and `a/b/__init__.py`.
pub fn dotted(file: &Path) -> String {
    let stem = path::name(file).split('.').next().unwrap_or_default();
    let module =
        if stem == "__init__" { path::parent(file).into() } else { file.with_file_name(stem) };
    path::text(module).replace('/', ".")
}

/// `name` and the packages around it, from the inside.
pub fn with_packages(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| Some(name.rsplit_once('.')?.0))
}

pub fn top_level(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}

impl ProjectModule {
    /// The name of what it imports as `name`, which may be relative.
    fn absolute(&self, name: &str) -> String {
        let rest = name.trim_start_matches('.');
        if rest == name {
            return name.to_owned();
        }
        let package = self.file.ancestors().nth(name.len() - rest.len()).unwrap_or(Path::new(""));
        path::text(package.join(rest)).replace('/', ".")
    }
}

/// The absolute imports that the project makes with no way to do without them.
pub fn required_imports(modules: &[ProjectModule]) -> Vec<(&ProjectModule, &str)> {
    let optional_modules = optional_modules(modules);
    // `if not HAS_TORCH: return` may come before an import in a function.
    let mut asked_for = HashSet::new();
    for ModuleImports { imports, probed } in modules.iter().map(|module| &module.found) {
        let optional = imports.iter().filter(|import| import.need == ImportNeed::Optional);
        asked_for.extend(optional.map(|import| &import.name).chain(probed).map(|it| top_level(it)));
    }
    let mut required = Vec::new();
    for (_, module) in modules.iter().enumerate().filter(|(at, _)| !optional_modules.contains(at)) {
        for import in &module.found.imports {
            let is_required = match import.need {
                ImportNeed::Always => true,
                ImportNeed::InFunction => !asked_for.contains(top_level(&import.name)),
                ImportNeed::Optional | ImportNeed::Never => false,
            };
            if is_required && !import.name.starts_with('.') {
                required.push((module, &*import.name));
            }
        }
    }
    required
}

/// The positions of the modules, by each name that they may be imported as. Any folder that is no
/// package may be on Python's path.
fn by_name(modules: &[ProjectModule]) -> HashMap<&str, Vec<usize>> {
    let packages: HashSet<_> = modules.iter().map(|module| &*module.name).collect();
    let mut found: HashMap<_, Vec<_>> = HashMap::new();
    for (at, ProjectModule { name, .. }) in modules.iter().enumerate() {
        found.entry(&**name).or_default().push(at);
        for folder in with_packages(name).filter(|folder| !packages.contains(folder)) {
            found.entry(&name[folder.len() + 1..]).or_default().push(at);
        }
    }
    found
}

/// The positions of the modules that the project reaches only through an optional import, as a
/// backend is.
fn optional_modules(modules: &[ProjectModule]) -> BTreeSet<usize> {
    let by_name = by_name(modules);
    let imported_by = |at: usize, needs: &[ImportNeed]| {
        let module: &ProjectModule = &modules[at];
        let mut found = Vec::new();
        for import in module.found.imports.iter().filter(|import| needs.contains(&import.need)) {
            let name = module.absolute(&import.name);
            found.extend(with_packages(&name).filter_map(|name| by_name.get(name)).flatten());
        }
        // The packages around a module are loaded before it is.
        found.retain(|other: &usize| {
            !with_packages(&module.name).any(|it| it == modules[*other].name)
        });
        found
    };
    let reached_from = |mut next: Vec<usize>| {
        let mut reached = BTreeSet::new();
        while let Some(at) = next.pop() {
            if reached.insert(at) {
                next.extend(imported_by(at, &[ImportNeed::Always, ImportNeed::InFunction]));
            }
        }
        reached
    };
    let all = 0..modules.len();
    let optional =
        reached_from(all.clone().flat_map(|at| imported_by(at, &[ImportNeed::Optional])).collect());
    let required = reached_from(all.filter(|at| !optional.contains(at)).collect());
    &optional - &required
}
