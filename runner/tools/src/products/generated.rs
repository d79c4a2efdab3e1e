//! Finds the sources of a file that a program wrote from other files, such as `api_pb2.py`.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::{Product, ending, is_on_the_side, stem};
use common::text::without_bom;
use files::path;

/// The endings of code. Any other file is data, whose age says nothing.
const CODE: [&str; 10] = ["py", "pyi", "js", "mjs", "cjs", "c", "cpp", "h", "mo", "qm"];
/// The endings of the files from which generators write code.
const DEFINITIONS: [&str; 10] =
    ["proto", "thrift", "fbs", "capnp", "ui", "qrc", "y", "l", "g4", "i"];
/// The endings of the other files that exist only to be turned into one with their name.
const TEMPLATES: [&str; 11] =
    ["po", "lark", "pyx", "ts", "tsx", "coffee", "in", "j2", "jinja", "tmpl", "template"];
/// What generators add to the name of their input.
const SUFFIXES: [&str; 7] = ["_pb2_grpc", "_pb2", "_grpc_pb", "_pb", "_generated", "_gen", "_rc"];
const PROSE: [&str; 2] = ["md", "rst"];
/// In bytes. A generator says in its first lines that it wrote the file.
const HEADER: u64 = 600;
const LARGEST_SCRIPT: u64 = 1 << 20;

/// The commit's files, by the names through which a generated file leads to them.
#[derive(Default)]
pub struct NameIndex {
    by_name: HashMap<String, Vec<PathBuf>>,
    by_stem: HashMap<String, Vec<PathBuf>>,
    /// The makefiles, and the scripts whose paths suggest that they generate something.
    scripts: Vec<PathBuf>,
    /// The generators and their inputs. Any of them counts where nothing leads to one.
    generators: Vec<PathBuf>,
    /// For the name of a file, the scripts in whose text it stands.
    mentions: OnceLock<HashMap<String, Vec<PathBuf>>>,
}

pub fn sources<'a>(product: &Product, index: impl Fn() -> &'a NameIndex) -> Vec<PathBuf> {
    // A version comes from git's history, and not from a file.
    let is_version = stem(product.name).trim_matches('_').ends_with("version");
    if is_version || !CODE.contains(&&*ending(product.name)) {
        return Vec::new();
    }
    let (index, is_declared) = (index(), says_it_is_generated(product.place));
    let mut sources = [index.namesakes(product, is_declared), index.originals(product)].concat();
    if is_declared {
        sources.extend(index.named_in(&header(product.place), product));
    }
    // protoc reads only the definition, while any other generator may be the project's own.
    if is_declared && !sources.iter().any(|source| ending(source) == "proto") {
        sources.extend(index.through_scripts(product));
    }
    if sources.is_empty() && (is_declared || stem(product.name).contains("_pb2")) {
        sources.clone_from(&index.generators);
    }
    sources
}

/// The comments at the start of `file`.
fn header(file: &Path) -> String {
    let start = text_of(file, HEADER);
    Vec::from_iter(start.lines().filter(|line| line.starts_with(['#', '"', '\'', '/']))).join("\n")
}

pub fn says_it_is_generated(file: &Path) -> bool {
    let header = header(file).to_lowercase();
    header.contains("generated") || header.contains("do not edit")
}

fn text_of(file: &Path, length: u64) -> String {
    without_bom(&String::from_utf8_lossy(&files::head(file, length))).to_owned()
}

fn plain_stem(name: &str) -> String {
    name.trim_start_matches('_').replace('-', "_")
}

fn is_definition(file: &Path) -> bool {
    file.extension().is_some_and(|last| DEFINITIONS.iter().any(|it| last == *it))
}

fn is_makefile(file: &Path) -> bool {
    path::name(file).to_lowercase().ends_with("makefile") || ending(file) == "mk"
}

/// The words in `text` that look like the paths of files.
fn paths_in(text: &str) -> BTreeSet<&Path> {
    let words = text.split(|letter: char| !letter.is_alphanumeric() && !"._-/".contains(letter));
    let words =
        words.map(|word| Path::new(word.trim_end_matches('.').trim_start_matches(['.', '/'])));
    words.filter(|word| word.extension().is_some()).collect()
}

/// Those of `files` whose folders have the most in common with the product's, at either end.
pub fn nearest<'a>(
    product: &Product,
    files: impl Iterator<Item = &'a PathBuf> + Clone,
) -> Vec<PathBuf> {
    let in_common = |file: &Path| {
        let (own, other) = (path::parent(product.name).iter(), path::parent(file).iter());
        let same = |(a, b): &(_, _)| a == b;
        own.clone().zip(other.clone()).take_while(same).count()
            + own.rev().zip(other.rev()).take_while(same).count()
    };
    let most = files.clone().map(|file| in_common(file)).max();
    files.filter(|file| Some(in_common(file)) == most).cloned().collect()
}

impl NameIndex {
    pub fn new(root: &Path, files: Vec<PathBuf>) -> Self {
        let mut index = Self::default();
        for file in files {
            let name = path::name_from(root, &file).to_lowercase();
            let is_script = ["py", "sh", "js"].contains(&&*ending(&file))
                && ["gen", "build", "make", "script", "tool"]
                    .iter()
                    .any(|word| name.contains(word));
            if (is_script || is_makefile(&file)) && !is_on_the_side(&file, root) {
                index.scripts.push(file.clone());
            }
            let mut words = stem(&file).split(['_', '-']);
            let is_generator =
                is_script && words.any(|it| ["gen", "generate", "codegen"].contains(&it));
            if (is_generator || is_definition(&file)) && !is_on_the_side(&file, root) {
                index.generators.push(file.clone());
            }
            index.by_stem.entry(plain_stem(stem(&file))).or_default().push(file.clone());
            index.by_name.entry(path::name(&file).to_owned()).or_default().push(file);
        }
        index
    }

    pub fn with_name(&self, name: &str) -> &[PathBuf] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// The inputs with the product's name. Where it says that it is generated, any data may be one.
    fn namesakes(&self, product: &Product, is_declared: bool) -> Vec<PathBuf> {
        let own = stem(product.name);
        let name =
            plain_stem(SUFFIXES.iter().find_map(|suffix| own.strip_suffix(suffix)).unwrap_or(own));
        let is_input = |file: &&PathBuf| {
            let last = file.extension().map(path::text).unwrap_or_default();
            is_definition(file)
                || TEMPLATES.contains(&&*last)
                || is_declared && !CODE.contains(&&*last) && !PROSE.contains(&&*last)
        };
        nearest(product, self.by_stem.get(&name).into_iter().flatten().filter(is_input))
    }

    /// The committed file of which the product is a copy that differs, as `build/lib/pkg/a.py` may be.
    fn originals(&self, product: &Product) -> Vec<PathBuf> {
        let parts = Vec::from_iter(product.name.iter());
        if !parts.iter().any(|part| *part == "build" || *part == "dist") {
            return Vec::new();
        }
        let tail = PathBuf::from_iter(&parts[parts.len().saturating_sub(2)..]);
        let files =
            self.with_name(path::name(product.name)).iter().filter(|file| file.ends_with(&tail));
        let is_same = |file: &PathBuf| {
            text_of(file, LARGEST_SCRIPT) == text_of(product.place, LARGEST_SCRIPT)
        };
        if files.clone().any(is_same) { Vec::new() } else { files.cloned().collect() }
    }

    /// The committed files whose names stand in `text`.
    fn named_in(&self, text: &str, product: &Product) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for name in paths_in(text).into_iter().filter(|name| !PROSE.contains(&&*ending(name))) {
            found.extend(nearest(
                product,
                self.with_name(path::name(name)).iter().filter(|file| file.ends_with(name)),
            ));
        }
        found
    }

    /// The scripts that name the product, with the files that they or its make rules name in turn.
    fn through_scripts(&self, product: &Product) -> Vec<PathBuf> {
        let mentions = self.mentions.get_or_init(|| {
            let mut mentions: HashMap<_, Vec<_>> = HashMap::new();
            for script in &self.scripts {
                for name in paths_in(&text_of(script, LARGEST_SCRIPT)) {
                    mentions.entry(path::name(name).to_owned()).or_default().push(script.clone());
                }
            }
            mentions
        });
        let (own, mut sources) = (path::name(product.name), Vec::new());
        for script in mentions.get(own).into_iter().flatten() {
            let text = text_of(script, LARGEST_SCRIPT);
            if is_makefile(script) {
                let rules = text.lines().filter(|line| line.contains(own));
                sources.extend(rules.flat_map(|line| self.named_in(line, product)));
            } else {
                sources.extend(self.named_in(&text, product));
                sources.push(script.clone());
            }
        }
        sources
    }
}
