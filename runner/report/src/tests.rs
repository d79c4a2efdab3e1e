//! What the summary, the Markdown and the page say of a record.

use std::path::Path;

use serde_json::{Value, json};

use super::{html, markdown, summary};
use files::path::with_tilde;
use verdict::record::Record;

/// A stored record of a suite that passed, with these fields in place of its own.
fn record_with(fields: Value) -> Record {
    let stored = include_str!("../../../tests/formats/1/evidence/record.json");
    let mut record: Value = serde_json::from_str(stored).expect("JSON");
    for (name, value) in fields.as_object().expect("an object") {
        record[name] = value.clone();
    }
    serde_json::from_value(record).expect("a record")
}

fn mutant(line: u32, outcome: &str) -> Value {
    json!({
        "location": format!("calc.py:{line}"),
        "kind": "arithmetic",
        "description": "`+` became `-`",
        "outcome": outcome,
        "place": {"file": "calc.py", "line": line, "first_line": line, "lines": ["return a + b"]},
    })
}

fn terminal(record: &Record) -> String {
    let styled = summary::full_text(record, &[], Path::new("out"), None);
    anstream::adapter::strip_str(&styled).to_string()
}

#[test]
fn a_mutant_with_which_no_test_ran_is_listed_and_is_not_counted_as_caught() {
    let record = record_with(json!({
        "mode": "prove",
        "mutants": [mutant(1, "caught"), mutant(2, "broken"), mutant(3, "broken")],
        "problems": [
            {"code": "not-proven", "message": "none ran", "paths": ["calc.py:2"], "tests": []},
        ],
    }));
    let (terminal, markdown, page) =
        (terminal(&record), markdown(&record), html::page(&record, &[]));
    for text in [&terminal, &markdown, &page] {
        assert!(text.contains("not proven: 1 of 1 mutant caught, 2 with which no test ran, on a"));
        assert!(text.contains("calc.py:2") && text.contains("calc.py:3"), "{text}");
        assert!(!text.contains("calc.py:1"), "{text}");
    }
    assert!(terminal.contains("not-proven: none ran\n  calc.py:2  `+` became `-`\n"));
    assert!(markdown.contains("  - `` calc.py:2  `+` became `-` ``\n"));
    let (_, section) = page.split_once("<h2>Mutants with which no test ran").expect("a section");
    assert_eq!(section.matches("return a + b").count(), 2);
}

#[test]
fn only_a_failure_or_a_hang_counts_as_catching_a_mutant() {
    for (outcome, words) in [
        ("caught", "proven: 1 of 1 mutant caught, on"),
        ("hang", "proven: 1 of 1 mutant caught, 1 of them by a hang, on"),
        ("survived", ": 0 of 1 mutant caught, on"),
        ("broken", ": 0 of 0 mutants caught, 1 with which no test ran, on"),
        ("unreached", ": 0 of 0 mutants caught, 1 not reached, on"),
        ("excused", "nothing to prove: 0 of 0 mutants caught, 1 excused, on"),
        ("not-run", ": 0 of 0 mutants caught, 1 not tried, on"),
    ] {
        let record = record_with(json!({"mode": "prove", "mutants": [mutant(1, outcome)]}));
        let verdict = super::verdict(&record);
        assert!(verdict.contains(words), "{verdict}");
        assert_eq!(verdict.starts_with("proven"), matches!(outcome, "caught" | "hang"));
    }
}

#[test]
fn users_text_is_neither_an_escape_nor_markup() {
    let hostile = "<img src=x> \x1b[2J\u{9b} \u{202e} </pre><script>1</script>";
    let problem = json!({
        "code": "tests-failed", "message": hostile, "paths": [hostile], "tests": [hostile],
        "cure": hostile,
    });
    let record = record_with(json!({
        "problems": [problem], "notices": [hostile], "hints": [hostile], "command": [hostile],
        "profile": hostile,
    }));
    let styled = summary::full_text(&record, &[], Path::new(hostile), None);
    let page = html::page(&record, &[hostile.to_owned()]);
    for text in [&styled, &markdown(&record), &page] {
        assert!(!text.contains("\x1b[2J") && !text.contains(['\u{9b}', '\u{202e}']), "{text}");
        assert!(text.contains("\\u{1b}[2J"), "{text}");
    }
    assert!(!page.contains("<img") && !page.contains("<script"));
}

#[test]
fn only_a_path_in_the_home_folder_gets_a_tilde() {
    let written = |path| with_tilde(Path::new(path), Path::new("/home/me"));
    assert_eq!(written("/home/me/.cache"), "~/.cache");
    assert_eq!(written("/home/me2/.cache"), "/home/me2/.cache");
}
