//! The summary for a pull request or a job's page. Users' text stands in code spans, where it is
//! neither markup, a link nor a mention.

use super::{change, plain, wording};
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

/// One of our sentences, which may quote users' text anywhere in it.
fn prose(text: &str) -> String {
    let word = |word: &str| {
        let bare = word.trim_end_matches([',', ';', ':']);
        let is_word = bare.chars().all(|letter| letter.is_alphanumeric() || "-'".contains(letter));
        if is_word { word.to_owned() } else { code(bare) + &word[bare.len()..] }
    };
    let parts = text.split('`').enumerate().filter(|(_, part)| !part.is_empty());
    let parts = parts.map(|(index, part)| match index % 2 {
        0 => part.split(' ').map(word).collect::<Vec<_>>().join(" "),
        _ => code(part),
    });
    // Two spans that touch would read as one longer fence.
    parts.fold(String::new(), |all, part| {
        let gap = if all.ends_with('`') && part.starts_with('`') { " " } else { "" };
        all + gap + &part
    })
}

fn list(indent: &str, items: Vec<String>, lines: &mut Vec<String>) {
    let more = items.len().saturating_sub(MOST);
    lines.extend(items.iter().take(MOST).map(|item| format!("{indent}- {item}")));
    lines.extend((more > 0).then(|| format!("{indent}- and {more} more, listed in `record.json`")));
}

fn folded(title: &str, items: Vec<String>, lines: &mut Vec<String>) {
    if !items.is_empty() {
        lines.push(format!("\n<details><summary>{title}</summary>\n"));
        list("", items, lines);
        lines.push("\n</details>".into());
    }
}

pub fn markdown(record: &Record) -> String {
    let mut lines = vec![format!("## sealrun: {}\n", wording::verdict(record))];
    for problem in &record.problems {
        lines.push(format!("- **{}**: {}", problem.code, prose(&problem.message)));
        for (heading, items) in wording::subjects(problem, record).into_iter().take(10) {
            lines.extend(heading.iter().map(|heading| format!("  - {}", code(heading))));
            let indent = if heading.is_some() { "    " } else { "  " };
            list(indent, items.iter().map(|item| code(item)).collect(), &mut lines);
        }
        lines.extend(problem.cure.iter().map(|cure| format!("  - cure: {}", prose(cure))));
    }
    for (sentence, items) in wording::remarks(record) {
        lines.push(format!("- {}", prose(&sentence)));
        list("  ", items.iter().map(|item| code(item)).collect(), &mut lines);
    }
    if !record.proofs.is_empty() {
        // An indented block, which nothing in it can end.
        lines.push("\nPatches:\n".into());
        lines.extend(
            super::proofs::table(record, MOST).iter().map(|line| format!("    {}", plain(line))),
        );
    }
    lines.push("\n| | |\n|---|---|".into());
    // A backslash before the bar would undo its escape.
    let cell = |text: &str| code(&text.replace("\\|", "\\ |")).replace('|', "\\|");
    for (label, value) in wording::provenance(record) {
        lines.push(format!("| {label} | {} |", cell(&value)));
    }
    for (name, values, expected) in wording::properties(record).into_iter().take(MOST) {
        let rule = expected.map_or(String::new(), |rule| format!(", must be {}", cell(&rule)));
        lines.push(format!("| {} | {}{rule} |", cell(name), cell(&values)));
    }
    let remarks =
        record.hints.iter().chain(&record.notices).map(|note| format!("note: {}", prose(note)));
    folded("Notes", remarks.collect(), &mut lines);
    if let Some(run) = record.runs.last() {
        let mut tests = Vec::from_iter(&run.tests);
        tests.sort_by_key(|test| std::cmp::Reverse(test.outcome));
        let tests = tests.iter().map(|test| match test.outcome {
            Outcome::Passed => format!("passed {}", code(&test.id)),
            other => format!("**{other}** {}", code(&test.id)),
        });
        folded(&format!("Tests: {}", wording::tally(run)), tests.collect(), &mut lines);
        let changes = run.changes.iter().map(|file| change(file.kind, &code(&file.path)));
        folded(&count(run.changes.len(), "change"), changes.collect(), &mut lines);
        let hash = |read: &Read| read.sha256.as_deref().map_or("changed", digest::short).to_owned();
        let reads =
            run.reads.iter().map(|read| format!("{} {}", code(&read.path), code(&hash(read))));
        folded(&format!("{} read", count(run.reads.len(), "file")), reads.collect(), &mut lines);
        let libraries = run.libraries.iter().map(|library| code(&library.path));
        folded(&count(run.libraries.len(), "library"), libraries.collect(), &mut lines);
    }
    lines.join("\n")
}
