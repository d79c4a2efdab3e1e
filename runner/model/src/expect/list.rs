//! The test list that `sealrun pin` writes: one id a line, made to be read in a diff.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Cases;
use crate::TestId;

const HEADING: &str = "# sealrun test list, format ";
/// Format 2 adds the counts of sessions, and format 3 those of cases. A list is written in the
/// lowest format that can hold it.
const PLAIN: u32 = 1;
const WITH_SESSIONS: u32 = 2;
const WITH_CASES: u32 = 3;
const ORIGIN: &str = "# pinned from ";
const MAY_SKIP: &str = "may-skip ";

#[derive(Default)]
pub struct List {
    pub tests: BTreeSet<TestId>,
    pub skips: BTreeSet<TestId>,
    /// The tests that ran in several sessions, and in how many.
    pub sessions: BTreeMap<TestId, u32>,
    /// The functions that are pinned by their number of cases. That number includes any case that
    /// `tests` also has.
    pub cases: BTreeMap<TestId, Cases>,
    /// Why some of the skips occur. These are written as comments, and are not read back.
    pub causes: BTreeMap<TestId, Vec<String>>,
    /// Lists of earlier releases, and those written by hand, have none.
    pub origin: Option<Origin>,
}

impl List {
    /// How many tests it stands for.
    pub fn test_count(&self) -> usize {
        let named = self.tests.iter().filter(|id| !self.cases.contains_key(id.function()));
        self.cases.values().fold(named.count(), |sum, cases| sum.saturating_add(cases.count))
    }

    /// How many of them may skip.
    pub fn skip_count(&self) -> usize {
        self.cases.values().fold(self.skips.len(), |sum, cases| sum.saturating_add(cases.may_skip))
    }
}

/// How many cases of each function a list requires, in all sessions together.
pub fn cases_by_function<'a>(
    tests: impl IntoIterator<Item = &'a TestId>,
    sessions: &BTreeMap<TestId, u32>,
    cases: &'a BTreeMap<TestId, Cases>,
) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    for id in tests {
        *counts.entry(id.function()).or_default() += sessions.get(id).map_or(1, |it| *it as usize);
    }
    counts.extend(cases.iter().map(|(function, cases)| (function.as_str(), cases.count)));
    counts
}

/// The run that a list was pinned from.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub profile: String,
    pub command: Vec<String>,
}

/// The tests that are still `listed` and now need fewer sessions, with the old and the new number.
pub fn fewer_sessions<'a>(
    old: &'a BTreeMap<TestId, u32>,
    new: &BTreeMap<TestId, u32>,
    listed: &BTreeSet<TestId>,
) -> Vec<(&'a TestId, u32, u32)> {
    let counts = old.iter().map(|(id, before)| (id, *before, new.get(id).copied().unwrap_or(1)));
    counts.filter(|(id, before, now)| now < before && listed.contains(*id)).collect()
}

/// Whether `text` is a list that `write` made.
pub fn is_generated(text: &str) -> bool {
    common::text::without_bom(text).starts_with(HEADING)
}

/// For a line such as `2x ID`, the count and the rest.
fn split_count(line: &str) -> Option<(&str, &str)> {
    let (count, rest) = line.split_once("x ")?;
    let is_number = !count.is_empty() && count.bytes().all(|byte| byte.is_ascii_digit());
    if is_number { Some((count, rest.trim_start())) } else { None }
}

/// For a line such as `3 cases of ID` or `3 cases (1 may skip) of ID`, the numbers and the rest.
fn split_cases(line: &str) -> Option<(Cases, &str)> {
    let (numbers, rest) = line.split_once(" of ")?;
    let (count, may_skip) = match numbers.strip_suffix(" may skip)") {
        Some(both) => both.split_once(" (")?,
        None => (numbers, "0"),
    };
    let count = count.strip_suffix(" cases").or(count.strip_suffix(" case"))?;
    let cases = Cases { count: count.parse().ok()?, may_skip: may_skip.parse().ok()? };
    Some((cases, rest.trim_start()))
}

/// An id that would be misread in this `format` is written as a JSON string.
fn write_id(id: &TestId, format: u32) -> String {
    let is_plain = !id.is_empty()
        && id.trim() == id.as_str()
        && !id.starts_with(['#', '"'])
        && !id.starts_with(MAY_SKIP)
        && (format < WITH_SESSIONS || split_count(id).is_none())
        && (format < WITH_CASES || split_cases(id).is_none())
        && !id.contains(char::is_control);
    if is_plain { id.to_string() } else { serde_json::Value::from(&**id).to_string() }
}

pub fn write(list: &List) -> String {
    let format = if !list.cases.is_empty() {
        WITH_CASES
    } else if !list.sessions.is_empty() {
        WITH_SESSIONS
    } else {
        PLAIN
    };
    let mut text = format!("{HEADING}{format}\n");
    if let Some(origin) = &list.origin {
        text += &format!("{ORIGIN}{}\n", serde_json::json!(origin));
    }
    for id in BTreeSet::from_iter(list.tests.iter().chain(list.cases.keys())) {
        let written = write_id(id, format);
        for cause in list.causes.get(id).into_iter().flatten() {
            text += &format!("# The next test {}.\n", cause.replace(char::is_control, " "));
        }
        if let Some(cases) = list.cases.get(id) {
            text += &format!("{cases} of {written}\n");
            continue;
        }
        text.extend(list.sessions.get(id).map(|count| format!("{count}x ")));
        text.extend([if list.skips.contains(id) { MAY_SKIP } else { "" }, &written, "\n"]);
    }
    text
}

pub fn parse(text: &str) -> Result<List, String> {
    let mut list = List::default();
    let mut lines = BTreeMap::new();
    let mut format = PLAIN;
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        match line.strip_prefix(HEADING).map(str::parse::<u32>) {
            None => {}
            Some(Ok(known @ PLAIN..=WITH_CASES)) => format = format.max(known),
            Some(Ok(format)) => return Err(format!("its format, {format}, needs a newer sealrun")),
            Some(Err(_)) => return Err(format!("line {number} must end with its format's number")),
        }
        if let Some(json) = line.strip_prefix(ORIGIN).filter(|rest| rest.starts_with('{')) {
            list.origin =
                serde_json::from_str(json).map_err(|_| format!("line {number} is damaged"))?;
        }
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let added = match split_cases(line) {
            Some((cases, function)) if format >= WITH_CASES => {
                add_cases(&mut list, cases, function)
            }
            _ => add_test(&mut list, line, format),
        };
        let id = added.map_err(|cause| format!("line {number} {cause}"))?;
        if let Some(first) = lines.insert(id.clone(), number) {
            return Err(format!("line {number} repeats line {first}: {id}"));
        }
    }
    Ok(list)
}

fn parse_id(written: &str) -> Result<TestId, String> {
    if !written.starts_with('"') {
        return Ok(TestId::new(written));
    }
    serde_json::from_str(written).map_err(|_| "starts a quoted id, and is no JSON string".into())
}

fn add_cases(list: &mut List, cases: Cases, written: &str) -> Result<TestId, String> {
    let function = parse_id(written)?;
    if cases.count == 0 {
        return Err("must have at least one case".into());
    }
    if cases.may_skip > cases.count {
        return Err("lets more cases skip than it has".into());
    }
    if function.function() != function.as_str() {
        return Err("must name a function, without the parameters of a case".into());
    }
    list.cases.insert(function.clone(), cases);
    Ok(function)
}

fn add_test(list: &mut List, line: &str, format: u32) -> Result<TestId, String> {
    let counted = if format >= WITH_SESSIONS { split_count(line) } else { None };
    let (count, line) = counted.unwrap_or(("1", line));
    let Ok(count @ 1..) = count.parse::<u32>() else {
        return Err(format!("cannot ask for {count} sessions"));
    };
    let written = line.strip_prefix(MAY_SKIP).map_or(line, str::trim_start);
    let id = parse_id(written)?;
    if written != line {
        list.skips.insert(id.clone());
    }
    if count > 1 {
        list.sessions.insert(id.clone(), count);
    }
    list.tests.insert(id.clone());
    Ok(id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use common::random_input::{for_each_seed, mangled, text};

    #[test]
    fn any_list_reads_back_the_same_and_so_does_whatever_an_edit_leaves() {
        for_each_seed(|random| {
            let tests: BTreeSet<_> = (0..6).map(|_| TestId::new(text(random))).collect();
            let skips = tests.iter().filter(|_| random.bool()).cloned().collect();
            let counts = tests.iter().map(|id| (id.clone(), random.u32(..4)));
            let sessions = counts.filter(|(_, count)| *count > 1).collect();
            let mut cases = BTreeMap::new();
            for _ in 0..random.usize(..3) {
                let function = TestId::new(TestId::new(text(random)).function());
                if !tests.contains(&function) {
                    cases.insert(function, Cases { count: 2, may_skip: random.usize(..3) });
                }
            }
            let written = write(&List { tests, skips, sessions, cases, ..List::default() });
            assert_eq!(parse(&written).map(|list| write(&list)), Ok(written.clone()));
            let edited = mangled(random, written.as_bytes());
            if let Ok(list) = parse(&String::from_utf8_lossy(&edited)) {
                let again = parse(&write(&list)).expect("valid");
                assert_eq!((again.tests, again.skips), (list.tests, list.skips));
                assert_eq!((again.sessions, again.cases), (list.sessions, list.cases));
            }
        });
    }

    #[test]
    fn a_count_of_cases_needs_format_3_and_is_an_id_in_the_earlier_ones() {
        let mut list = parse("# sealrun test list, format 2\n2 cases of a\n").expect("valid");
        assert_eq!(write(&list), "# sealrun test list, format 1\n2 cases of a\n");
        list.cases.insert(TestId::new("f::b"), Cases { count: 3, may_skip: 1 });
        let text =
            "# sealrun test list, format 3\n\"2 cases of a\"\n3 cases (1 may skip) of f::b\n";
        assert_eq!(write(&list), text);
        let again = parse(text).expect("valid");
        assert_eq!((again.test_count(), again.skip_count()), (4, 1));
        assert_eq!((again.tests, again.cases), (list.tests, list.cases));
    }

    #[test]
    fn any_id_reads_back_the_same() {
        let ids = ["a::b[c d]", "", " a", "# a", "\"a", "may-skip a", "a\r\nb", "a\u{a0}", "2x a"];
        let tests = BTreeSet::from(ids.map(TestId::new));
        for skips in [BTreeSet::new(), tests.clone()] {
            for sessions in [BTreeMap::new(), BTreeMap::from([(TestId::new(" a"), 12)])] {
                let list = List {
                    tests: tests.clone(),
                    skips: skips.clone(),
                    sessions,
                    ..List::default()
                };
                let text = write(&list);
                assert_eq!(text.contains("format 1"), list.sessions.is_empty());
                let again = parse(&text.replace('\n', "\r\n")).expect("valid");
                assert_eq!((again.tests, again.skips), (list.tests, list.skips));
                assert_eq!(again.sessions, list.sessions);
            }
        }
    }
}
