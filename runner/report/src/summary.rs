//! The lines at the end of a run: details first, and the verdict last, where the eye lands.

use std::path::Path;

use super::wording::{Headline, ON_STUB, Tone, pass_rate};
use super::{BAD, GOOD, QUIET, WARN, emit, plain, print, wording};
use common::{count, shell_word};
use model::{ChangeKind, Code, Isolation, Run, Workspace};
use verdict::Problem;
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
    let gap = if record.runs.is_empty() { "" } else { "\n" };
    emit(&format!("{gap}{}", whole(record, more_notices, evidence, take_from)));
}

/// The summary as a command's result.
pub fn summary_again(record: &Record, evidence: &Path) {
    print(&whole(record, &[], evidence, None));
}

/// The problems and the verdict alone.
pub fn conclusion(record: &Record) {
    let mut lines = Vec::new();
    record.problems.iter().for_each(|problem| describe(problem, record, &mut lines));
    verdict(record, &mut lines);
    emit(&lines.join("\n"));
}

fn whole(
    record: &Record,
    more_notices: &[String],
    evidence: &Path,
    take_from: Option<TakeFrom>,
) -> String {
    let mut lines = Vec::new();
    if let Some(run) = record.runs.last() {
        changes(run, record, take_from, &mut lines);
    }
    lines.extend(
        record
            .notices
            .iter()
            .chain(more_notices)
            .map(|notice| format!("{QUIET}note:{QUIET:#} {}", plain(notice))),
    );
    let accepted = record.weakened.iter().filter(|finding| finding.accepted);
    lines.extend(
        accepted
            .map(|found| format!("{WARN}accepted:{WARN:#} {}", plain(&wording::finding(found)))),
    );
    isolation(&record.isolation, &mut lines);
    lines.extend(super::proofs::table(record, 30).iter().map(|line| plain(line)));
    for (sentence, items) in wording::remarks(record) {
        lines.push(plain(&sentence));
        list(items.into_iter(), 20, &mut lines);
    }
    for problem in &record.problems {
        describe(problem, record, &mut lines);
    }
    let steady: Vec<_> = record.pass_rates.iter().filter(|rate| rate.passes == rate.runs).collect();
    lines.extend(
        steady
            .first()
            .map(|rate| format!("{} each {}", count(steady.len(), "test"), pass_rate(rate))),
    );
    lines.extend(record.hints.iter().map(|hint| format!("{WARN}hint:{WARN:#} {}", plain(hint))));
    verdict(record, &mut lines);
    lines.push(format!("{QUIET}  evidence: {}{QUIET:#}", plain(&evidence.display().to_string())));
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
    let expected = wording::properties(record).into_iter().filter(|(.., rule)| rule.is_some());
    let values: Vec<_> = expected.map(|(name, values, _)| format!("{name} = {values}")).collect();
    let details =
        [values.join("; "), wording::setting(record)].into_iter().filter(|part| !part.is_empty());
    lines.extend(details.map(|detail| format!("{QUIET}  {}{QUIET:#}", plain(&detail))));
}

fn isolation(isolation: &Isolation, lines: &mut Vec<String>) {
    let Some(level) = isolation.level else { return };
    let reason = match &isolation.reason {
        Some(reason) => plain(reason),
        None if isolation.unprotected.is_empty() => return,
        None => "with exceptions on this host".into(),
    };
    lines.push(format!("{WARN}isolation:{WARN:#} {level} ({reason})"));
    lines
        .extend(isolation.unprotected.iter().map(|gap| format!("  not protected: {}", plain(gap))));
}

fn list(items: impl ExactSizeIterator<Item = String>, most: usize, lines: &mut Vec<String>) {
    let total = items.len();
    let shown = if total <= most + 1 { total } else { most };
    lines.extend(items.take(shown).map(|item| format!("  {}", plain(&item))));
    if shown < total {
        lines.push(format!("  and {} more, listed in record.json", total - shown));
    }
}

fn changes(run: &Run, record: &Record, take_from: Option<TakeFrom>, lines: &mut Vec<String>) {
    if run.changes.is_empty() {
        return;
    }
    let number = count(run.changes.len(), "file");
    lines.push(match record.isolation.workspace {
        Some(Workspace::Copy) => format!("the run changed {number} in its copy of the checkout"),
        _ => format!("the run tried to change {number}; your checkout is untouched"),
    });
    // A thousand files under one folder must not crowd out the one beside it.
    let mut groups: Vec<(ChangeKind, &str, Vec<&str>)> = Vec::new();
    for change in &run.changes {
        let top = change.path.split('/').next().unwrap_or_default();
        match groups
            .iter_mut()
            .rev()
            .take(3)
            .find(|(kind, folder, _)| (*kind, *folder) == (change.kind, top))
        {
            Some((_, _, paths)) => paths.push(&change.path),
            None => groups.push((change.kind, top, vec![&change.path])),
        }
    }
    let is_folded = |paths: &[&str]| run.changes.len() > 12 && paths.len() >= 5;
    let rows = groups.iter().flat_map(|(kind, top, paths)| {
        if is_folded(paths) {
            vec![super::change(*kind, &format!("{top}/ ({} files)", paths.len()))]
        } else {
            paths.iter().map(|path| super::change(*kind, path)).collect()
        }
    });
    list(rows.collect::<Vec<_>>().into_iter(), 15, lines);
    let is_golden =
        |path: &str| record.golden.iter().any(|golden| Path::new(path).starts_with(&golden.path));
    let is_takeable = |path: &str| !is_golden(path) && !Path::new(path).starts_with(".git");
    let takeable = groups
        .iter()
        .filter(|(kind, _, paths)| *kind != ChangeKind::Deleted && is_takeable(paths[0]));
    let mut examples =
        takeable.map(|(_, top, paths)| if is_folded(paths) { top } else { paths[0] });
    if let Some(path) = take_from.and_then(|take_from| examples.find_map(take_from)) {
        lines.push(format!(
            "{QUIET}to get one: sealrun take {}{QUIET:#}",
            plain(&shell_word(&path))
        ));
    }
}

fn describe(problem: &Problem, record: &Record, lines: &mut Vec<String>) {
    let refused = record.runs.is_empty();
    let label =
        if refused { format!("refused ({})", problem.code) } else { problem.code.to_string() };
    lines.push(format!("{BAD}{label}:{BAD:#} {}", plain(&problem.message)));
    let is_the_point = matches!(problem.code, Code::Weakened | Code::HollowTest | Code::Survived);
    let most = if refused || is_the_point { 50 } else { 10 };
    let groups = wording::subjects(problem, record);
    for (heading, items) in groups.iter().take(most) {
        lines.extend(heading.iter().map(|heading| format!("  {}", plain(heading))));
        let (indent, most) = if heading.is_some() { ("  ", 3) } else { ("", most) };
        let mut inner = Vec::new();
        list(items.iter().cloned(), most, &mut inner);
        lines.extend(inner.iter().map(|line| format!("{indent}{line}")));
    }
    if groups.len() > most {
        lines.push(format!("  and {} more reasons, listed in record.json", groups.len() - most));
    }
    lines.extend(problem.cure.as_deref().map(plain));
}
