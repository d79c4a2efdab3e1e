//! Holds a run against `[expect]` and `python.plugins`.

pub mod test_set;
mod warnings;

use std::collections::BTreeSet;
use std::path::Path;

use super::run::SAMPLED;
use super::{Problem, origins};
use common::digest::short;
use common::pattern::{any_wildcard, wildcard};
use common::{REDACTED, count, path, shell_word};
use model::expect::{Expect, Floor, Property, split_hash};
use model::{Capture, Code, Coverage, Read, Run, RunnerWording, Terms, Test, TestId};

/// What must not happen, which counts however the run ended.
pub fn forbidden(terms: &Terms, runner: &RunnerWording, run: &Run) -> Vec<Problem> {
    let mut problems = doubtful_tests(&terms.expect, runner, run);
    problems.extend(warnings::problems(&terms.expect, run));
    problems.extend(forbidden_libraries(&terms.expect.forbid_libraries, run));
    problems.extend(terms.plugins.as_ref().and_then(|listed| other_plugins(listed, runner, run)));
    problems.extend(origins::problems(run));
    problems
}

/// What must happen, which only a run that reached its end can show.
pub fn required(terms: &Terms, runner: &RunnerWording, run: &Run) -> Vec<Problem> {
    let expect = &terms.expect;
    let mut problems = test_set::problems(expect, run);
    for name in expect.properties.keys() {
        if run.values_of(name).next().is_none() {
            let message = format!("no test reported the property `{name}`");
            problems.push(Problem::new(Code::Property, message).cure(runner.property_cure));
        }
    }
    problems.extend(expect.libraries.iter().filter_map(|pattern| library(pattern, run)));
    problems.extend(expect.reads.iter().filter_map(|entry| read(entry, run)));
    if let Some(floor) = &expect.coverage {
        problems.extend(coverage(floor, runner, run));
    }
    for entry in terms.plugins.iter().flatten() {
        if !run.loaded.plugins.iter().any(|plugin| plugin.answers_to(entry, runner.plugin_prefix)) {
            let message = format!("{} did not load the plugin `{entry}`", runner.name);
            let cure = "install it, or take it out of `python.plugins`";
            problems.push(Problem::new(Code::Plugin, message).cure(cure));
        }
    }
    problems
}

/// The problems of tests that did not fail, and did not simply pass either.
fn doubtful_tests(expect: &Expect, runner: &RunnerWording, run: &Run) -> Vec<Problem> {
    let mut problems = Vec::new();
    let skipped = test_set::unexpected_skips(expect, run);
    if !skipped.is_empty() {
        let message = format!("{} skipped or xfailed", count(skipped.len(), "test"));
        let cure = "make them run, or allow them with `expect.skips` in sealrun.toml";
        problems.push(Problem::new(Code::UnexpectedSkip, message).tests(skipped).cure(cure));
    }
    let retried = run.tests.iter().filter(|test| test.attempts > 1 && !test.outcome.is_failure());
    let retried = sorted_ids(retried.filter(|test| !any_wildcard(&expect.retries, &test.id)));
    if let Some(first) = retried.first() {
        let message = format!("{} failed, and passed on a retry", count(retried.len(), "test"));
        let cure = format!(
            "make them pass at the first try, or allow it with `expect.retries` in sealrun.toml; \
             `sealrun bisect {}` looks for the cause",
            shell_word(first)
        );
        problems.push(Problem::new(Code::Flaky, message).tests(retried).cure(cure));
    }
    let never_ran = sorted_ids(run.passed_tests().filter(|test| test.never_ran));
    if !never_ran.is_empty() {
        let message = format!("the body of {} never ran", count(never_ran.len(), "passed test"));
        let problem = Problem::new(Code::HollowTest, message).tests(never_ran);
        problems.push(problem.cure(runner.never_ran_cure));
    }
    problems
}

/// Each id comes only once.
fn sorted_ids<'a>(tests: impl Iterator<Item = &'a Test>) -> Vec<TestId> {
    Vec::from_iter(tests.map(|test| test.id.clone()).collect::<BTreeSet<_>>())
}

pub fn wrong_property(name: &str, expected: &Property, run: &Run) -> Option<Problem> {
    // Where redaction took something out, the real values were compared before it.
    let were_right = run.redacted_properties.get(name).copied();
    let is_redacted =
        |value: &str| value.contains(REDACTED) || expected.to_string().contains(REDACTED);
    let is_wrong = |value: &str| match were_right {
        Some(were_right) if is_redacted(value) => !were_right,
        _ => !expected.accepts(value),
    };
    let wrong: Vec<_> = run.values_of(name).filter(|(_, value)| is_wrong(value)).collect();
    let (_, value) = wrong.first()?;
    let mut tests: Vec<_> = wrong.iter().filter_map(|(test, _)| test.cloned()).collect();
    tests.dedup();
    let hidden = if is_redacted(value) { "; they differ in what was redacted" } else { "" };
    let message = format!("the property `{name}` is {value:?}, and must be {expected}{hidden}");
    Some(Problem::new(Code::Property, message).tests(tests))
}

/// A pattern with a slash is for the whole path, and any other for the file's name.
fn names_file(pattern: &str, path: &str) -> bool {
    wildcard(pattern, if pattern.contains('/') { path } else { path::name(Path::new(path)) })
}

/// The paths of the libraries that match `pattern`.
fn loaded<'a>(pattern: &str, run: &'a Run) -> impl Iterator<Item = &'a String> {
    run.libraries.iter().map(|library| &library.path).filter(move |path| names_file(pattern, path))
}

fn library(pattern: &str, run: &Run) -> Option<Problem> {
    if loaded(pattern, run).next().is_some() {
        return None;
    }
    // Wheels rename their libraries, and a link's name is not the file's.
    let name = pattern.rsplit('/').next().unwrap_or("");
    let stem = name.split(['.', '*']).next().unwrap_or("");
    let cure = match loaded(&format!("{stem}*"), run).next() {
        Some(near) if stem.len() > 3 => format!("it loaded {near}; patterns match such real names"),
        _ if run.capture == Capture::Sample => SAMPLED.into(),
        _ => "`libraries` in record.json lists what it loaded".into(),
    };
    Some(Problem::new(Code::Library, format!("the suite never loaded `{pattern}`")).cure(cure))
}

fn forbidden_libraries(patterns: &[String], run: &Run) -> Option<Problem> {
    let found: BTreeSet<_> = patterns.iter().flat_map(|pattern| loaded(pattern, run)).collect();
    if !found.is_empty() {
        let message = format!("the suite loaded {}", count(found.len(), "forbidden library"));
        Some(Problem::new(Code::Library, message).paths(found))
    } else if !patterns.is_empty() && run.capture == Capture::Sample {
        let message = "`sample` capture cannot show that a library was never loaded";
        let cure = "use `--capture perf` or `seccomp`; `sealrun doctor` says how to get them";
        Some(Problem::new(Code::Library, message).cure(cure))
    } else {
        None
    }
}

fn read(entry: &str, run: &Run) -> Option<Problem> {
    let (pattern, hash) = split_hash(entry);
    // The home folder is another on every machine.
    let pattern = pattern.strip_prefix("~/").map_or(pattern.to_owned(), |rest| format!("*/{rest}"));
    let named: Vec<_> =
        run.reads.iter().filter(|read| read.paths().any(|it| names_file(&pattern, it))).collect();
    if named.iter().any(|read| read.sha256.as_ref().is_some_and(|found| found.starts_with(&hash))) {
        return None;
    }
    let (message, cure) = match (named.first(), &run.reads_error) {
        (Some(Read { sha256: Some(found), .. }), _) => (
            format!("the suite read `{pattern}` with the hash {}, and not {hash}", short(found)),
            "put the right file back; if the new one is meant, run `sealrun pin --reads`",
        ),
        (Some(_), _) => (
            format!("the suite changed `{pattern}`, so what it read is not known"),
            "have the tests work on a copy",
        ),
        (None, Some(cause)) => {
            let message = format!("cannot tell whether the suite opened `{pattern}`: {cause}");
            return Some(Problem::new(Code::CaptureDisturbed, message));
        }
        (None, None) => (
            format!("the suite never opened `{pattern}`"),
            "`reads` in record.json lists what it opened of golden artifacts and `host.share`",
        ),
    };
    Some(Problem::new(Code::Unread, message).paths(named.iter().map(|read| &read.path)).cure(cure))
}

fn coverage(floor: &Floor, runner: &RunnerWording, run: &Run) -> Vec<Problem> {
    let problem = |message: &str| Problem::new(Code::Coverage, message);
    let found = match &run.coverage {
        None => return vec![problem("the run has no coverage figures")],
        Some(Coverage { error: Some(cause), .. }) => return vec![problem(cause)],
        Some(found) => found,
    };
    let too_low = |what: &str, percent: f64, share: String, least: f64| {
        // The figure is rounded down, so that 89.999 does not read as 90.
        let percent = (percent * 100.0).floor() / 100.0;
        problem(&format!("{what} is {percent}% ({share}), below {least}%"))
    };
    let mut problems = Vec::new();
    if found.percent() < floor.min {
        let share = format!("{} of {} lines", found.covered, found.lines);
        problems.push(too_low("coverage", found.percent(), share, floor.min));
    }
    let Some(least) = floor.min_branches else { return problems };
    if !found.measures_branches {
        let message = "the coverage report has no figures for branches";
        problems.push(problem(message).cure(runner.branch_coverage_cure));
    } else if found.branch_percent() < least {
        let share = format!("{} of {} branches", found.covered_branches, found.branches);
        problems.push(too_low("branch coverage", found.branch_percent(), share, least));
    }
    problems
}

fn other_plugins(listed: &[String], runner: &RunnerWording, run: &Run) -> Option<Problem> {
    let installed = run.loaded.plugins.iter().filter(|plugin| plugin.distribution.is_some());
    let others: Vec<_> = installed
        .filter(|plugin| !listed.iter().any(|entry| plugin.answers_to(entry, runner.plugin_prefix)))
        .map(|plugin| plugin.name.as_str())
        .collect();
    if others.is_empty() {
        return None;
    }
    let message = format!("`python.plugins` does not list {}, which loaded", others.join(", "));
    Some(Problem::new(Code::Plugin, message).cure("list it, or uninstall it"))
}
