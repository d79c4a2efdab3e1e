//! Gives the base's tests the names that the code has now, so that they can run on it.
//!
//! Only names change, and never a value that a test expects. So a test that then fails has found a
//! change of behaviour behind the rename.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

use diffy::Line;
use regex::{Captures, Regex};

use tools::runners::comparing::{EditedText, PortedTests};

/// A longer piece of a diff is a rewrite, in which nothing says what has become of a name.
const MOST_TOKENS: usize = 2000;

/// One that is gone is compared with at most this many new ones.
const MOST_DEFINITIONS: usize = 500;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

/// A comment, a string, a word, or any other character.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"#.*|(?s:""".*?"""|'''.*?''')|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|\S"#)
});
static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"\w+"));
static QUOTED: LazyLock<Regex> = LazyLock::new(|| regex(r"'([\w.]+)'"));
static DEFINITION: LazyLock<Regex> = LazyLock::new(|| regex(r"\b(?:def|class) +(\w+)"));
/// The argument of `patch` or `setattr` that names what is replaced.
static TARGET: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"\b(?:patch|object|setattr|delattr)\(\s*(?:[\w.]+,\s*)?["'][\w.]+"#));
static IMPORT: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)^(?:import |from [\w.]+ import )(?:\([^)]*\)|\\\r?\n|[^(\r\n])*"));

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    TOKEN.find_iter(text).map(|found| found.as_str()).filter(|token| !token.starts_with('#'))
}

fn is_name(token: &str) -> bool {
    token.starts_with(|letter: char| letter.is_alphabetic() || letter == '_')
}

/// The removed and the added lines of each piece of the diff.
fn pieces(before: &str, now: &str) -> Vec<(String, String)> {
    let patch = diffy::DiffOptions::new().set_context_len(0).create_patch(before, now);
    let mut all = Vec::new();
    for hunk in patch.hunks() {
        let (mut removed, mut added) = (String::new(), String::new());
        for line in hunk.lines() {
            match line {
                Line::Delete(text) => removed.push_str(text),
                Line::Insert(text) => added.push_str(text),
                Line::Context(_) => {}
            }
        }
        all.push((removed, added));
    }
    all
}

/// Counts each place in which one name has taken the place of another.
fn count_swaps(file: &EditedText, swaps: &mut BTreeMap<String, BTreeMap<String, usize>>) {
    let one_a_line = |text: &str| -> String {
        tokens(text).map(|token| token.replace('\n', " ") + "\n").collect()
    };
    for (removed, added) in pieces(&file.before, &file.now) {
        let (removed, added) = (one_a_line(&removed), one_a_line(&added));
        if removed.lines().count() + added.lines().count() > MOST_TOKENS {
            continue;
        }
        for (old, new) in pieces(&removed, &added) {
            let (old, new) = (old.trim_end(), new.trim_end());
            if [old, new].iter().all(|token| is_name(token) && !token.contains('\n')) {
                *swaps.entry(old.into()).or_default().entry(new.into()).or_default() += 1;
            }
        }
    }
}

/// The tokens of each definition, up to the next one.
fn definitions<'a>(texts: impl Iterator<Item = &'a String>) -> BTreeMap<&'a str, HashSet<&'a str>> {
    let mut all = BTreeMap::new();
    for text in texts {
        let names = Vec::from_iter(DEFINITION.captures_iter(text).filter_map(|found| found.get(1)));
        for (index, name) in names.iter().enumerate() {
            let end = names.get(index + 1).map_or(text.len(), |next| next.start());
            all.insert(name.as_str(), tokens(&text[name.end()..end]).collect());
        }
    }
    all
}

/// A name counts as renamed if a failure says that it is missing, or if its definition is gone.
fn renames(
    tests: &[EditedText],
    code: &[EditedText],
    failures: &[String],
) -> BTreeMap<String, String> {
    let mut swaps = BTreeMap::new();
    for file in code.iter().chain(tests) {
        count_swaps(file, &mut swaps);
    }
    let still_used: HashSet<_> = code.iter().flat_map(|file| tokens(&file.now)).collect();
    let before = definitions(code.iter().map(|file| &file.before));
    let mut added = definitions(code.iter().map(|file| &file.now));
    added.retain(|name, _| !before.contains_key(name));
    let mut missing: BTreeSet<_> = before.keys().copied().collect();
    missing.retain(|name| !still_used.contains(name));
    for failure in failures {
        // An `AttributeError` names the object first, and Python may end any of them with a guess.
        let failure = failure.split(" from ").next().unwrap_or_default();
        let failure = failure.split("Did you mean").next().unwrap_or_default();
        let quoted = QUOTED.captures_iter(failure).last().and_then(|found| found.get(1));
        missing.extend(quoted.and_then(|name| name.as_str().rsplit('.').next()));
    }
    let commonest =
        |old: &str| Some(swaps.get(old)?.iter().max_by_key(|(_, count)| **count)?.0.as_str());
    // A definition that has moved as well is in no place where the old one was.
    let most_alike = |old: &str| {
        let old = before.get(old)?;
        let share = |new: &HashSet<&str>| {
            200 * new.intersection(old).count() / (new.len() + old.len()).max(1)
        };
        let (name, new) = added.iter().take(MOST_DEFINITIONS).max_by_key(|(_, new)| share(new))?;
        if share(new) >= 75 { Some(*name) } else { None }
    };
    let renamed =
        |old: &str| Some((old.to_owned(), commonest(old).or_else(|| most_alike(old))?.to_owned()));
    missing.into_iter().filter_map(renamed).collect()
}

fn renamed(text: &str, renames: &BTreeMap<String, String>) -> String {
    let rename =
        |found: &Captures| renames.get(&found[0]).map_or(&found[0], String::as_str).to_owned();
    let in_target = |found: &Captures| WORD.replace_all(&found[0], rename).into_owned();
    TARGET.replace_all(&TOKEN.replace_all(text, rename), in_target).into_owned()
}

/// Where one of the old imports fails, the imports that are new in the file stand in for it.
fn with_new_imports(text: &str, now: &str) -> String {
    let imports = |text| Vec::from_iter(IMPORT.find_iter(text).map(|found| found.as_str()));
    let (old, new) = (imports(text), imports(now));
    let added = new.iter().filter(|import| !old.contains(import) && !import.contains("__future__"));
    let added: String = added.map(|import| format!("\n    {import}")).collect();
    let guard = |found: &Captures| match &found[0] {
        import if added.is_empty() || new.contains(&import) || import.contains("__future__") => {
            import.to_owned()
        }
        import => format!("try:\n    {import}\nexcept ImportError:{added}"),
    };
    IMPORT.replace_all(text, guard).into_owned()
}

pub fn port(tests: &[EditedText], code: &[EditedText], failures: &[String]) -> PortedTests {
    let renames = renames(tests, code, failures);
    let port_one =
        |file: &EditedText| with_new_imports(&renamed(&file.before, &renames), &file.now);
    PortedTests { texts: tests.iter().map(port_one).collect(), renames }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ported(test: [&str; 2], code: [&str; 2], failure: &str) -> String {
        let edited =
            |[before, now]: [&str; 2]| [EditedText { before: before.into(), now: now.into() }];
        port(&edited(test), &edited(code), &[failure.into()]).texts.remove(0)
    }

    #[test]
    fn a_renamed_function_is_followed_and_what_a_test_expects_stays() {
        let code = ["def fare(age):\n    return 'fare'\n", "def price(age):\n    return 'price'\n"];
        let old = "patch('bus.fare')\nassert bus.fare(4) == 'fare'  # fare\n";
        let new = "patch('bus.price')\nassert bus.price(4) == 'fare'  # fare\n";
        assert_eq!(ported([old, ""], code, "ImportError: cannot import name 'x' from 'bus'"), new);
    }

    #[test]
    fn a_name_that_is_still_there_is_not_followed() {
        let code = ["return Mode.FAST\n", "return Mode.SLOW\n"];
        let test = ["assert mode() == Mode.FAST\n", "assert mode() == Mode.SLOW\n"];
        assert_eq!(ported(test, code, "NameError: name 'other' is not defined"), test[0]);
        let missing =
            "AttributeError: type object 'Mode' has no attribute 'FAST'. Did you mean: 'A'?";
        assert_eq!(ported(test, code, missing), test[1]);
    }

    #[test]
    fn a_function_that_has_moved_is_imported_from_its_new_place() {
        let test = [
            "import os\nfrom a import (f,\n  g)\n",
            "import os\nfrom a import g\nfrom b import f\n",
        ];
        let expected = "import os\ntry:\n    from a import (f,\n  g)\nexcept ImportError:\n    \
                        from a import g\n    from b import f\n";
        assert_eq!(
            ported(test, ["", ""], "ImportError: cannot import name 'f' from 'a'"),
            expected
        );
    }
}
