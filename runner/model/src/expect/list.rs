//! The test list that `sealrun pin` writes: one id a line, made to be read in a diff.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::TestId;

const HEADING: &str = "# sealrun test list, format ";
/// Format 2 adds the counts of sessions. A list that has none is written in format 1.
const PLAIN: u32 = 1;
const WITH_SESSIONS: u32 = 2;
const ORIGIN: &str = "# pinned from ";
const MAY_SKIP: &str = "may-skip ";

#[derive(Default)]
pub struct List {
    pub tests: BTreeSet<TestId>,
    pub skips: BTreeSet<TestId>,
    /// The tests that ran in several sessions, and in how many.
    pub sessions: BTreeMap<TestId, u32>,
    /// Why some of the skips occur. These are written as comments, and are not read back.
    pub causes: BTreeMap<TestId, Vec<String>>,
    /// Lists of earlier releases, and those written by hand, have none.
    pub origin: Option<Origin>,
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

pub fn write(list: &List) -> String {
    let format = if list.sessions.is_empty() { PLAIN } else { WITH_SESSIONS };
    let mut text = format!("{HEADING}{format}\n");
    if let Some(origin) = &list.origin {
        text += &format!("{ORIGIN}{}\n", serde_json::json!(origin));
    }
    for id in &list.tests {
        let is_plain = !id.is_empty()
            && id.trim() == id.as_str()
            && !id.starts_with(['#', '"'])
            && !id.starts_with(MAY_SKIP)
            && (format == PLAIN || split_count(id).is_none())
            && !id.contains(char::is_control);
        let written =
            if is_plain { id.to_string() } else { serde_json::Value::from(&**id).to_string() };
        for cause in list.causes.get(id).into_iter().flatten() {
            text += &format!("# The next test {}.\n", cause.replace(char::is_control, " "));
        }
        text.extend(list.sessions.get(id).map(|count| format!("{count}x ")));
        text.extend([if list.skips.contains(id) { MAY_SKIP } else { "" }, &written, "\n"]);
    }
    text
}

pub fn parse(text: &str) -> Result<List, String> {
    let mut list = List::default();
    let mut lines = BTreeMap::new();
    let mut has_counts = false;
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        match line.strip_prefix(HEADING).map(str::parse::<u32>) {
            None | Some(Ok(PLAIN)) => {}
            Some(Ok(WITH_SESSIONS)) => has_counts = true,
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
        let counted = if has_counts { split_count(line) } else { None };
        let (count, line) = counted.unwrap_or(("1", line));
        let Ok(count @ 1..) = count.parse::<u32>() else {
            return Err(format!("line {number} cannot ask for {count} sessions"));
        };
        let written = line.strip_prefix(MAY_SKIP).map_or(line, str::trim_start);
        let id = if written.starts_with('"') {
            serde_json::from_str(written)
                .map_err(|_| format!("line {number} starts a quoted id, and is no JSON string"))?
        } else {
            TestId::new(written)
        };
        if let Some(first) = lines.insert(id.clone(), number) {
            return Err(format!("line {number} repeats line {first}: {id}"));
        }
        if written != line {
            list.skips.insert(id.clone());
        }
        if count > 1 {
            list.sessions.insert(id.clone(), count);
        }
        list.tests.insert(id);
    }
    Ok(list)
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
            let written = write(&List { tests, skips, sessions, ..List::default() });
            assert_eq!(parse(&written).map(|list| write(&list)), Ok(written.clone()));
            let edited = mangled(random, written.as_bytes());
            if let Ok(list) = parse(&String::from_utf8_lossy(&edited)) {
                let again = parse(&write(&list)).expect("valid");
                assert_eq!((again.tests, again.skips), (list.tests, list.skips));
                assert_eq!(again.sessions, list.sessions);
            }
        });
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
