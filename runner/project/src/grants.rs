//! Turns what a suite needs into settings, each with a comment that names its tests.

use std::collections::BTreeSet;
use std::path::Path;

use toml_edit::{Array, DocumentMut, Item, Value};

use crate::configuration;
use common::Result;
use model::NeedKind;
use model::config::Settings;
use model::explanation::Need;

const INDENT: &str = "\n    ";

/// Adds the `needs` that are not withheld to the file `config`.
pub fn write(config: &Path, profile: &str, needs: &[Need]) -> Result<()> {
    let lists = lists(Some(config).filter(|file| !files::is_absent(file)), profile, needs)?;
    configuration::edit(config, |document| set_all(document, lists))
}

/// The lines that [`write`] would change. A list has its earlier entries too, since a key can be given
/// only once.
pub fn as_lines(config: Option<&Path>, profile: &str, needs: &[Need]) -> Result<String> {
    let mut document = DocumentMut::new();
    set_all(&mut document, lists(config, profile, needs)?);
    Ok(document.to_string())
}

struct GrantList<'a> {
    /// None for the top level.
    profile: Option<&'a str>,
    table: &'static str,
    key: &'static str,
    entries: Array,
}

fn set_all(document: &mut DocumentMut, lists: Vec<GrantList>) {
    for GrantList { profile, table, key, entries } in lists {
        let item = configuration::entry(document, profile, table, key);
        let is_new = item.is_none();
        *item = Item::Value(entries.into());
        // At the top level, a new list must not look as if the comment above were about it too.
        if is_new
            && profile.is_none()
            && let Some(table) = document[table].as_table_mut().filter(|table| table.is_dotted())
            && let Some(mut key) = table.key_mut(key)
        {
            key.leaf_decor_mut().set_prefix("\n");
        }
    }
}

fn lists<'a>(
    config: Option<&Path>,
    profile: &'a str,
    needs: &[Need],
) -> Result<Vec<GrantList<'a>>> {
    let (settings, mut document) =
        (configuration::load(config, profile)?, configuration::document(config)?);
    let granted = || needs.iter().filter(|need| need.withheld.is_none());
    let mut lists = Vec::new();
    for kind in BTreeSet::from_iter(granted().map(|need| need.kind)) {
        let Some((table, key)) = kind.list() else { continue };
        let mut written =
            |profile| configuration::entry(&mut document, profile, table, key).as_array().cloned();
        let inherited = || Array::from_iter(in_force(&settings, kind));
        // The default profile speaks for the project. A profile's list replaces the one that it inherits.
        let (profile, mut entries) = match (written(Some(profile)), written(None)) {
            (None, top) if profile == "cpu" => (None, top.unwrap_or_default()),
            (own, _) => (Some(profile), own.unwrap_or_else(inherited)),
        };
        for need in granted().filter(|need| need.kind == kind) {
            append(&mut entries, need);
        }
        lists.push(GrantList { profile, table, key, entries });
    }
    Ok(lists)
}

fn in_force(settings: &Settings, kind: NeedKind) -> &[String] {
    match kind {
        NeedKind::Variable => &settings.env_pass,
        NeedKind::Secret => &settings.secrets,
        NeedKind::Path => &settings.share,
        NeedKind::IgnoredPath => &settings.keep,
        NeedKind::Override | NeedKind::Network | NeedKind::Port | NeedKind::Gpu => &[],
    }
}

/// Puts each entry on a line of its own, and the new one under its comment.
fn append(list: &mut Array, need: &Need) {
    if list.iter().any(|entry| entry.as_str() == Some(&need.name)) {
        return;
    }
    let text = |raw: Option<&toml_edit::RawString>| {
        raw.and_then(|it| it.as_str()).unwrap_or("").to_owned()
    };
    // A comment after the last entry stays on that entry's line.
    let mut after_last = String::new();
    for entry in list.iter_mut() {
        let decor = entry.decor_mut();
        if !text(decor.prefix()).contains('\n') {
            decor.set_prefix(INDENT);
        }
    }
    if let Some(last) = list.iter_mut().last() {
        after_last = text(last.decor().suffix());
        last.decor_mut().set_suffix("");
    }
    after_last += &text(Some(list.trailing()));
    let comment = report::plain(&report::explanation::for_whom(need));
    let prefix = format!("{}{INDENT}# {comment}{INDENT}", after_last.trim_end());
    list.push_formatted(Value::from(&need.name).decorated(prefix, ""));
    list.set_trailing_comma(true);
    list.set_trailing("\n");
}

#[cfg(test)]
mod tests {
    use model::TestId;

    use super::*;

    #[test]
    fn a_grant_joins_the_list_that_is_in_force_and_the_users_comments_stay() {
        let tests = vec![TestId::new("t.py::test\n[evil]")];
        let needs = [
            Need { tests, ..Need::new(NeedKind::Variable, "MODE", None) },
            Need::new(NeedKind::Variable, "OTHER", Some("it is withheld")),
        ];
        for (before, profile, of_profile, of_gpu) in [
            ("# mine", "cpu", "MODE", "MODE"),
            ("env.pass = ['A', 'B']  # mine\r\n", "cpu", "A B MODE", "A B MODE"),
            ("[env]\npass = [\n  'A',  # mine\n]\n", "cpu", "A MODE", "A MODE"),
            ("[env]\npass = [\n  'A'  # mine\n]\n", "cpu", "A MODE", "A MODE"),
            ("env = { pass = ['A'] }  # mine\n[profile.own]\n", "own", "A MODE", "A"),
            ("profile.cpu = { env = { pass = ['A'] } }  # mine\n", "cpu", "A MODE", ""),
            ("# mine\n[profile.own]\nenv.set.A = '1'\n", "own", "MODE", ""),
            ("env.pass = ['MODE']  # mine", "cpu", "MODE", "MODE"),
        ] {
            let folder = tempfile::tempdir().expect("a folder");
            let config = folder.path().join("sealrun.toml");
            std::fs::write(&config, before).expect("a file");
            write(&config, profile, &needs).expect("it is written");
            let passed =
                |profile| configuration::load(Some(&config), profile).expect("valid").env_pass;
            assert_eq!([passed(profile).join(" "), passed("gpu").join(" ")], [of_profile, of_gpu]);
            let after = std::fs::read_to_string(&config).expect("a file");
            assert!(after.contains("# mine"), "{after}");
            assert_eq!(after.contains("\r\n"), before.contains("\r\n"));
        }
    }
}
