//! The test list that `sealrun pin` writes: one id a line, made to be read in a diff.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::TestId;

const HEADING: &str = "# sealrun test list, format ";
const FORMAT: u32 = 1;
const ORIGIN: &str = "# pinned from ";
const MAY_SKIP: &str = "may-skip ";

#[derive(Default)]
pub struct List {
    pub tests: BTreeSet<TestId>,
    pub skips: BTreeSet<TestId>,
    /// Lists of earlier releases, and those written by hand, have none.
    pub origin: Option<Origin>,
}

/// The run that a list was pinned from.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub profile: String,
    pub command: Vec<String>,
}

/// Whether `text` is a list that `write` made.
pub fn is_generated(text: &str) -> bool {
    common::text::without_bom(text).starts_with(HEADING)
}

pub fn write(list: &List) -> String {
    let mut text = format!("{HEADING}{FORMAT}\n");
    if let Some(origin) = &list.origin {
        text += &format!("{ORIGIN}{}\n", serde_json::json!(origin));
    }
    for id in &list.tests {
        let is_plain = !id.is_empty()
            && id.trim() == id.as_str()
            && !id.starts_with(['#', '"'])
            && !id.starts_with(MAY_SKIP)
            && !id.contains(char::is_control);
        let written =
            if is_plain { id.to_string() } else { serde_json::Value::from(&**id).to_string() };
        text.extend([if list.skips.contains(id) { MAY_SKIP } else { "" }, &written, "\n"]);
    }
    text
}

pub fn parse(text: &str) -> Result<List, String> {
    let mut list = List::default();
    let mut lines = BTreeMap::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        match line.strip_prefix(HEADING).map(str::parse::<u32>) {
            None | Some(Ok(FORMAT)) => {}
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
            let written = write(&List { tests, skips, origin: None });
            assert_eq!(parse(&written).map(|list| write(&list)), Ok(written.clone()));
            let edited = mangled(random, written.as_bytes());
            if let Ok(list) = parse(&String::from_utf8_lossy(&edited)) {
                let again = parse(&write(&list)).expect("valid");
                assert_eq!((again.tests, again.skips), (list.tests, list.skips));
            }
        });
    }

    #[test]
    fn any_id_reads_back_the_same() {
        let ids = ["a::b[c d]", "", " a", "# a", "\"a", "may-skip a", "a\r\nb", "a\u{a0}"];
        let tests = BTreeSet::from(ids.map(TestId::new));
        for skips in [BTreeSet::new(), tests.clone()] {
            let text = write(&List { tests: tests.clone(), skips: skips.clone(), origin: None });
            let again = parse(&text.replace('\n', "\r\n")).expect("valid");
            assert_eq!((&again.tests, again.skips), (&tests, skips));
        }
    }
}
