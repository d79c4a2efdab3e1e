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
use model::expect::list::{cases_by_function, fewer_sessions};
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
const KEYS: [(&str, Loosens); 37] = [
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
    // A test, or a file that would make one fail, can be omitted. Edits to it then need no new run.
    ("checkout.omit", ByAdding(covers_path)),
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
    ("expect.allow_new_tests", WhenTrue),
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
        let length = tests.len() + old.pinned_cases.len();
        let message = format!("expect.tests was a list of {length}, and is now unset");
        findings.add("expect.tests", "", "", message);
    }
    let functions = required_cases(old);
    // A test that is new lets nothing through that the base checked.
    let was_there = |id: &TestId| {
        let is_counted = [old, new].iter().any(|it| it.pinned_cases.contains_key(id.function()));
        old.tests.as_ref().is_none_or(|tests| tests.contains(id))
            || is_counted && functions.contains_key(id.function())
    };
    find_new_skips(old, new, was_there, findings);
}

/// How many cases of each function the list requires.
fn required_cases(rules: &RuleSet) -> BTreeMap<&str, usize> {
    cases_by_function(rules.tests.iter().flatten(), &rules.pinned_sessions, &rules.pinned_cases)
}

/// Finds the skips that the list newly allows. `was_there` says whether the base had a test.
fn find_new_skips(
    old: &RuleSet,
    new: &RuleSet,
    was_there: impl Fn(&TestId) -> bool,
    findings: &mut Findings,
) {
    let patterns = old.keys.get("expect.skips").map_or(Vec::new(), entries);
    let could_skip = |id: &str| patterns.iter().any(|pattern| wildcard(pattern, id));
    let skips = new.pinned_skips.difference(&old.pinned_skips);
    let skips = skips.filter(|id| was_there(id) && !could_skip(id));
    findings.add_for_tests("expect.tests", skips, "may-skip", "had to pass, and may now skip");
    for (function, cases) in &new.pinned_cases {
        let before = old.pinned_cases.get(function).map_or(0, |cases| cases.may_skip);
        let now = cases.may_skip;
        if now > before && was_there(function) && !could_skip(&format!("{function}[*]")) {
            let message =
                format!("{function} could skip {before} of its cases, and may now skip {now}");
            findings.add("expect.tests", function, &format!("{now} may skip"), message);
        }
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
/// `judged` has the ids of the base's tests as they ran just now. It is empty if they did not need to
/// run, and `is_added` then tells the tests that the base did not have.
pub fn find_unlisted(
    old: &RuleSet,
    new: &RuleSet,
    judged: &BTreeSet<TestId>,
    is_added: &dyn Fn(&TestId) -> bool,
    findings: &mut Findings,
) {
    let (Some(old_tests), Some(new_tests)) = (&old.tests, &new.tests) else { return };
    let (old_counts, new_counts) = (required_cases(old), required_cases(new));
    let mut judged_counts = BTreeMap::new();
    for id in judged {
        *judged_counts.entry(id.function()).or_default() += 1;
    }
    let mut gone = Vec::new();
    let mut counted: BTreeSet<_> = old.pinned_cases.keys().collect();
    for id in old_tests.difference(new_tests).filter(|id| !judged.contains(*id)) {
        match new.pinned_cases.get_key_value(id.function()) {
            Some((function, _)) => counted.extend([function]),
            None if old.pinned_cases.contains_key(id.function()) => {}
            None => gone.push(id),
        }
    }
    let what = "was in the list of tests, and is now gone";
    findings.add_for_tests("test-gone", gone.into_iter(), "", what);
    for function in counted {
        let [before, now, ran] = [&old_counts, &new_counts, &judged_counts]
            .map(|counts| counts.get(function.as_str()).copied().unwrap_or(0));
        if ran >= before {
            continue;
        }
        if now < before {
            let cases = count(before, "case");
            let message = format!("{function} had {cases} in the list of tests, and now has {now}");
            findings.add("test-gone", function, &now.to_string(), message);
        } else if !old.pinned_cases.contains_key(function) {
            // One case can now take the place of another, and nobody would be told.
            let message =
                format!("the cases of {function} were listed by id, and are now only counted");
            findings.add("expect.tests", function, "counted", message);
        }
    }
    // The base may then have had tests that its list lacks, and those had to pass too.
    if old.keys.get("expect.allow_new_tests") == Some(&Value::Bool(true)) {
        let was_there = |id: &TestId| {
            let is_counted = new.pinned_cases.contains_key(id.function());
            judged.is_empty() && !is_added(id)
                || judged.contains(id)
                || is_counted && judged_counts.contains_key(id.function())
        };
        find_new_skips(old, new, was_there, findings);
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
    use model::expect::list;

    /// The kinds of the findings between two lists. The line `+` turns `allow_new_tests` on.
    fn between(old: &str, new: &str, judged: &str) -> String {
        let rule_set = |lines: &str| {
            let text = format!("# sealrun test list, format 3\n{}", lines.replace(';', "\n"));
            let mut list = list::parse(&text).expect("valid");
            let mut keys = BTreeMap::new();
            if list.tests.remove("+") {
                keys.insert("expect.allow_new_tests".to_owned(), json!(true));
            }
            let (tests, pinned_skips, pinned_cases) = (Some(list.tests), list.skips, list.cases);
            RuleSet { keys, tests, pinned_skips, pinned_cases, ..RuleSet::default() }
        };
        let (old, new, mut findings) = (rule_set(old), rule_set(new), Findings::default());
        find(&old, &new, &mut findings);
        let judged = judged.split_whitespace().map(TestId::new).collect();
        find_unlisted(&old, &new, &judged, &|id| id.as_str() == "added", &mut findings);
        findings.settle(&[]);
        Vec::from_iter(findings.all.into_iter().map(|finding| finding.kind)).join(" ")
    }

    #[test]
    fn a_counted_function_may_lose_no_case_and_gain_no_skip() {
        for (old, new, judged, kinds) in [
            ("2 cases of t", "2 cases of t", "", ""),
            ("2 cases of t", "3 cases of t", "", ""),
            ("2 cases of t", "t[a]; t[b]", "", ""),
            ("2 cases of t", "1 case of t", "", "test-gone"),
            ("2 cases of t", "t[a]", "", "test-gone"),
            ("2 cases of t", "", "", "test-gone"),
            ("2 cases of t", "", "u t[5]", "test-gone"),
            ("2 cases of t", "2 cases of renamed", "t[5] t[6]", ""),
            ("t[1]; t[2]", "1 case of t", "", "test-gone"),
            ("t[1]; t[2]", "2 cases of t", "", "expect.tests"),
            ("t[1]; t[2]", "2 cases of t", "t[5] t[6]", ""),
            ("2 cases of t", "2 cases (1 may skip) of t", "t[5] t[6]", "expect.tests"),
            ("2 cases of t", "2 cases of t; may-skip t[a]", "", "expect.tests"),
            ("2 cases (1 may skip) of t", "2 cases of t", "", ""),
            ("2 cases of t; may-skip t[a]", "2 cases of t", "", ""),
            ("a", "a; 2 cases (1 may skip) of t", "a", ""),
        ] {
            assert_eq!(between(old, new, judged), kinds, "{old} -> {new}");
        }
    }

    #[test]
    fn allowing_new_tests_is_a_finding_and_so_is_a_skip_of_one_that_the_base_had() {
        for (old, new, judged, kinds) in [
            ("a", "+; a", "", "expect.allow_new_tests"),
            ("+; a", "a", "", ""),
            ("+; a", "+", "", "test-gone"),
            ("+; a", "+; may-skip a", "", "expect.tests"),
            ("+; a", "+; a; may-skip b", "", "expect.tests"),
            ("+; a", "+; a; may-skip b", "a b", "expect.tests"),
            ("+; a", "+; a; may-skip b", "a", ""),
            ("+; a", "+; a; may-skip added", "", ""),
            ("a; b", "may-skip a; may-skip b", "", "expect.tests"),
            ("+; a", "+; a; 2 cases (1 may skip) of t", "a t[5] t[6]", "expect.tests"),
        ] {
            assert_eq!(between(old, new, judged), kinds, "{old} -> {new}");
        }
    }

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
