//! Finds the sources of a file that a program wrote from other files, such as `api_pb2.py`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Product, ending, is_on_the_side, stem};
use crate::packages::Commit;
use files::path;

/// The endings of code. Any other file is data, whose age says nothing.
const CODE: [&str; 10] = ["py", "pyi", "js", "mjs", "cjs", "c", "cpp", "h", "mo", "qm"];
/// The endings of the files that exist only to be turned into others.
const INPUTS: [&str; 21] = [
    "proto", "thrift", "fbs", "capnp", "ui", "qrc", "po", "y", "l", "g4", "lark", "i", "pyx", "ts",
    "tsx", "coffee", "in", "j2", "jinja", "tmpl", "template",
];
/// What generators add to the name of their input.
const SUFFIXES: [&str; 7] = ["_pb2_grpc", "_pb2", "_grpc_pb", "_pb", "_generated", "_gen", "_rc"];
const PROSE: [&str; 2] = ["md", "rst"];
/// In bytes. A generator says in its first lines that it wrote the file.
const HEADER: u64 = 600;
const LARGEST_SCRIPT: u64 = 1 << 20;

pub fn sources(product: &Product, root: &Path, commit: &dyn Commit) -> Vec<PathBuf> {
    // A version comes from git's history, and not from a file.
    if !CODE.contains(&&*ending(product.name))
        || stem(product.name).trim_matches('_').ends_with("version")
    {
        return Vec::new();
    }
    let is_declared = says_it_is_generated(product.place);
    let mut sources = namesakes(product, commit, is_declared);
    sources.extend(originals(product, commit));
    if is_declared {
        sources.extend(named_in(&header(product.place), product, commit));
    }
    // The definition of a message is compiled by itself, and any other generator is the project's own.
    if is_declared && !sources.iter().any(|source| ending(source) == "proto") {
        sources.extend(from_scripts(product, root, commit));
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
    String::from_utf8_lossy(&files::head(file, length)).into_owned()
}

/// Those of `files` that have the most of their path in common with the product.
fn nearest(product: &Product, mut files: Vec<PathBuf>) -> Vec<PathBuf> {
    let in_common = |file: &Path| {
        let (own, other) = (path::parent(product.name).iter(), path::parent(file).iter());
        let same = |(a, b): &(_, _)| a == b;
        own.clone().zip(other.clone()).take_while(same).count()
            + own.rev().zip(other.rev()).take_while(same).count()
    };
    let most = files.iter().map(|file| in_common(file)).max();
    files.retain(|file| Some(in_common(file)) == most);
    files
}

/// The inputs with the product's name. Where it says that it is generated, any data may be one.
fn namesakes(product: &Product, commit: &dyn Commit, is_declared: bool) -> Vec<PathBuf> {
    let own = stem(product.name);
    let name = SUFFIXES
        .iter()
        .find_map(|suffix| own.strip_suffix(suffix))
        .unwrap_or(own)
        .trim_start_matches('_');
    let is_input = |file: &Path| {
        let last = file.extension().map(path::text).unwrap_or_default();
        INPUTS.contains(&&*last)
            || is_declared && !CODE.contains(&&*last) && !PROSE.contains(&&*last)
    };
    let has_name = |file: &Path| {
        !name.is_empty() && stem(file).trim_start_matches('_').replace('-', "_") == name
    };
    nearest(product, commit.files(&|file| has_name(file) && is_input(file)))
}

/// The committed file of which the product is a copy that differs, as `build/lib/pkg/a.py` may be.
fn originals(product: &Product, commit: &dyn Commit) -> Vec<PathBuf> {
    let parts = Vec::from_iter(product.name.iter());
    let tail = PathBuf::from_iter(&parts[parts.len().saturating_sub(2)..]);
    let is_built = parts.iter().any(|part| *part == "build" || *part == "dist");
    let files = commit.files(&|file| is_built && file.ends_with(&tail));
    let is_same =
        |file: &PathBuf| text_of(file, LARGEST_SCRIPT) == text_of(product.place, LARGEST_SCRIPT);
    if files.iter().any(is_same) { Vec::new() } else { files }
}

/// The committed files whose names stand in `text`.
fn named_in(text: &str, product: &Product, commit: &dyn Commit) -> Vec<PathBuf> {
    let words = text.split(|letter: char| !letter.is_alphanumeric() && !"._-/".contains(letter));
    let words =
        words.map(|word| Path::new(word.trim_end_matches('.').trim_start_matches(['.', '/'])));
    let names: BTreeSet<_> = words.filter(|word| word.extension().is_some()).collect();
    let last_parts: BTreeSet<_> = names.iter().map(|name| path::name(name)).collect();
    let files = commit.files(&|file| last_parts.contains(path::name(file)));
    let mut found = Vec::new();
    for name in names {
        found.extend(nearest(
            product,
            files.iter().filter(|file| file.ends_with(name)).cloned().collect(),
        ));
    }
    found.retain(|file| !PROSE.contains(&&*ending(file)));
    found
}

/// The scripts and make rules that name the product, with the files that they name in turn.
fn from_scripts(product: &Product, root: &Path, commit: &dyn Commit) -> Vec<PathBuf> {
    let is_makefile =
        |file: &Path| path::name(file).to_lowercase().ends_with("makefile") || ending(file) == "mk";
    let is_script = |file: &Path| {
        let name = path::text(file).to_lowercase();
        ["py", "sh", "js"].contains(&&*ending(file))
            && ["gen", "build", "make", "script", "tool"].iter().any(|word| name.contains(word))
    };
    let mut sources = Vec::new();
    for file in commit.files(&|file| is_makefile(file) || is_script(file)) {
        let text = text_of(&file, LARGEST_SCRIPT);
        let mut lines =
            text.lines().filter(|line| line.contains(path::name(product.name))).peekable();
        if lines.peek().is_none() || is_on_the_side(&file, root) {
            continue;
        }
        if is_makefile(&file) {
            sources.extend(lines.flat_map(|line| named_in(line, product, commit)));
        } else {
            sources.extend(named_in(&text, product, commit));
            sources.push(file);
        }
    }
    sources
}
