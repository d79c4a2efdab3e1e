//! Finds the values that files of settings give to the declared secrets.
//!
//! A suite may load such a file by itself. So sealrun reads each small text file that the suite can
//! see and that git does not track, whatever its name and format. Only a project with secrets pays
//! for that.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use common::pattern::{PathPatterns, any_wildcard, wildcard};
use common::{Error, Result, parallel};
use files::{Walk, path, tree};
use model::config::Settings;
use model::policy::Policy;
use project::{Context, TOOLS};
use verdict::redact;

const LARGEST: u64 = 1 << 20;
const LONGEST_VALUE: usize = 16 << 10;
/// A folder with more files of one extension than this holds a data set.
const MOST_ALIKE: usize = 100;

pub fn values(context: &Context, settings: &Settings, policy: Policy) -> Result<BTreeSet<String>> {
    if settings.secrets.is_empty() {
        return Ok(BTreeSet::new());
    }
    let mut files = usual_env_files(context);
    for top in visible_places(context, settings, policy)? {
        add_candidates(top, context, &mut files);
    }
    files.retain(|file| !is_example(file));
    let found =
        parallel::map(&Vec::from_iter(files), 16, |file| values_in(file, &settings.secrets));
    Ok(found.into_iter().flatten().collect())
}

/// An example's values are placeholders, such as "test".
pub fn is_example(file: &Path) -> bool {
    ["example", "sample", "template"].iter().any(|it| path::name(file).contains(it))
}

pub fn is_env_file(file: &Path) -> bool {
    let name = path::name(file).to_lowercase();
    name.starts_with(".env") || name.ends_with(".env")
}

/// These are read even if git tracks them.
fn usual_env_files(context: &Context) -> BTreeSet<PathBuf> {
    let tests = ["tests", "test"].map(|name| context.project.join(name));
    let above = path::upward(&context.checkout.cwd, &context.checkout.root);
    let folders = above.chain(tests.iter().map(PathBuf::as_path));
    folders.flat_map(tree::children_if_any).filter(|file| is_env_file(file)).collect()
}

/// The files and folders that the suite may see, and that git does not track.
fn visible_places(context: &Context, settings: &Settings, policy: Policy) -> Result<Vec<PathBuf>> {
    // If git fails, the whole checkout is searched. The audit reports the failure a moment later.
    let untracked =
        context.checkout.repository.as_ref().and_then(|git| git.outside_the_index().ok());
    let mut places = untracked.unwrap_or_else(|| vec![context.checkout.root.clone()]);
    // Only a policy that refuses untracked files is sure not to show them.
    if !policy.shows_ignored_files && policy.refuses_uncommitted_changes {
        let keep = PathPatterns::leading_upwards(&settings.keep).map_err(Error::usage)?;
        let base = &context.project;
        places.retain(|it| {
            keep.covers(base, it) || keep.may_cover_in(base, it) || base.starts_with(it)
        });
    }
    // A manifest that cannot be read is reported a moment later too.
    let artifacts = context.store().and_then(|store| context.project().artifacts(&store));
    let artifacts = artifacts.unwrap_or_default().into_iter().map(|artifact| artifact.location);
    let shared = settings.share.iter().map(|entry| context.shared_path(entry));
    places.extend(artifacts.chain(shared).map(|place| path::resolve(&place).real));
    Ok(places)
}

/// Adds the files at or below `top`, apart from data sets, caches and installed packages.
fn add_candidates(top: PathBuf, context: &Context, found: &mut BTreeSet<PathBuf>) {
    let has_no_settings = |folder: &Path| {
        [".git", "site-packages"].iter().any(|name| folder.ends_with(name))
            || TOOLS.is_named_cache(folder)
            || TOOLS.holds_dependencies(folder)
            || TOOLS.is_build_folder(folder)
            || context.locations.all().contains(&folder)
            || folder.starts_with("/dev")
            || folder.join(evidence::LOG).exists() && evidence::holds_evidence(folder)
    };
    if !files::is_real_dir(&top) {
        found.insert(top);
        return;
    }
    if has_no_settings(&top) {
        return;
    }
    let walk = Walk::new(&top).only_folders().skipping(has_no_settings);
    for folder in walk.list().unwrap_or_default() {
        let mut by_extension: HashMap<Option<OsString>, Vec<PathBuf>> = HashMap::new();
        // What cannot be listed here, the suite cannot list either.
        for entry in fs::read_dir(&folder.path).into_iter().flatten().flatten() {
            let place = entry.path();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                by_extension.entry(place.extension().map(Into::into)).or_default().push(place);
            }
        }
        for mut alike in by_extension.into_values() {
            if alike.len() > MOST_ALIKE {
                alike.retain(|file| is_env_file(file));
            }
            found.extend(alike);
        }
    }
}

fn values_in(file: &Path, secrets: &[String]) -> Vec<String> {
    if !fs::metadata(file).is_ok_and(|metadata| metadata.len() <= LARGEST || is_env_file(file)) {
        return Vec::new();
    }
    let bytes = files::head(file, LARGEST);
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Vec::new();
    }
    assigned_values(&text.replace("\r\n", "\n"), secrets, is_env_file(file))
}

/// How long a value of the setting `name` must be to count. None if the name is no secret's.
///
/// Many libraries take a name in any letter case. Outside `.env` files that would also find the
/// number of `token` in a vocabulary, and `*_KEY` would match every `sort_key`, so there it is held
/// tighter.
fn shortest_value(name: &str, secrets: &[String], is_env_file: bool) -> Option<usize> {
    let in_any_case = |secret: &String| wildcard(&secret.to_lowercase(), &name.to_lowercase());
    if any_wildcard(secrets, name) || is_env_file && secrets.iter().any(in_any_case) {
        return Some(redact::SHORTEST);
    }
    if secrets.iter().any(|secret| secret.eq_ignore_ascii_case(name)) {
        Some(2 * redact::SHORTEST)
    } else {
        None
    }
}

/// The values that `text` gives to the secrets, as `NAME=value`, `NAME: value`, `"NAME": "value"`
/// or `setenv NAME value`. Libraries differ in what they make of escapes and comments, so a value
/// may come in several forms.
fn assigned_values(text: &str, secrets: &[String], is_env_file: bool) -> Vec<String> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let name = "[A-Za-z0-9_]+";
        Regex::new(&format!(
            r#"(?-u)setenv[ \t]+({name})[ \t]+|({name})["'\]]*[ \t]*(?::=|[=:])[ \t]*"#
        ))
        .expect("valid")
    });
    static VALUE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^(?:"((?s:\\.|[^"\\])*)"|'([^']*)'|(.*))"#).expect("valid"));
    let mut found = Vec::new();
    for assignment in NAME.captures_iter(text) {
        let (whole, [name]) = (assignment.get_match(), assignment.extract().1);
        let Some(shortest) = shortest_value(name, secrets, is_env_file) else { continue };
        let Some(value) = VALUE.captures(&text[whole.end()..]) else { continue };
        let (_, [written]) = value.extract();
        let mut forms = Vec::new();
        if value.get(3).is_none() {
            forms.push(written.to_owned());
            forms.push(written.replace("\\n", "\n").replace("\\\"", "\"").replace("\\\\", "\\"));
        } else if is_env_file {
            forms.push(written.split(" #").next().unwrap_or(written).to_owned());
        } else if !is_code(written, name) {
            let word = written.split_whitespace().next().unwrap_or_default();
            forms.push(word.trim_end_matches([',', ';', '"', '\'', '}', ']']).to_owned());
        }
        // `${OTHER}` and `{{ vault }}` only say where the value is.
        forms.retain(|form| !form.starts_with("${") && !form.starts_with("{{"));
        // A quote that is never closed takes in the rest of the file.
        let longest = if is_env_file { usize::MAX } else { LONGEST_VALUE };
        found.extend(forms.into_iter().filter(|it| (shortest..longest).contains(&it.trim().len())));
    }
    found
}

/// Whether an unquoted value is an expression, as in `KEY = os.environ["KEY"]`, or says there is
/// none.
fn is_code(value: &str, name: &str) -> bool {
    let word = value.split_whitespace().next().unwrap_or_default().trim_end_matches([',', ';']);
    let is_keyword =
        ["none", "null", "true", "false"].iter().any(|it| word.eq_ignore_ascii_case(it));
    is_keyword || word.starts_with(['$', '=']) || word.contains('(') || word.contains(name)
}

#[cfg(test)]
mod tests {
    use super::assigned_values;

    fn values(text: &str, secret: &str) -> Vec<String> {
        let mut found = assigned_values(text, &[secret.to_owned()], false);
        found.dedup();
        found
    }

    #[test]
    fn a_value_is_found_in_each_usual_format() {
        for text in [
            "export LLM_KEY=hunter22 # mine",
            "llm:\n  llm_key: hunter22\n",
            r#"{"user": "me", "LLM_KEY": "hunter22", "more": 1}"#,
            "[llm]\nLLM_KEY = 'hunter22'",
            "setenv LLM_KEY hunter22",
            "environment:\n  - \"LLM_KEY=hunter22\"",
            "os.environ['LLM_KEY'] = \"hunter22\"",
            "LLM_KEY := hunter22",
        ] {
            assert_eq!(values(text, "LLM_KEY"), ["hunter22"], "{text}");
        }
    }

    #[test]
    fn code_and_other_names_give_no_value() {
        for text in [
            "LLM_KEY = os.environ['LLM_KEY']",
            "LLM_KEY = load()",
            "LLM_KEY = None",
            "LLM_KEY: ${{ secrets.KEY }}",
            "if LLM_KEY == other:",
            r#"{"llm_key": 30001}"#,
            "MY_LLM_KEY=hunter22",
            "LLM_KEY=\nOTHER=hunter22",
        ] {
            assert_eq!(values(text, "LLM_KEY"), [""; 0], "{text}");
        }
        assert_eq!(values("sort_key = 'name'\nAPI_KEY = 'hunter22'", "*_KEY"), ["hunter22"]);
    }
}
