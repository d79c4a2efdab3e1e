//! make's rule for a build product that sealrun did not build: it must not be older than any source
//! that can have gone into it.

mod generated;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use self::generated::says_it_is_generated;
use crate::packages::Commit;
use files::{FileStamp, path};

/// Languages in which any source may go into any product.
struct Family {
    products: &'static [&'static str],
    /// The sources that are compiled one by one.
    units: &'static [&'static str],
    /// The sources that other sources include.
    headers: &'static [&'static str],
}

const NATIVE: Family = Family {
    products: &["so", "a", "o", "node", "wasm", "ptx", "cubin", "fatbin"],
    units: &[
        "c", "cc", "cpp", "cxx", "c++", "cu", "hip", "pyx", "rs", "go", "zig", "f", "for", "f77",
        "f90", "f95", "f03", "pyf", "s", "asm", "i",
    ],
    headers: &["h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "ipp", "tpp", "pxd", "pxi"],
};
const JVM: Family =
    Family { products: &["jar", "class"], units: &["java", "kt", "scala"], headers: &[] };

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
fn written_at(metadata: &Metadata) -> SystemTime {
    let changed = FileStamp::of(metadata).changed();
    metadata.modified().map_or(changed, |modified| modified.min(changed))
}

pub fn is_on_the_side(file: &Path, root: &Path) -> bool {
    side_folder(file, root).is_some()
}

fn side_folder<'a>(file: &'a Path, root: &Path) -> Option<&'a Path> {
    let mut folders = file.ancestors().skip(1).take_while(|it| it.starts_with(root) && *it != root);
    folders.find(|folder| SIDE_FOLDERS.contains(&path::name(folder)))
}

impl Product<'_> {
    fn family(&self) -> Option<&'static Family> {
        if JVM.products.contains(&&*ending(self.name)) {
            return Some(&JVM);
        }
        let is_native = NATIVE.products.contains(&&*ending(self.name))
            || files::head(self.place, 4) == b"\x7fELF";
        if is_native { Some(&NATIVE) } else { None }
    }

    /// Whether `source` has this product's name, as `fast.c` has that of `libfast.so`.
    fn is_named_after(&self, source: &Path) -> bool {
        same_name(stem(self.name), stem(source))
    }

    /// The sources of its family, apart from those that evidently belong to something else.
    fn compiled_from(
        &self,
        family: &Family,
        root: &Path,
        commit: &dyn Commit,
        others: &[&Path],
    ) -> Vec<PathBuf> {
        let is_unit = |file: &Path| family.units.contains(&&*ending(file));
        let mut sources =
            commit.files(&|file| is_unit(file) || family.headers.contains(&&*ending(file)));
        // Cython and mypyc compile plain modules too.
        let module = self.name.with_file_name(format!("{}.py", stem(self.name)));
        if path::name(self.name).contains(".cpython-") && commit.has(&module) {
            sources.push(module);
        }
        let projects = commit.files(&|file| PROJECT_FILES.contains(&path::name(file)));
        let projects: BTreeSet<_> = projects.iter().map(|file| path::parent(file)).collect();
        // An extension module's own source goes into no other product.
        let modules =
            others.iter().filter(|other| ending(other) == "so" && !stem(other).starts_with("lib"));
        let other_names: BTreeSet<_> = modules.map(|other| stem(other)).collect();
        let is_in_a_project = self.name.ancestors().any(|folder| projects.contains(folder));
        sources.retain(|source| {
            let is_apart = |folder: &Path| !self.name.starts_with(folder);
            let project = source.ancestors().find(|folder| projects.contains(folder));
            let belongs_elsewhere = side_folder(source, root).is_some_and(is_apart)
                || is_in_a_project && project.is_some_and(is_apart)
                || is_unit(source) && other_names.contains(stem(source));
            self.is_named_after(source) || !belongs_elsewhere
        });
        sources
    }

    /// The newest of the commit's sources that is newer than this. `others` are the products that
    /// were built with it. None also for a file that is no build product.
    pub fn newer_source(
        &self,
        root: &Path,
        commit: &dyn Commit,
        others: &[&Path],
    ) -> Option<PathBuf> {
        let sources = match self.family() {
            Some(family) => self.compiled_from(family, root, commit, others),
            None => generated::sources(self, root, commit),
        };
        self.newest_of(sources)
    }

    /// The same for a file outside the checkout. Most of those have nothing to do with the commit, so
    /// only a source with the product's own name counts.
    pub fn newer_namesake(&self, commit: &dyn Commit) -> Option<PathBuf> {
        let family = self.family()?;
        let is_source =
            |file: &Path| self.is_named_after(file) && family.units.contains(&&*ending(file));
        self.newest_of(commit.files(&is_source))
    }

    fn newest_of(&self, sources: Vec<PathBuf>) -> Option<PathBuf> {
        let built = written_at(&fs::metadata(self.place).ok()?);
        let dated = sources
            .into_iter()
            .filter_map(|source| Some((written_at(&fs::metadata(&source).ok()?), source)));
        dated.filter(|(time, _)| *time > built).max().map(|(_, source)| source)
    }
}

fn same_name(product: &str, source: &str) -> bool {
    let plain = |name: &'_ str| name.trim_start_matches('_').to_owned();
    plain(product) == plain(source) || product.strip_prefix("lib") == Some(source)
}
