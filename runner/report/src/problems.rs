//! Lists the tests and paths that a problem is about.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::findings;
use super::wording::{HeadedList, pass_rate};
use common::count;
use model::{Code, MutantOutcome, Outcome, Run, RunnerWarning, TestId, WarningKind};
use verdict::Problem;
use verdict::record::Record;

/// The outcome of the mutants that a problem with this `code` is about, under `prove --auto`.
pub fn mutant_outcome(code: Code, record: &Record) -> Option<MutantOutcome> {
    match code {
        _ if record.mutants.is_none() => None,
        Code::Survived => Some(MutantOutcome::Survived),
        Code::Unreached => Some(MutantOutcome::Unreached),
        Code::NotProven => Some(MutantOutcome::Broken),
        _ => None,
    }
}

/// What `problem` is about. Only a group of skips has a heading.
pub fn subjects(problem: &Problem, record: &Record) -> Vec<HeadedList> {
    let only = |items| vec![HeadedList { heading: String::new(), items }];
    match problem.code {
        Code::UnexpectedSkip => skips_by_reason(&problem.tests, record),
        Code::Weakened => {
            let open = record.weakened.iter().filter(|finding| !finding.accepted);
            only(open.flat_map(findings::finding_with_mutants).collect())
        }
        Code::HollowTest if !record.hollow.is_empty() => {
            let named = BTreeSet::from_iter(&problem.tests);
            let found = record.hollow.iter().filter(|finding| named.contains(&finding.test));
            only(found.map(findings::hollow).collect())
        }
        code if let Some(outcome) = mutant_outcome(code, record) => {
            let mutants = findings::with_outcome(record, outcome);
            let mut lines = Vec::from_iter(mutants.map(findings::mutant));
            lines.dedup();
            only(lines)
        }
        code => {
            let details = details(code, record);
            let by = if code == Code::GoldenDamaged { "by " } else { "" };
            let tests = problem.tests.iter().map(|id| match details.get(id) {
                Some(detail) => format!("{by}{id} ({detail})"),
                None => format!("{by}{id}"),
            });
            let lists = [tests.collect(), problem.paths.clone()];
            lists.into_iter().filter(|items| !items.is_empty()).flat_map(only).collect()
        }
    }
}

/// The commonest reason comes first.
fn skips_by_reason(ids: &[TestId], record: &Record) -> Vec<HeadedList> {
    let tests = record.runs.iter().flat_map(|run| &run.tests);
    let reasons: HashMap<_, _> = tests
        .filter(|test| test.outcome.is_skip())
        .filter_map(|test| Some((&test.id, test.message.as_ref()?.lines().next()?)))
        .collect();
    let mut by_reason: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for id in ids {
        let reason = reasons.get(id).unwrap_or(&"no reason given");
        by_reason.entry(reason).or_default().push(id.to_string());
    }
    let mut groups = Vec::new();
    for (reason, items) in by_reason {
        groups.push(HeadedList {
            heading: format!("{reason} ({})", count(items.len(), "test")),
            items,
        });
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.items.len()));
    groups
}

/// What to say beside each test of a problem. The suite has printed its failures itself.
fn details(code: Code, record: &Record) -> HashMap<&TestId, String> {
    let tests = record.runs.iter().flat_map(|run| &run.tests);
    let mut details = HashMap::new();
    if code == Code::NotIdempotent {
        let by_run = Vec::from_iter(record.runs.iter().map(outcomes));
        for id in tests.map(|test| &test.id) {
            let words =
                by_run.iter().map(|run| run.get(id).map_or("not run".into(), Outcome::to_string));
            details.insert(id, Vec::from_iter(words).join(", then "));
        }
    } else if matches!(code, Code::TestsFailed | Code::TestSet) {
        let warnings = record.runs.iter().flat_map(|run| &run.warnings);
        let is_lost = |kind| matches!(kind, WarningKind::NotCollected | WarningKind::Shadowed);
        for RunnerWarning { kind, test, message } in warnings {
            if *kind != WarningKind::ReturnedFalse && is_lost(*kind) == (code == Code::TestSet) {
                details.insert(test, message.clone());
            }
        }
    } else if code == Code::Flaky {
        details.extend(record.pass_rates.iter().map(|rate| (&rate.id, pass_rate(rate))));
        let retried = tests.filter(|test| test.attempts > 1);
        details.extend(retried.map(|test| (&test.id, format!("{} attempts", test.attempts))));
    }
    details
}

fn outcomes(run: &Run) -> HashMap<&TestId, Outcome> {
    run.tests.iter().map(|test| (&test.id, test.outcome)).collect()
}
