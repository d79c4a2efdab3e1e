//! Finds the values of the secrets that a profile declares, so that they can be redacted.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::{Context, Options};
use crate::model::config::Settings;
use crate::model::plan::Variables;
use crate::util::error::{Error, Result};
use crate::util::files::{self, path, tree};
use crate::util::pattern::any_wildcard;
use crate::util::redact::{self, Redactor};

/// Knows each value that a declared secret has, wherever it comes from.
pub fn redactor(
    options: &Options,
    settings: &Settings,
    caller: &Variables,
    context: &Context,
) -> Result<Redactor> {
    let callers = caller.iter().map(|(name, value)| (path::text(name), value.as_bytes()));
    let set = settings.env_set.iter().map(|(name, value)| (name.clone(), value.as_bytes()));
    let flags = options.env.iter();
    let flags = flags.filter_map(|flag| Some((flag.name.clone(), flag.value.as_ref()?.as_bytes())));
    let mut values = Vec::new();
    for (name, value) in callers.chain(set).chain(flags) {
        match value.trim_ascii().len() {
            _ if !any_wildcard(&settings.secrets, &name) => {}
            0 => {}
            1..redact::SHORTEST => {
                return Err(Error::usage(format!(
                    "the secret {name} is too short to be told from ordinary text"
                ))
                .cure("if it is no secret, move it from `env.secrets` to `env.pass`"));
            }
            _ => values.push(value),
        }
    }
    let from_files = if settings.secrets.is_empty() { Vec::new() } else { in_env_files(context) };
    let declared = from_files.iter().filter(|(name, value)| {
        any_wildcard(&settings.secrets, name) && value.trim().len() >= redact::SHORTEST
    });
    values.extend(declared.map(|(_, value)| value.as_bytes()));
    Redactor::new(&values).map_err(|cause| {
        Error::usage(format!("cannot keep a secret out of the evidence: {cause}"))
            .cure("put it in a file, and name that in `host.share`")
    })
}

/// The variables in `.env` and its like, which a suite may load by itself.
fn in_env_files(context: &Context) -> Vec<(String, String)> {
    let root = &context.checkout.root;
    let tests = ["tests", "test"].map(|name| context.project.join(name));
    let above = path::upward(&context.checkout.cwd, root);
    let folders: BTreeSet<_> = above.chain(tests.iter().map(|folder| folder.as_path())).collect();
    let is_env_file = |file: &Path| {
        let name = path::name(file);
        // An example's values are placeholders, such as "test".
        let is_example = ["example", "sample", "template"].iter().any(|word| name.contains(word));
        (name.starts_with(".env") || name.ends_with(".env")) && !is_example
    };
    let files =
        folders.into_iter().flat_map(tree::children_if_any).filter(|file| is_env_file(file));
    files
        .flat_map(|file| assignments(&String::from_utf8_lossy(&files::head(&file, 1 << 20))))
        .collect()
}

/// Libraries differ in what they make of escapes and comments, so a value may come in two forms.
fn assignments(text: &str) -> Vec<(String, String)> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        let start = r"(?m)^[ \t]*(?:export[ \t]+)?([A-Za-z0-9_.]+)[ \t]*[=:][ \t]*";
        Regex::new(&format!(r#"{start}(?:"((?s:\\.|[^"\\])*)"|'([^']*)'|(.*))"#)).expect("valid")
    });
    let (text, mut found) = (files::without_bom(text).replace("\r\n", "\n"), Vec::new());
    for line in LINE.captures_iter(&text) {
        let Some(written) = (2..=4).find_map(|group| line.get(group)) else { continue };
        let written = written.as_str();
        let meant = match line.get(4) {
            Some(_) => written.split(" #").next().unwrap_or(written).to_owned(),
            None => written.replace("\\n", "\n").replace("\\\"", "\"").replace("\\\\", "\\"),
        };
        let forms = BTreeSet::from_iter(
            [meant].into_iter().chain(line.get(4).is_none().then(|| written.to_owned())),
        );
        found.extend(forms.into_iter().map(|value| (line[1].to_owned(), value)));
    }
    found
}
