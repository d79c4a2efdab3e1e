//! The summary for a pull request or a job's page. Users' text stands in code spans, where it is
//! neither markup, a link nor a mention.

use super::wording::{HeadedList, PropertyRow};
use super::{change, plain, problems, proofs, provenance, wording};
use common::{count, digest};
use model::{Outcome, Read};
use verdict::record::Record;

/// With this many rows in a list, and characters in a row, a summary fits in a comment.
const MOST: usize = 40;
const WIDEST: usize = 300;

fn code(text: &str) -> String {
    let mut text = plain(text);
    if let Some((end, _)) = text.char_indices().nth(WIDEST) {
        text.replace_range(end.., "…");
    }
    let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest + 1);
    let gap = if longest > 0 || text.is_empty() { " " } else { "" };
    format!("{fence}{gap}{text}{gap}{fence}")
}

/// One of sealrun's sentences, which may quote users' text anywhere in it.
fn prose(text: &str) -> String {
    let word = |word: &str| {
        let bare = word.trim_end_matches([',', ';', ':']);
        let is_word = bare.chars().all(|letter| letter.is_alphanumeric() || "-'".contains(letter));
        if is_word { word.to_owned() } else { code(bare) + &word[bare.len()..] }
    };
    let mut all = String::new();
    for (index, part) in text.split('`').enumerate().filter(|(_, part)| !part.is_empty()) {
        let is_code = index % 2 == 1;
        let part =
            if is_code { code(part) } else { Vec::from_iter(part.split(' ').map(word)).join(" ") };
        // Two spans that touch would read as one longer fence.
        if all.ends_with('`') && part.starts_with('`') {
            all.push(' ');
        }
        all += &part;
    }
    all
}

fn list(indent: &str, items: impl ExactSizeIterator<Item = String>, lines: &mut Vec<String>) {
    let more = items.len().saturating_sub(MOST);
    lines.extend(items.take(MOST).map(|item| format!("{indent}- {item}")));
    if more > 0 {
        lines.push(format!("{indent}- and {more} more, listed in `record.json`"));
    }
}

fn folded(title: &str, items: impl ExactSizeIterator<Item = String>, lines: &mut Vec<String>) {
    if items.len() > 0 {
        lines.push(format!("\n<details><summary>{title}</summary>\n"));
        list("", items, lines);
        lines.push("\n</details>".into());
    }
}

pub fn markdown(record: &Record) -> String {
    let mut lines = vec![format!("## sealrun: {}\n", wording::verdict(record))];
    for problem in &record.problems {
        lines.push(format!("- **{}**: {}", problem.code, prose(&problem.message)));
        for HeadedList { heading, items } in problems::subjects(problem, record).iter().take(10) {
            let indent = if heading.is_empty() { "  " } else { "    " };
            if !heading.is_empty() {
                lines.push(format!("  - {}", code(heading)));
            }
            list(indent, items.iter().map(|item| code(item)), &mut lines);
        }
        lines.extend(problem.cure.iter().map(|cure| format!("  - cure: {}", prose(cure))));
    }
    for HeadedList { heading, items } in wording::remarks(record) {
        lines.push(format!("- {}", prose(&heading)));
        list("  ", items.iter().map(|item| code(item)), &mut lines);
    }
    if !record.proofs.is_empty() {
        // The table is an indented block, because no text in such a block can end it.
        lines.push("\nPatches:\n".into());
        lines.extend(proofs::table(record, MOST).iter().map(|line| format!("    {line}")));
    }
    lines.push("\n| | |\n|---|---|".into());
    // A backslash before the bar would undo its escape.
    let cell = |text: &str| code(&text.replace("\\|", "\\ |")).replace('|', "\\|");
    for (label, value) in provenance::table(record) {
        lines.push(format!("| {label} | {} |", cell(&value)));
    }
    let properties = wording::properties(record);
    if properties.iter().any(|row| row.at_base.is_some()) {
        lines.push("\n| property | at the base | now |\n|---|---|---|".into());
    }
    for PropertyRow { name, values, at_base, rule } in properties.into_iter().take(MOST) {
        let rule = rule.map_or(String::new(), |rule| format!(", must be {}", cell(&rule)));
        let at_base = at_base.map_or(String::new(), |values| format!(" {} |", cell(&values)));
        lines.push(format!("| {} |{at_base} {}{rule} |", cell(&name), cell(&values)));
    }
    let notes = Vec::from_iter(record.hints.iter().chain(&record.notices));
    folded("Notes", notes.iter().map(|note| format!("note: {}", prose(note))), &mut lines);
    if let Some(run) = record.runs.last() {
        let mut tests = Vec::from_iter(&run.tests);
        tests.sort_by_key(|test| std::cmp::Reverse(test.outcome));
        let tests = tests.iter().map(|test| match test.outcome {
            Outcome::Passed => format!("passed {}", code(&test.id)),
            other => format!("**{other}** {}", code(&test.id)),
        });
        folded(&format!("Tests: {}", wording::tally(run)), tests, &mut lines);
        let changes = run.changes.iter().map(|file| change(file.kind, &code(&file.path)));
        folded(&count(run.changes.len(), "change"), changes, &mut lines);
        let hash = |read: &Read| read.sha256.as_deref().map_or("changed", digest::short).to_owned();
        let reads =
            run.reads.iter().map(|read| format!("{} {}", code(&read.path), code(&hash(read))));
        folded(&format!("{} read", count(run.reads.len(), "file")), reads, &mut lines);
        let libraries = run.libraries.iter().map(|library| code(&library.path));
        folded(&count(run.libraries.len(), "library"), libraries, &mut lines);
    }
    lines.join("\n")
}
