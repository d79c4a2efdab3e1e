//! Finds which repositories a suite wants from the cache, and which of those the cache lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::KINDS;
use common::shell_word;
use files::{path, tree};
use model::expect::split_hash;

const USUAL_REVISION: &str = "main";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WantedRepository {
    pub name: String,
    /// `model`, `dataset`, `space` or `kernel`. None where a pattern leaves that open.
    pub kind: Option<String>,
    /// None where a pattern leaves that open.
    pub revision: Option<String>,
    /// The files that are known to be needed.
    pub files: BTreeSet<String>,
    /// Whether `expect.reads` lists them, so that no others are needed.
    pub is_listed: bool,
}

/// `reads` is `expect.reads`, and `output` is what a run that went wrong printed.
pub fn wanted(reads: &[String], output: &str) -> Vec<WantedRepository> {
    let mut asked = joined(looked_up(output));
    let listed = joined(reads.iter().filter_map(|entry| in_pattern(entry)));
    for listed in listed {
        let is_same = |it: &&mut WantedRepository| {
            it.name == listed.name && (listed.revision.is_none() || listed.revision == it.revision)
        };
        match asked.iter_mut().find(is_same) {
            Some(known) => {
                known.files.extend(listed.files);
                known.is_listed = listed.is_listed;
            }
            None => asked.push(listed),
        }
    }
    asked
}

/// One for each repository and revision.
fn joined(all: impl IntoIterator<Item = WantedRepository>) -> Vec<WantedRepository> {
    let mut joined = BTreeMap::new();
    for one in all {
        let key = (one.name.clone(), one.kind.clone(), one.revision.clone());
        let known = joined.entry(key).or_insert_with(|| one.clone());
        known.is_listed &= one.is_listed;
        known.files.extend(one.files);
    }
    joined.into_values().collect()
}

/// The look-ups that failed. A traceback also shows source and docstrings, whose URLs do not count.
fn looked_up(output: &str) -> Vec<WantedRepository> {
    static FORMS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let kinds = KINDS.join("|");
        let name = r"(?<name>\w[\w.-]*(?:/[\w.-]+)?)";
        let (revision, file) = (r"(?<revision>\w[\w.%+-]*)", r"(?<file>\w[\w./+-]*)");
        let failed = r"(?:(?:Cannot reach|while requesting [A-Z]+) https?://[\w.:-]+|with url: )";
        [
            format!(
                r"\(repo_id: {name}, repo_type: (?<kind>{kinds}), revision: (?<revision>\w[\w./+-]*), filename: (?:None|{file})\)"
            ),
            format!(r"{failed}/(?:(?<kind>{kinds})s/)?{name}/resolve/{revision}/{file}"),
            format!(r"{failed}/api/(?<kind>{kinds})s/{name}/(?:revision|tree)/{revision}"),
        ]
        .map(|form| Regex::new(&format!("(?-u){form}")).expect("valid"))
    });
    let mut found = Vec::new();
    // A runner shortens a long value with dots.
    for parts in
        FORMS.iter().flat_map(|it| it.captures_iter(output)).filter(|it| !it[0].contains(".."))
    {
        found.push(WantedRepository {
            name: parts["name"].to_owned(),
            kind: Some(parts.name("kind").map_or("model", |kind| kind.as_str()).to_owned()),
            revision: Some(parts["revision"].replace("%2F", "/")),
            files: BTreeSet::from_iter(parts.name("file").map(|file| file.as_str().to_owned())),
            is_listed: false,
        });
    }
    found
}

/// Reads an entry such as `*--OWNER--NAME/snapshots/*/FILE@HASH`.
fn in_pattern(entry: &str) -> Option<WantedRepository> {
    let (folder, below) = split_hash(entry).0.split_once("/snapshots/")?;
    let (kind, name) = path::name(Path::new(folder)).split_once("--")?;
    let (revision, file) = below.split_once('/').unwrap_or((below, "*"));
    let plain = |part: &str| if part.contains('*') { None } else { Some(part.to_owned()) };
    Some(WantedRepository {
        name: plain(name)?.replace("--", "/"),
        kind: KINDS.iter().find(|it| kind.ends_with(&format!("{it}s"))).map(|it| (*it).to_owned()),
        revision: plain(revision),
        files: BTreeSet::from_iter(plain(file)),
        is_listed: plain(file).is_some(),
    })
}

impl WantedRepository {
    pub fn revision(&self) -> &str {
        self.revision.as_deref().unwrap_or(USUAL_REVISION)
    }

    /// Whether the folder `cache` has the revision, with each file that the server has too.
    pub fn is_in(&self, cache: &Path) -> bool {
        let mut kinds = KINDS.iter().filter(|it| self.kind.as_ref().is_none_or(|own| own == *it));
        kinds.any(|kind| {
            let folder = cache.join(format!("{kind}s--{}", self.name.replace('/', "--")));
            let commits = match &self.revision {
                Some(revision) => {
                    let commit = files::head(&folder.join("refs").join(revision), 100);
                    vec![revision.into(), path::from_bytes(commit.trim_ascii())]
                }
                None => tree::children_if_any(&folder.join("snapshots"))
                    .iter()
                    .map(|snapshot| path::name(snapshot).into())
                    .collect(),
            };
            commits.iter().filter(|commit| !commit.as_os_str().is_empty()).any(|commit| {
                let places = ["snapshots", ".no_exist"].map(|it| folder.join(it).join(commit));
                let has = |file: &String| places.iter().any(|it| it.join(file).exists());
                places[0].is_dir() && self.files.iter().all(has)
            })
        })
    }

    /// The words after `hf` that fetch it.
    pub fn download_arguments(&self) -> String {
        let mut words = vec!["download", &self.name];
        if self.is_listed {
            words.extend(self.files.iter().map(String::as_str));
        }
        if let Some(kind) = &self.kind
            && kind != "model"
        {
            words.extend(["--repo-type", kind]);
        }
        words.extend(["--revision", self.revision()]);
        Vec::from_iter(words.into_iter().map(shell_word)).join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(reads: &[&str], output: &str) -> String {
        let reads = Vec::from_iter(reads.iter().map(|entry| (*entry).to_owned()));
        let found = wanted(&reads, output);
        Vec::from_iter(found.iter().map(WantedRepository::download_arguments)).join("; ")
    }

    #[test]
    fn each_failed_look_up_gives_its_command() {
        #[rustfmt::skip]
        let rows = [
            ("Cannot reach https://huggingface.co/a/b-1.0/resolve/main/config.json: offline mode", "download a/b-1.0 --revision main"),
            ("Cannot reach https://huggingface.co/api/models/a/b/revision/v1.0: offline", "download a/b --revision v1.0"),
            ("'no name' thrown while requesting HEAD https://hf.example/gpt2/resolve/refs%2Fpr%2F1/x.bin", "download gpt2 --revision refs/pr/1"),
            ("Max retries exceeded with url: /datasets/a/b/resolve/abc/x.csv (Caused", "download a/b --repo-type dataset --revision abc"),
            ("(repo_id: a/b, repo_type: model, revision: v2, filename: None)", "download a/b --revision v2"),
            ("(repo_id: a/b, repo_type: kernel, revision: v2, filename: None)", "download a/b --repo-type kernel --revision v2"),
            (">>> url = 'https://huggingface.co/a/b/resolve/main/x.bin'", ""),
            ("Cannot reach https://huggingface.co/a/lo...ng/resolve/main/x.bin", ""),
            ("(repo_id: {repo_id}, repo_type: {repo_type}, revision: {revision}, filename: x)", ""),
        ];
        for (output, expected) in rows {
            assert_eq!(commands(&[], output), expected, "{output}");
        }
    }

    #[test]
    fn the_reads_name_the_files_and_a_look_up_the_revision() {
        let reads =
            ["*--a--b/snapshots/*/w.bin@0123456789ab", "*--a--b/snapshots/*/x y.json", "m/w.pt"];
        assert_eq!(commands(&reads, ""), "download a/b w.bin 'x y.json' --revision main");
        let output = "(repo_id: a/b, repo_type: model, revision: v2, filename: w.bin)";
        assert_eq!(commands(&reads, output), "download a/b w.bin 'x y.json' --revision v2");
        assert_eq!(
            commands(&["~/hub/datasets--a--b/snapshots/abc/*.csv", "*--a--*/snapshots/*/x"], ""),
            "download a/b --repo-type dataset --revision abc"
        );
    }
}
