//! The lines at the end of a run: details first, and the verdict last, where the eye lands.

use std::path::Path;

use super::wording::{HeadedList, Headline, ON_STUB, PropertyRow, Tone, pass_rate};
use super::{
    BAD, GOOD, QUIET, WARN, emit, findings, labelled, plain, print, problems, proofs, provenance,
    wording,
};
use common::{count, shell_word};
use model::{ChangeKind, Code, Isolation, Run, Workspace};
use verdict::record::Record;

/// Turns a path in the checkout into what must be typed in the current folder. None for one that
/// is not kept.
type TakeFrom<'a> = &'a dyn Fn(&str) -> Option<String>;

/// `more_notices` are about this machine and its other runs, and so are not in the record.
pub fn summary(
    record: &Record,
    more_notices: &[String],
    evidence: &Path,
    take_from: Option<TakeFrom>,
) {
    let gap = if record.runs.is_empty() && record.setup.is_none() { "" } else { "\n" };
    emit(&format!("{gap}{}", full_text(record, more_notices, evidence, take_from)));
}

/// The summary as a command's result.
pub fn summary_again(record: &Record, evidence: &Path) {
    print(&full_text(record, &[], evidence, None));
}

/// The problems and the verdict alone.
pub fn conclusion(record: &Record) {
    let mut lines = Vec::new();
    describe_problems(record, &mut lines);
    verdict(record, &mut lines);
    emit(&lines.join("\n"));
}

pub(crate) fn full_text(
    record: &Record,
    more_notices: &[String],
    evidence: &Path,
    take_from: Option<TakeFrom>,
) -> String {
    let mut lines = Vec::new();
    if let Some(run) = record.runs.last() {
        changes(run, record, take_from, &mut lines);
    }
    let notices = record.notices.iter().chain(more_notices);
    lines.extend(notices.map(|notice| labelled(QUIET, "note", notice)));
    lines.extend(findings::accepted(record).map(|finding| labelled(WARN, "accepted", &finding)));
    isolation(&record.isolation, &mut lines);
    lines.extend(proofs::table(record, 30));
    for HeadedList { heading, items } in wording::remarks(record) {
        lines.push(plain(&heading));
        list("  ", &items, 20, &mut lines);
    }
    if let Some(found) = record.explanation.as_ref().filter(|found| !found.settings.is_empty()) {
        lines.push(
            "with these settings in sealrun.toml, the suite behaves as it does outside:\n".into(),
        );
        lines.extend(found.settings.trim().lines().chain([""]).map(plain));
    }
    describe_problems(record, &mut lines);
    let steady: Vec<_> = record.pass_rates.iter().filter(|rate| rate.passes == rate.runs).collect();
    if let Some(rate) = steady.first() {
        lines.push(format!("{} each {}", count(steady.len(), "test"), pass_rate(rate)));
    }
    lines.extend(record.hints.iter().map(|hint| labelled(WARN, "hint", hint)));
    lines.extend(wording::pointer_to_explain(record).map(quiet));
    verdict(record, &mut lines);
    lines.push(quiet(&format!("  evidence: {}", evidence.display())));
    lines.join("\n")
}

fn verdict(record: &Record, lines: &mut Vec<String>) {
    let Headline { tone, word, on_stub, rest } = wording::headline(record);
    let style = match tone {
        Tone::Good => GOOD,
        Tone::Doubtful => WARN,
        Tone::Bad => BAD,
    };
    let stub = if on_stub { format!(" {WARN}{ON_STUB}{WARN:#}") } else { String::new() };
    lines.push(format!("sealrun: {style}{word}{style:#}{stub}{rest}"));
    let expected = wording::properties(record).into_iter().filter(|row| row.rule.is_some());
    let values =
        Vec::from_iter(expected.map(|PropertyRow { name, values, at_base, .. }| match at_base {
            Some(at_base) => format!("{name} = {values} (at the base, {at_base})"),
            None => format!("{name} = {values}"),
        }));
    if !values.is_empty() {
        lines.push(quiet(&format!("  {}", values.join("; "))));
    }
    lines.push(quiet(&format!("  {}", provenance::line(record))));
}

fn quiet(text: &str) -> String {
    format!("{QUIET}{}{QUIET:#}", plain(text))
}

fn isolation(isolation: &Isolation, lines: &mut Vec<String>) {
    let Some(level) = isolation.level else { return };
    let reason = match &isolation.reason {
        Some(reason) => reason,
        None if isolation.unprotected.is_empty() => return,
        None => "with exceptions on this host",
    };
    lines.push(labelled(WARN, "isolation", &format!("{level} ({reason})")));
    for gap in &isolation.unprotected {
        lines.push(format!("  not protected: {}", plain(gap)));
    }
}

fn list(indent: &str, items: &[String], most: usize, lines: &mut Vec<String>) {
    let shown = if items.len() <= most + 1 { items.len() } else { most };
    lines.extend(items[..shown].iter().map(|item| format!("{indent}{}", plain(item))));
    if shown < items.len() {
        lines.push(format!("{indent}and {} more, listed in record.json", items.len() - shown));
    }
}

fn changes(run: &Run, record: &Record, take_from: Option<TakeFrom>, lines: &mut Vec<String>) {
    if run.changes.is_empty() {
        return;
    }
    let number = count(run.changes.len(), "file");
    lines.push(match record.isolation.workspace {
        Some(Workspace::Copy) if !record.isolation.unprotected.is_empty() => {
            format!("the run changed {number} in its copy of the checkout")
        }
        _ => format!("the run tried to change {number}; your checkout is untouched"),
    });
    // A thousand files under one folder must not crowd out the one beside it.
    let mut groups: Vec<(ChangeKind, &str, Vec<&str>)> = Vec::new();
    for change in &run.changes {
        let top = change.path.split('/').next().unwrap_or_default();
        let mut recent = groups.iter_mut().rev().take(3);
        match recent.find(|(kind, folder, _)| *kind == change.kind && *folder == top) {
            Some((_, _, paths)) => paths.push(&change.path),
            None => groups.push((change.kind, top, vec![&change.path])),
        }
    }
    let is_golden = |path: &Path| record.golden.iter().any(|it| path.starts_with(&it.path));
    let mut rows = Vec::new();
    let mut takeable = Vec::new();
    for (kind, top, paths) in groups {
        let is_folded = run.changes.len() > 12 && paths.len() >= 5;
        if is_folded {
            rows.push(super::change(kind, &format!("{top}/ ({} files)", paths.len())));
        } else {
            rows.extend(paths.iter().map(|path| super::change(kind, path)));
        }
        if kind != ChangeKind::Deleted && top != ".git" && !is_golden(Path::new(paths[0])) {
            takeable.push(if is_folded { top } else { paths[0] });
        }
    }
    list("  ", &rows, 15, lines);
    if let Some(path) = take_from.and_then(|take_from| takeable.into_iter().find_map(take_from)) {
        lines.push(quiet(&format!("to get one: sealrun take {}", shell_word(&path))));
    }
}

fn describe_problems(record: &Record, lines: &mut Vec<String>) {
    let is_refused = record.runs.is_empty();
    for problem in &record.problems {
        let code = problem.code;
        let is_of_refusal = is_refused && record.setup.is_none();
        let label = if is_of_refusal { format!("refused ({code})") } else { code.to_string() };
        lines.push(labelled(BAD, &label, &problem.message));
        // The user ran the command in order to see these lists.
        let is_result = matches!(code, Code::Weakened | Code::HollowTest | Code::Survived);
        let most = if is_refused || is_result { 50 } else { 10 };
        let groups = problems::subjects(problem, record);
        for HeadedList { heading, items } in groups.iter().take(most) {
            if heading.is_empty() {
                list("  ", items, most, lines);
            } else {
                lines.push(format!("  {}", plain(heading)));
                list("    ", items, 3, lines);
            }
        }
        if groups.len() > most {
            lines
                .push(format!("  and {} more reasons, listed in record.json", groups.len() - most));
        }
        lines.extend(problem.cure.as_deref().map(plain));
    }
}
