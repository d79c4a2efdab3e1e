//! Words the verdict and the results, the same for a terminal, for Markdown and for a page.

use std::collections::{BTreeMap, BTreeSet};

use super::{explanation, findings};
use common::count;
use model::{Code, Mode, Outcome, PassRate, PatchOutcome, Run, Strength};
use verdict::record::Record;

pub const ON_STUB: &str = "on a stub GPU";

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Doubtful,
    Bad,
}

/// The verdict, in the parts that are styled apart.
pub struct Headline {
    pub tone: Tone,
    pub word: &'static str,
    pub on_stub: bool,
    pub rest: String,
}

/// A sentence and the items that it introduces. Either may be empty.
pub struct HeadedList {
    pub heading: String,
    pub items: Vec<String>,
}

pub struct PropertyRow {
    pub name: String,
    /// Its distinct values.
    pub values: String,
    /// Those at the base, if `--base` has found out.
    pub at_base: Option<String>,
    /// What it had to be.
    pub rule: Option<String>,
}

pub fn verdict(record: &Record) -> String {
    let Headline { word, on_stub, rest, .. } = headline(record);
    if on_stub { format!("{word} {ON_STUB}{rest}") } else { format!("{word}{rest}") }
}

pub fn headline(record: &Record) -> Headline {
    let has = |code| record.problems.iter().any(|problem| problem.code == code);
    if record.runs.is_empty() {
        let (word, rest) = match &record.setup {
            Some(_) if has(Code::SetupFailed) => ("set-up failed", ", no test ran"),
            Some(_) if has(Code::Interrupted) => ("interrupted", ", no test ran"),
            _ => ("refused", ", nothing ran"),
        };
        return Headline { tone: Tone::Bad, word, on_stub: false, rest: rest.into() };
    }
    let is_clean = record.problems.is_empty();
    let has_caught_none =
        record.mutants.as_ref().is_some_and(|all| !all.iter().any(|it| it.outcome.is_caught()));
    let is_partial = findings::untried(record).is_some();
    let (tone, word) = match record.mode {
        _ if has(Code::OutOfMemory) => (Tone::Bad, "out of memory"),
        _ if has(Code::Timeout) => (Tone::Bad, "timed out"),
        _ if has(Code::Interrupted) => (Tone::Bad, "interrupted"),
        _ if has(Code::TestsFailed) || has(Code::ProcessLimit) => (Tone::Bad, "failed"),
        _ if has(Code::Unsupported) && record.mode != Mode::Verify => (Tone::Bad, "not supported"),
        Mode::Audit if is_clean => (Tone::Good, "audited"),
        Mode::Audit => (Tone::Bad, "audited, with problems"),
        Mode::Bisect | Mode::Explain if is_clean => (Tone::Good, "answered"),
        Mode::Explain if record.explanation.is_some() && !has(Code::NoAnswer) => {
            (Tone::Doubtful, "answered, with problems")
        }
        Mode::Bisect | Mode::Explain => (Tone::Bad, "no answer"),
        Mode::Prove if is_clean && has_caught_none => (Tone::Doubtful, "nothing to prove"),
        Mode::Prove if is_clean && is_partial => (Tone::Doubtful, "proven in part"),
        Mode::Prove if is_clean => (Tone::Good, "proven"),
        Mode::Prove => (Tone::Bad, "not proven"),
        Mode::Verify if record.complete && record.shard.is_some() => (Tone::Good, "shard complete"),
        Mode::Verify if record.complete => (Tone::Good, "complete"),
        Mode::Verify => (Tone::Bad, "incomplete"),
        Mode::Run if is_clean => (Tone::Good, "done"),
        Mode::Run => (Tone::Doubtful, "done, with problems"),
    };
    let found = if !record.proofs.is_empty() {
        let caught = record.proofs.iter().filter(|proof| proof.outcome == PatchOutcome::Caught);
        format!("{} of {} caught, on a baseline of ", caught.count(), record.proofs.len())
    } else if record.mutants.is_some() {
        format!("{}, on a baseline of ", findings::mutant_tally(record))
    } else if record.mode == Mode::Audit && !has(Code::Unsupported) {
        let [strong, advisory] = [Strength::Strong, Strength::Advisory]
            .map(|strength| findings::unexcused(record, strength).count());
        format!("{strong} strong and {advisory} advisory findings, among ")
    } else if let Some(bisection) = &record.bisect {
        format!("{} after a first run of ", count(bisection.attempts, "attempt"))
    } else if let Some(found) = &record.explanation {
        let attempts = count(found.attempts, "attempt");
        format!("{}, after {attempts}; sealed, ", explanation::gist(found))
    } else {
        String::new()
    };
    let seconds: f64 = record.runs.iter().map(|run| run.seconds).sum();
    let rest = format!(": {found}{} in {seconds:.1} s", series_tally(&record.runs));
    Headline { tone, word, on_stub: record.used_the_stub(), rest }
}

fn series_tally(runs: &[Run]) -> String {
    let passed =
        runs.iter().filter(|run| run.exit_code == 0 && run.session_status.is_none()).count();
    match &Vec::from_iter(runs.iter().map(tally))[..] {
        [only] => only.clone(),
        [first, rest @ ..] if rest.iter().all(|other| other == first) => {
            format!("{first} in each of {} runs,", runs.len())
        }
        [first, second] => format!("{first}; then {second},"),
        _ => format!("{passed} of {} runs passed", runs.len()),
    }
}

pub fn tally(run: &Run) -> String {
    use Outcome::{Error, Failed, Passed, Skipped, Xfailed};
    let mut parts = Vec::new();
    for outcome in [Passed, Failed, Error, Skipped, Xfailed] {
        match run.tests.iter().filter(|test| test.outcome == outcome).count() {
            0 => {}
            number if outcome == Error => parts.push(count(number, "error")),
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

pub fn pass_rate(PassRate { passes, runs, interval: (low, high), .. }: &PassRate) -> String {
    format!("passed {passes}/{runs}, 95% interval {low:.3} to {high:.3}")
}

/// For a run whose tests may have missed something that the sandbox withholds.
pub fn pointer_to_explain(record: &Record) -> Option<&'static str> {
    let symptoms =
        [Code::TestsFailed, Code::Timeout, Code::UnexpectedSkip, Code::TestSet, Code::NoTests];
    let has_symptom = record.problems.iter().any(|problem| symptoms.contains(&problem.code));
    // Where the network cannot be taken away, `explain` is refused.
    let can_explain = record.isolation.reason.is_none() || record.isolation.network == Some(false);
    if has_symptom && can_explain && [Mode::Run, Mode::Verify].contains(&record.mode) {
        Some(
            "if it passes outside the sandbox, `sealrun explain` with the same options finds out why",
        )
    } else {
        None
    }
}

/// What was found and is no problem.
pub fn remarks(record: &Record) -> Vec<HeadedList> {
    let mut remarks = findings::of_search(record);
    let items =
        Vec::from_iter(findings::unexcused(record, Strength::Advisory).map(findings::hollow));
    if record.mode == Mode::Audit && !items.is_empty() {
        let heading =
            format!("advisory: {} may check little or nothing", count(items.len(), "test"));
        remarks.insert(0, HeadedList { heading, items });
    }
    remarks
}

fn first_few<'a>(values: impl IntoIterator<Item = &'a String>) -> String {
    match &Vec::from_iter(values.into_iter().take(6).map(String::as_str))[..] {
        [] => "not reported".into(),
        more @ [_, _, _, _, _, _] => more[..5].join(", ") + ", …",
        all => all.join(", "),
    }
}

pub fn properties(record: &Record) -> Vec<PropertyRow> {
    let mut values: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
    for (_, name, value) in record.runs.iter().flat_map(Run::all_properties) {
        values.entry(name).or_default().insert(value);
    }
    let base = record.base.as_ref().and_then(|base| base.properties.as_ref());
    for name in base.into_iter().flat_map(BTreeMap::keys) {
        values.entry(name).or_default();
    }
    let row = |(name, values): (&String, BTreeSet<&String>)| {
        let rule = record.terms.as_ref().and_then(|terms| terms.expect.properties.get(name));
        let at_base = base.map(|base| first_few(base.get(name).into_iter().flatten()));
        let (values, rule) = (first_few(values), rule.map(ToString::to_string));
        PropertyRow { name: name.clone(), values, at_base, rule }
    };
    values.into_iter().map(row).collect()
}
