//! make's rule for a build product that sealrun did not build: it must not be older than any source
//! that can have gone into it.

mod generated;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

pub use self::generated::says_it_is_generated;
use crate::commit::Commit;
use files::{FileStamp, path};

/// Languages in which any source may go into any product.
struct Family {
    products: &'static [&'static str],
    /// The sources that are compiled one by one.
    units: &'static [&'static str],
    /// The sources that other sources include.
    headers: &'static [&'static str],
}

/// The place in `FAMILIES` of the languages that compile to machine code.
const NATIVE: usize = 0;
const FAMILIES: [Family; 2] = [
    Family {
        products: &["so", "a", "o", "node", "wasm", "ptx", "cubin", "fatbin"],
        units: &[
            "c", "cc", "cpp", "cxx", "c++", "cu", "hip", "pyx", "rs", "go", "zig", "f", "for",
            "f77", "f90", "f95", "f03", "pyf", "s", "asm", "i",
        ],
        headers: &["h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "ipp", "tpp", "pxd", "pxi"],
    },
    Family { products: &["jar", "class"], units: &["java", "kt", "scala"], headers: &[] },
];

/// Sources in these go only into the products beside them.
const SIDE_FOLDERS: [&str; 9] =
    ["test", "tests", "testing", "doc", "docs", "example", "examples", "benchmarks", "benches"];

/// The files that make a folder a Python project of its own.
pub const PROJECT_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];

pub struct Product<'a> {
    /// Its path in the checkout, or the path that it would have if it were built in place.
    pub name: &'a Path,
    /// Where it can be read.
    pub place: &'a Path,
}

/// The part of a file's name before the first dot.
fn stem(file: &Path) -> &str {
    path::name(file).split('.').next().unwrap_or_default()
}

/// In lower case. A template has the ending of what it is a template for.
fn ending(file: &Path) -> String {
    let name = path::name(file);
    let name = [".in", ".tp", ".src"].iter().find_map(|it| name.strip_suffix(it)).unwrap_or(name);
    name.rsplit_once('.').map_or(String::new(), |(_, ending)| ending.to_lowercase())
}

/// An mtime in the future would keep a source newer than every build, so the ctime caps it.
fn written_at(file: &Path) -> Option<SystemTime> {
    let metadata = fs::metadata(file).ok()?;
    Some(metadata.modified().ok()?.min(FileStamp::of(&metadata).changed()))
}

pub fn is_on_the_side(file: &Path, root: &Path) -> bool {
    side_folder(file, root).is_some()
}

fn side_folder<'a>(file: &'a Path, root: &Path) -> Option<&'a Path> {
    let mut folders = file.ancestors().skip(1).take_while(|it| it.starts_with(root) && *it != root);
    folders.find(|folder| SIDE_FOLDERS.contains(&path::name(folder)))
}

/// The names of the extension modules among `products`. A module's own source goes into no other.
pub fn module_names<'a>(products: impl IntoIterator<Item = &'a Path>) -> BTreeSet<String> {
    let modules =
        products.into_iter().filter(|it| it.extension().is_some_and(|ending| ending == "so"));
    modules.map(stem).filter(|name| !name.starts_with("lib")).map(String::from).collect()
}

/// If a build tool keeps its notes in `file`: the folder of whose products that tool knows exactly
/// when they are out of date. A run that opens the file has had the tool look at them.
pub fn folder_checked_through(file: &Path) -> Option<&Path> {
    const NOTES: [&str; 4] = [".cargo-lock", "build.ninja", "CMakeFiles", "maven-status"];
    file.ancestors().find(|part| NOTES.contains(&path::name(part)))?.parent()
}

impl Product<'_> {
    fn family(&self) -> Option<usize> {
        let own = ending(self.name);
        let by_name = FAMILIES.iter().position(|family| family.products.contains(&&*own));
        by_name
            .or_else(|| if files::head(self.place, 4) == b"\x7fELF" { Some(NATIVE) } else { None })
    }
}

type DatedFile = (SystemTime, PathBuf);

/// The newest file is first in each list.
struct FamilySources {
    units: Vec<DatedFile>,
    headers: Vec<DatedFile>,
    units_by_stem: HashMap<String, Vec<PathBuf>>,
}

/// The commit's sources, of which each list is made only once it is needed.
pub struct SourceIndex<'a> {
    root: &'a Path,
    commit: &'a dyn Commit,
    compiled: [OnceLock<FamilySources>; 2],
    projects: OnceLock<BTreeSet<PathBuf>>,
    by_name: OnceLock<generated::NameIndex>,
}

impl<'a> SourceIndex<'a> {
    pub fn new(root: &'a Path, commit: &'a dyn Commit) -> Self {
        Self {
            root,
            commit,
            compiled: Default::default(),
            projects: OnceLock::new(),
            by_name: OnceLock::new(),
        }
    }

    /// The committed files that have the same name as `file`, in any folder.
    pub fn with_name_of(&self, file: &Path) -> &[PathBuf] {
        self.by_name().with_name(path::name(file))
    }

    fn written_at(&self, source: &Path) -> Option<SystemTime> {
        written_at(&self.commit.place_of(source))
    }

    fn by_name(&self) -> &generated::NameIndex {
        self.by_name
            .get_or_init(|| generated::NameIndex::new(self.root, self.commit.files(&|_| true)))
    }

    /// A source that is newer than `product`. None also for a file that is no build product.
    /// `modules` are the [`module_names`] of the products that were built with it.
    pub fn newer_source(&self, product: &Product, modules: &BTreeSet<String>) -> Option<PathBuf> {
        let built = written_at(product.place)?;
        let Some(family) = product.family() else {
            let sources = generated::sources(product, || self.by_name());
            return sources.into_iter().find(|source| self.written_at(source) > Some(built));
        };
        // Cython and mypyc compile plain modules too.
        let module = product.name.with_file_name(format!("{}.py", stem(product.name)));
        if path::name(product.name).contains(".cpython-")
            && self.commit.has(&module)
            && self.written_at(&module) > Some(built)
        {
            return Some(module);
        }
        let FamilySources { units, headers, .. } = self.family(family);
        // An object file is compiled from one source, and there may be thousands of each.
        let units = if ending(product.name) == "o" { &[][..] } else { units };
        let is_newer = |(time, _): &&DatedFile| *time > built;
        let units = units.iter().take_while(is_newer).filter(|(_, it)| !modules.contains(stem(it)));
        let mut newer = units.chain(headers.iter().take_while(is_newer)).map(|(_, file)| file);
        let other = || newer.find(|source| !self.lies_apart(source, product)).cloned();
        self.newer_namesake(product).or_else(other)
    }

    /// A newer source with the product's own name, as `fast.c` has that of `_fast.so` and `libfast.so`.
    /// Nothing else counts for a file outside the checkout, since most have nothing to do with the commit.
    pub fn newer_namesake(&self, product: &Product) -> Option<PathBuf> {
        let (family, built) = (self.family(product.family()?), written_at(product.place)?);
        let own = stem(product.name).trim_start_matches('_');
        let names = [own, own.strip_prefix("lib").unwrap_or(own)];
        let namesakes =
            names.into_iter().filter_map(|name| family.units_by_stem.get(name)).flatten();
        let nearest = generated::nearest(product, namesakes);
        nearest.into_iter().find(|source| self.written_at(source) > Some(built))
    }

    fn family(&self, family: usize) -> &FamilySources {
        self.compiled[family].get_or_init(|| {
            let dated = |endings: &[&str]| {
                let files =
                    self.commit.files(&|file| endings.contains(&&*ending(file))).into_iter();
                let mut dated =
                    Vec::from_iter(files.filter_map(|file| Some((self.written_at(&file)?, file))));
                dated.sort_by(|a, b| b.cmp(a));
                dated
            };
            let (units, headers) = (dated(FAMILIES[family].units), dated(FAMILIES[family].headers));
            let mut units_by_stem: HashMap<_, Vec<_>> = HashMap::new();
            for (_, file) in &units {
                units_by_stem
                    .entry(stem(file).trim_start_matches('_').to_owned())
                    .or_default()
                    .push(file.clone());
            }
            FamilySources { units, headers, units_by_stem }
        })
    }

    /// Whether `source` belongs to the tests, the examples or another project, and `product` does not.
    fn lies_apart(&self, source: &Path, product: &Product) -> bool {
        let projects = self.projects.get_or_init(|| {
            let files = self.commit.files(&|file| PROJECT_FILES.contains(&path::name(file)));
            files.iter().map(|file| path::parent(file).to_owned()).collect()
        });
        let project_of = |file: &Path| file.ancestors().find_map(|folder| projects.get(folder));
        let is_apart = |folder: &Path| !product.name.starts_with(folder);
        side_folder(source, self.root).is_some_and(is_apart)
            || project_of(product.name).is_some()
                && project_of(source).is_some_and(|it| is_apart(it))
    }
}
