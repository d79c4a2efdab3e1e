//! Compares two commits' rules by what they let through, and not by their text.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::{Value, json};

use super::Findings;
use common::count;
use common::digest::short;
use common::pattern::{PathPatterns, wildcard};
use model::comparison::{ArtifactRules, RuleSet};
use model::config::parse_timeout;
use model::expect::list::fewer_sessions;
use model::expect::{Property, split_hash};
use model::network::Openings;
use model::{Level, TestId};

/// Whether the first entry of a list matches all that the second one does.
type Covers = fn(&str, &str) -> bool;

/// How a key's value can let more through.
#[derive(Clone, Copy)]
enum Loosens {
    /// Nobody can tell which of two values is stricter.
    ByAnyChange,
    /// The same, but any value is stricter than none.
    OnceSet,
    WhenTrue,
    /// The function is true if the second value is at least as strict as the first.
    Unless(fn(&Value, &Value) -> bool),
    /// Each entry of the list allows something.
    ByAdding(Covers),
    /// The list turns a check on, and each entry excuses something from it.
    ByExcusing,
    /// Each entry of the list forbids something.
    ByNarrowing(Covers),
    /// Each entry of the list requires something that it matches.
    ByWidening(Covers),
    /// A table, each of whose entries is a rule of its own.
    ByEntry(&'static Loosens),
}

use Loosens::{
    ByAdding, ByAnyChange, ByEntry, ByExcusing, ByNarrowing, ByWidening, OnceSet, Unless, WhenTrue,
};

/// A key that is not here loosens by any change.
const KEYS: [(&str, Loosens); 35] = [
    ("command", OnceSet),
    ("junit", ByWidening(|old, new| old == new)),
    ("timeout", Unless(|old, new| at_most(old, new, |time| parse_timeout(time.as_str()?).ok()))),
    ("network", Unless(is_narrower_network)),
    ("isolation", Unless(|old, new| at_most(old, new, parsed::<Level>))),
    // Both workspaces show the same files, and are held to the same checks.
    ("workspace", Unless(|_, _| true)),
    ("image", ByAnyChange),
    ("allow_ci", WhenTrue),
    // A build can write anything that the tests then find.
    ("setup.command", ByAnyChange),
    ("setup.network", Unless(is_narrower_network)),
    ("env.pass", ByAdding(wildcard)),
    ("env.set", ByEntry(&ByAnyChange)),
    ("env.drop", ByAdding(wildcard)),
    // A new secret is a variable that is passed in, and one that is gone is no longer required.
    ("env.secrets", ByAnyChange),
    ("checkout.keep", ByAdding(covers_path)),
    ("gpu.all_nodes", WhenTrue),
    // A path inside a shared folder may be a credential that the folder alone keeps hidden.
    ("host.share", ByAdding(|old, new| Path::new(old) == Path::new(new))),
    ("python.allow_startup", ByAdding(wildcard)),
    ("python.allow_modified", ByAdding(covers_file)),
    ("python.cuda_wheels", WhenTrue),
    // Each plugin in the list may load, and must.
    ("python.plugins", OnceSet),
    ("python.lock", Unless(|old, _| *old == false)),
    ("limits.memory", Unless(|old, new| at_most(old, new, Value::as_f64))),
    ("limits.processes", Unless(|old, new| at_most(old, new, Value::as_f64))),
    ("limits.cpus", Unless(|old, new| at_most(old, new, Value::as_f64))),
    ("stub.devices", ByAnyChange),
    ("expect.skips", ByAdding(wildcard)),
    ("expect.retries", ByAdding(wildcard)),
    ("expect.thread_failures", ByAdding(wildcard)),
    ("expect.hollow", ByExcusing),
    ("expect.properties", ByEntry(&Unless(is_tighter_property))),
    ("expect.libraries", ByWidening(wildcard)),
    ("expect.forbid_libraries", ByNarrowing(wildcard)),
    ("expect.reads", ByWidening(covers_file)),
    ("expect.coverage", Unless(is_tighter_floor)),
];

/// The order of these lists means nothing.
const SETS: [&str; 2] = ["env.secrets", "python.plugins"];

fn parsed<T: serde::de::DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok()
}

/// For a limit, where no value is no limit.
fn at_most<T: PartialOrd>(old: &Value, new: &Value, read: impl Fn(&Value) -> Option<T>) -> bool {
    old.is_null() || read(old).zip(read(new)).is_some_and(|(old, new)| new <= old)
}

fn is_tighter_property(old: &Value, new: &Value) -> bool {
    old.is_null()
        || parsed::<Property>(new).zip(parsed(old)).is_some_and(|(new, old)| new.is_within(&old))
}

fn is_narrower_network(old: &Value, new: &Value) -> bool {
    let lists = |value| parsed::<Openings>(value).unwrap_or_default();
    *old == true || *new != true && lists(new).is_within(&lists(old))
}

fn is_tighter_floor(old: &Value, new: &Value) -> bool {
    let is_kept = |(key, least): (&String, &Value)| match least.as_f64() {
        Some(least) => new[key].as_f64().is_some_and(|new| new >= least),
        None => new[key] == *least,
    };
    old.as_object().into_iter().flatten().all(is_kept)
}

fn covers_path(old: &str, new: &str) -> bool {
    let is_one_path = new.contains('/') && !new.starts_with("../") && globset::escape(new) == new;
    let matches = |old: PathPatterns| old.matches(Path::new(new.trim_start_matches('/')));
    old == new || is_one_path && PathPatterns::new(&[old.to_owned()]).is_ok_and(matches)
}

/// For entries that may pin a hash.
fn covers_file(old: &str, new: &str) -> bool {
    let ((old, old_hash), (new, new_hash)) = (split_hash(old), split_hash(new));
    wildcard(old, new) && new_hash.starts_with(&old_hash)
}

fn entries(value: &Value) -> Vec<&str> {
    let list = value.as_array().into_iter().flatten().filter_map(Value::as_str);
    list.chain(value.as_str()).collect()
}

fn shown(value: &Value) -> String {
    match (value, parsed::<Property>(value)) {
        (Value::Null, _) => "unset".into(),
        (Value::Object(_), Some(rule)) => rule.to_string(),
        _ => value.to_string(),
    }
}

/// The entries of `list` for which `covers` is false with every entry of `by` as its first argument.
fn uncovered<'a>(list: &'a Value, by: &Value, covers: impl Fn(&str, &str) -> bool) -> Vec<&'a str> {
    let (mut list, by) = (entries(list), entries(by));
    list.retain(|entry| !by.iter().any(|other| covers(other, entry)));
    list
}

impl Loosens {
    fn compare(self, kind: &str, subject: &str, old: &Value, new: &Value, findings: &mut Findings) {
        let (verb, changed) = match self {
            _ if old == new => return,
            OnceSet | ByExcusing if old.is_null() => return,
            ByExcusing if !new.is_null() => ("gained", uncovered(new, old, wildcard)),
            WhenTrue if *new != true => return,
            Unless(is_as_strict) if is_as_strict(old, new) => return,
            ByAnyChange | ByExcusing | OnceSet | WhenTrue | Unless(_) => {
                let message = format!("{subject} was {}, and is now {}", shown(old), shown(new));
                findings.add(kind, subject, &new.to_string(), message);
                return;
            }
            ByEntry(each) => {
                let tables = [old, new].into_iter().filter_map(Value::as_object);
                for name in tables.flat_map(|table| table.keys()).collect::<BTreeSet<_>>() {
                    let subject = format!("{subject}.{name}");
                    each.compare(kind, &subject, &old[name], &new[name], findings);
                }
                return;
            }
            ByAdding(covers) => ("gained", uncovered(new, old, covers)),
            ByNarrowing(covers) => ("lost", uncovered(old, new, covers)),
            ByWidening(covers) => ("lost", uncovered(old, new, |new, old| covers(old, new))),
        };
        for entry in changed {
            let (before, after) = (shown(old), shown(new));
            let message =
                format!("{subject} {verb} {entry:?}: it was {before}, and is now {after}");
            // What takes the place of a lost entry is a part of what a reviewer accepts.
            let value = if verb == "lost" { format!("{entry}\0{new}") } else { entry.to_owned() };
            findings.add(kind, subject, &value, message);
        }
    }
}

pub fn find(old: &RuleSet, new: &RuleSet, findings: &mut Findings) {
    for key in old.keys.keys().chain(new.keys.keys()).collect::<BTreeSet<_>>() {
        let value = |rules: &RuleSet| match rules.keys.get(key) {
            Some(list) if SETS.contains(&key.as_str()) => {
                Value::from_iter(BTreeSet::from_iter(entries(list)))
            }
            value => value.cloned().unwrap_or_default(),
        };
        let known = KEYS.iter().find(|(known, _)| known == key);
        let loosens = known.map_or(ByAnyChange, |(_, loosens)| *loosens);
        loosens.compare(key, key, &value(old), &value(new), findings);
    }
    compare_lists(old, new, findings);
    compare_sessions(old, new, findings);
    compare_artifacts(old, new, findings);
}

fn compare_lists(old: &RuleSet, new: &RuleSet, findings: &mut Findings) {
    if let (Some(tests), None) = (&old.tests, &new.tests) {
        let message = format!("expect.tests was a list of {}, and is now unset", tests.len());
        findings.add("expect.tests", "", "", message);
    }
    let patterns = old.keys.get("expect.skips").map_or(Vec::new(), entries);
    // A test that is new lets nothing through that the base checked.
    let had_to_run = |id: &&TestId| {
        old.tests.as_ref().is_none_or(|tests| tests.contains(*id))
            && !patterns.iter().any(|pattern| wildcard(pattern, id))
    };
    for id in new.pinned_skips.difference(&old.pinned_skips).filter(had_to_run) {
        findings.add("expect.tests", id, "may-skip", format!("{id} had to pass, and may now skip"));
    }
}

/// The tests that have lost the same sessions make one finding.
fn compare_sessions(old: &RuleSet, new: &RuleSet, findings: &mut Findings) {
    let Some(listed) = &new.tests else { return };
    let mut by_counts: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, before, now) in fewer_sessions(&old.pinned_sessions, &new.pinned_sessions, listed) {
        by_counts.entry((before, now)).or_default().push(id.as_str());
    }
    for ((before, now), ids) in by_counts {
        let (number, first) = (count(ids.len(), "test"), ids[0]);
        let message =
            format!("{number}, such as {first}, had to run in {before} sessions, and now in {now}");
        findings.add("expect.tests", &ids.join("\0"), &format!("{now}x"), message);
    }
}

/// Finds the tests that have left the list, apart from those that have been `judged` already.
pub fn find_unlisted(
    old: &RuleSet,
    new: &RuleSet,
    judged: &BTreeSet<TestId>,
    findings: &mut Findings,
) {
    let (Some(old), Some(new)) = (&old.tests, &new.tests) else { return };
    for id in old.difference(new).filter(|id| !judged.contains(*id)) {
        let message = format!("{id} was in the list of tests, and is now gone");
        findings.add("test-gone", id, "", message);
    }
}

fn compare_artifacts(old: &RuleSet, new: &RuleSet, findings: &mut Findings) {
    for ArtifactRules { name, path, mutable, version } in &old.artifacts {
        let at_path = new.artifacts.iter().find(|after| after.path == *path);
        let Some(after) = at_path.or(new.artifacts.iter().find(|after| after.name == *name)) else {
            let message =
                format!("{path} was the golden artifact `{name}`, and now has no manifest");
            findings.add("golden", name, "", message);
            continue;
        };
        let subject = format!("`mutable` of {name}");
        let (old, new) = (json!(mutable), json!(after.mutable));
        ByAdding(covers_path).compare("golden.mutable", &subject, &old, &new, findings);
        if *version != after.version {
            let (old, new) = (short(version), short(&after.version));
            let notice =
                format!("the golden artifact `{name}` was version {old}, and is now {new}");
            findings.notices.push(notice);
        }
    }
    for after in &new.artifacts {
        if old.artifacts.iter().all(|before| before.name != after.name && before.path != after.path)
        {
            findings.notices.push(format!("the golden artifact `{}` is new", after.name));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use model::config::Keys;

    #[test]
    fn every_key_of_the_configuration_is_classified() {
        let schema = schemars::schema_for!(Keys).to_value();
        let mut keys = BTreeSet::new();
        for (name, property) in schema["properties"].as_object().expect("a table") {
            let reference = property["$ref"].as_str().filter(|name| name.ends_with("Keys"));
            match reference.and_then(|name| schema.pointer(&name[1..])?["properties"].as_object()) {
                Some(table) => keys.extend(table.keys().map(|key| format!("{name}.{key}"))),
                None => keys.extend([name.clone()]),
            }
        }
        // The first two only lead to other keys, and the list has a comparison of its own. What comes
        // from a remote is held against the manifest, so the remote's address decides nothing.
        // Nor does what `run` keeps.
        let apart = ["extends", "profile", "expect.tests", "golden.remote", "checkout.discard"];
        let classified = KEYS.iter().map(|(key, _)| *key).chain(apart).map(String::from);
        assert_eq!(classified.collect::<BTreeSet<_>>(), keys);
    }
}
