//! The lines at the end of a run: details first, and the verdict last, where the eye lands.

use std::collections::HashMap;
use std::path::Path;

use super::{BAD, GOOD, QUIET, WARN, emit, plain, shell_word};
use crate::digest;
use crate::record::{
    Capture, ChangeKind, Code, GpuMode, Isolation, Level, Mode, Outcome, PassRate, Problem, Record,
    Run, count,
};

/// `take_from` turns a path in the checkout into what must be typed in the current folder.
pub fn summary(record: &Record, evidence: &Path, take_from: &dyn Fn(&str) -> String) {
    let mut lines = Vec::new();
    let run = record.runs.last();
    if let Some(run) = run {
        lines.push(String::new());
        changes(run, record, take_from, &mut lines);
    }
    lines.extend(
        record.notices.iter().map(|notice| format!("{QUIET}note:{QUIET:#} {}", plain(notice))),
    );
    isolation(&record.isolation, &mut lines);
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
    lines.push(verdict(record));
    lines.push(format!("{QUIET}  {}{QUIET:#}", plain(&setting(record, run))));
    lines.push(format!("{QUIET}  evidence: {}{QUIET:#}", plain(&evidence.display().to_string())));
    emit(&lines.join("\n"));
}

fn isolation(isolation: &Isolation, lines: &mut Vec<String>) {
    let Some((level, reason)) = isolation.level.zip(isolation.reason.as_ref()) else { return };
    lines.push(format!("{WARN}isolation:{WARN:#} {level} ({})", plain(reason)));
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

fn changes(
    run: &Run,
    record: &Record,
    take_from: &dyn Fn(&str) -> String,
    lines: &mut Vec<String>,
) {
    if run.changes.is_empty() {
        return;
    }
    let number = count(run.changes.len(), "file");
    lines.push(match record.isolation.level {
        Some(Level::Guarded) => format!("the run changed {number} in its copy of the checkout"),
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
        .find(|(kind, _, paths)| *kind != ChangeKind::Deleted && is_takeable(paths[0]));
    if let Some((_, top, paths)) = takeable {
        let path = take_from(if is_folded(paths) { top } else { paths[0] });
        lines.push(format!(
            "{QUIET}to keep one: sealrun take {}{QUIET:#}",
            plain(&shell_word(&path))
        ));
    }
}

fn describe(problem: &Problem, record: &Record, lines: &mut Vec<String>) {
    let refused = record.runs.is_empty();
    let label =
        if refused { format!("refused ({})", problem.code) } else { problem.code.to_string() };
    lines.push(format!("{BAD}{label}:{BAD:#} {}", plain(&problem.message)));
    let most = if refused { 50 } else { 10 };
    let details = details(problem, record);
    let by = if problem.code == Code::GoldenDamaged { "by " } else { "" };
    let with_detail = |id: &String| {
        format!("{by}{id}{}", details.get(id).map_or(String::new(), |it| format!(" ({it})")))
    };
    list(problem.tests.iter().map(with_detail), most, lines);
    list(problem.paths.iter().cloned(), most, lines);
    lines.extend(problem.cure.as_deref().map(plain));
}

/// What to say beside each test of `problem`. The suite has printed its failures itself.
fn details<'a>(problem: &Problem, record: &'a Record) -> HashMap<&'a String, String> {
    let tests = record.runs.iter().flat_map(|run| &run.tests);
    match problem.code {
        Code::UnexpectedSkip => {
            let skipped = tests.filter(|test| test.outcome.is_skip());
            skipped
                .filter_map(|test| {
                    Some((&test.id, test.message.as_ref()?.lines().next()?.to_owned()))
                })
                .collect()
        }
        Code::NotIdempotent => {
            let by_run: Vec<HashMap<_, _>> = record
                .runs
                .iter()
                .map(|run| run.tests.iter().map(|it| (&it.id, it.outcome)).collect())
                .collect();
            let word = |run: &HashMap<&String, Outcome>, id| {
                run.get(id).map_or("not run".into(), Outcome::to_string)
            };
            tests
                .map(|test| {
                    (
                        &test.id,
                        by_run
                            .iter()
                            .map(|run| word(run, &test.id))
                            .collect::<Vec<_>>()
                            .join(", then "),
                    )
                })
                .collect()
        }
        Code::Flaky => record.pass_rates.iter().map(|rate| (&rate.id, pass_rate(rate))).collect(),
        _ => HashMap::new(),
    }
}

fn pass_rate(PassRate { passes, runs, interval: (low, high), .. }: &PassRate) -> String {
    format!("passed {passes}/{runs}, 95% interval {low:.3} to {high:.3}")
}

fn verdict(record: &Record) -> String {
    if record.runs.is_empty() {
        return format!("sealrun: {BAD}refused{BAD:#}, nothing ran");
    }
    let has = |code| record.problems.iter().any(|problem| problem.code == code);
    let (style, word) = match record.mode {
        _ if has(Code::Timeout) => (BAD, "timed out"),
        _ if has(Code::Interrupted) => (BAD, "interrupted"),
        _ if has(Code::TestsFailed) => (BAD, "failed"),
        Mode::Verify if record.complete => (GOOD, "complete"),
        Mode::Verify => (BAD, "incomplete"),
        Mode::Run if record.problems.is_empty() => (GOOD, "done"),
        Mode::Run => (WARN, "done, with problems"),
    };
    let tallies: Vec<_> = record.runs.iter().map(tally).collect();
    let outcome = match &tallies[..] {
        [only] => only.clone(),
        [first, rest @ ..] if rest.iter().all(|it| it == first) => {
            format!("{first} in each of {} runs,", tallies.len())
        }
        [first, second] => format!("{first}; then {second},"),
        _ => format!(
            "{} of {} runs passed",
            record.runs.iter().filter(|run| run.exit_code == 0).count(),
            tallies.len()
        ),
    };
    let stub = if record.used_the_stub() {
        format!(" {WARN}on a stub GPU{WARN:#}")
    } else {
        String::new()
    };
    let seconds: f64 = record.runs.iter().map(|run| run.seconds).sum();
    format!("sealrun: {style}{word}{style:#}{stub}: {outcome} in {seconds:.1} s")
}

fn tally(run: &Run) -> String {
    let mut parts = Vec::new();
    for outcome in
        [Outcome::Passed, Outcome::Failed, Outcome::Error, Outcome::Skipped, Outcome::Xfailed]
    {
        match run.tests.iter().filter(|test| test.outcome == outcome).count() {
            0 => {}
            number if outcome == Outcome::Error => parts.push(count(number, "error")),
            number => parts.push(format!("{number} {outcome}")),
        }
    }
    if !run.unfinished.is_empty() {
        parts.push(format!("{} not run", run.unfinished.len()));
    }
    if run.exit_code != 0 || parts.is_empty() {
        parts.push(format!("exit status {}", run.exit_code));
    }
    parts.join(", ")
}

/// What was tested, and on what.
fn setting(record: &Record, run: Option<&Run>) -> String {
    let mut parts = Vec::new();
    if let Some(commit) = &record.commit {
        let uncommitted = record.checkout.edited.len() + record.checkout.untracked.len();
        let more = if uncommitted > 0 {
            format!(" + {}", count(uncommitted, "uncommitted file"))
        } else {
            String::new()
        };
        parts.push(format!("commit {}{more}", digest::short(commit)));
    }
    parts.push(format!("profile {}", record.profile));
    let label = if record.gpu.mode == GpuMode::Stub { "stub " } else { "" };
    parts.extend(record.gpu.devices.iter().map(|device| format!("{label}{}", device.name)));
    if let Some(run) = run {
        let level = record.isolation.level.filter(|level| *level != Level::Full);
        parts.extend(level.map(|level| format!("isolation {level}")));
        parts.extend((record.isolation.network == Some(true)).then(|| "network on".to_owned()));
        parts.extend(
            (!record.golden.is_empty()).then(|| count(record.golden.len(), "golden artifact")),
        );
        let caveat = if run.capture == Capture::Sample { ", which may miss some" } else { "" };
        parts.push(format!("{} libraries ({}{caveat})", run.libraries.len(), run.capture));
    }
    parts.join(", ")
}
