//! Holds a run against `[expect]` and `python.plugins`.

use std::collections::BTreeSet;
use std::path::Path;

use super::Problem;
use super::run::SAMPLED;
use common::digest::short;
use common::pattern::{any_wildcard, wildcard};
use common::{REDACTED, count, path, shell_word};
use model::expect::{Expect, Floor, Property, split_hash};
use model::{
    Capture, Code, Coverage, Library, Outcome, Plugin, Read, Run, RunnerWording, Terms, Test,
    TestId,
};

/// What must not happen, which counts however the run ended.
pub fn forbidden(terms: &Terms, runner: &RunnerWording, run: &Run) -> Vec<Problem> {
    let mut problems = Vec::from_iter(skips(&terms.expect, run));
    problems.extend(retries(&terms.expect, run));
    problems.extend(never_ran(runner, run));
    problems.extend(forbidden_libraries(&terms.expect.forbid_libraries, run));
    problems.extend(terms.plugins.as_ref().and_then(|listed| other_plugins(listed, runner, run)));
    problems.extend(modified_packages(run));
    problems.extend(unhashed_packages(run));
    problems
}

/// What must happen, which only a run that reached its end can show.
pub fn required(terms: &Terms, runner: &RunnerWording, run: &Run) -> Vec<Problem> {
    let expect = &terms.expect;
    let mut problems = expect.tests.as_ref().map_or(Vec::new(), |tests| test_set(tests, run));
    problems
        .extend(expect.properties.keys().filter_map(|name| missing_property(name, runner, run)));
    problems.extend(expect.libraries.iter().filter_map(|pattern| library(pattern, run)));
    problems.extend(expect.reads.iter().filter_map(|entry| read(entry, run)));
    problems.extend(expect.coverage.as_ref().and_then(|floor| coverage(floor, run)));
    problems.extend(expect.coverage.as_ref().and_then(|floor| branch_coverage(floor, runner, run)));
    problems.extend(terms.plugins.iter().flatten().filter_map(|entry| plugin(entry, runner, run)));
    problems
}

fn skips(expect: &Expect, run: &Run) -> Option<Problem> {
    let skipped = run.tests.iter().filter(|test| test.outcome.is_skip()).map(|test| &test.id);
    let unexpected: Vec<_> = skipped.filter(|id| !expect.allows_skip(id)).cloned().collect();
    (!unexpected.is_empty()).then(|| {
        let message = format!("{} skipped or xfailed", count(unexpected.len(), "test"));
        Problem::new(Code::UnexpectedSkip, message)
            .tests(unexpected)
            .cure("make them run, or allow them with `expect.skips` in sealrun.toml")
    })
}

fn passed(run: &Run, is_chosen: impl Fn(&Test) -> bool) -> Vec<TestId> {
    let passed = run.tests.iter().filter(|test| !test.outcome.is_failure() && is_chosen(test));
    Vec::from_iter(passed.map(|test| test.id.clone()).collect::<BTreeSet<_>>())
}

fn retries(expect: &Expect, run: &Run) -> Option<Problem> {
    let tests = passed(run, |test| test.attempts > 1 && !any_wildcard(&expect.retries, &test.id));
    (!tests.is_empty()).then(|| {
        let message = format!("{} failed, and passed on a retry", count(tests.len(), "test"));
        let cure = format!(
            "make them pass at the first try, or allow it with `expect.retries` in sealrun.toml; \
             `sealrun bisect {}` looks for the cause",
            shell_word(&tests[0])
        );
        Problem::new(Code::Flaky, message).tests(tests).cure(cure)
    })
}

fn never_ran(runner: &RunnerWording, run: &Run) -> Option<Problem> {
    let tests = passed(run, |test| test.never_ran && test.outcome == Outcome::Passed);
    (!tests.is_empty()).then(|| {
        let message = format!("the body of {} never ran", count(tests.len(), "passed test"));
        Problem::new(Code::HollowTest, message).tests(tests).cure(runner.never_ran_cure)
    })
}

fn test_set(expected: &[TestId], run: &Run) -> Vec<Problem> {
    const PIN: &str = "if that is meant, update `expect.tests`; `sealrun pin` writes its list";
    let ids = || run.tests.iter().map(|test| &test.id);
    let (expected, ran): (BTreeSet<_>, BTreeSet<_>) = (expected.iter().collect(), ids().collect());
    let only = |a: &BTreeSet<&TestId>, b| a.difference(b).map(|id| (*id).clone()).collect();
    let faults: [(Vec<TestId>, _, _); 3] = [
        (only(&expected, &ran), "in `expect.tests` did not run", PIN),
        (only(&ran, &expected), "ran that `expect.tests` does not list", PIN),
        (run.duplicates(), "ran more than once", "give each test its own name, and run it once"),
    ];
    let problem = |(tests, what, cure): (Vec<TestId>, &str, &str)| {
        let message = format!("{} {what}", count(tests.len(), "test"));
        Problem::new(Code::TestSet, message).tests(tests).cure(cure)
    };
    faults.into_iter().filter(|(tests, ..)| !tests.is_empty()).map(problem).collect()
}

fn missing_property(name: &str, runner: &RunnerWording, run: &Run) -> Option<Problem> {
    run.all_properties().all(|(_, key, _)| key != name).then(|| {
        Problem::new(Code::Property, format!("no test reported the property `{name}`"))
            .cure(runner.property_cure)
    })
}

pub fn wrong_properties(terms: &Terms, run: &Run) -> Vec<Problem> {
    terms
        .expect
        .properties
        .iter()
        .filter_map(|(name, expected)| wrong_property(name, expected, run))
        .collect()
}

pub(super) fn wrong_property(name: &str, expected: &Property, run: &Run) -> Option<Problem> {
    // Where redaction took something out, the real values were compared before it.
    let were_right = run.redacted_properties.get(name).copied();
    let is_redacted =
        |value: &str| value.contains(REDACTED) || expected.to_string().contains(REDACTED);
    let is_wrong = |(_, key, value): &(_, &String, &String)| match were_right {
        _ if *key != name => false,
        Some(were_right) if is_redacted(value) => !were_right,
        _ => !expected.accepts(value),
    };
    let wrong: Vec<_> = run.all_properties().filter(is_wrong).collect();
    let (.., value) = wrong.first()?;
    let mut tests: Vec<_> = wrong.iter().filter_map(|(test, ..)| test.cloned()).collect();
    tests.dedup();
    let hidden = if is_redacted(value) { "; they differ in what was redacted" } else { "" };
    let message = format!("the property `{name}` is {value:?}, and must be {expected}{hidden}");
    Some(Problem::new(Code::Property, message).tests(tests))
}

/// A pattern with a slash is for the whole path, and any other for the file's name.
fn loaded<'a>(pattern: &'a str, run: &'a Run) -> impl Iterator<Item = &'a Library> {
    run.libraries.iter().filter(move |library| {
        let name = path::name(Path::new(&library.path));
        wildcard(pattern, if pattern.contains('/') { &library.path } else { name })
    })
}

fn library(pattern: &str, run: &Run) -> Option<Problem> {
    if loaded(pattern, run).next().is_some() {
        return None;
    }
    // Wheels rename their libraries, and a link's name is not the file's.
    let stem =
        pattern.rsplit('/').next().and_then(|name| name.split(['.', '*']).next()).unwrap_or("");
    let wider = format!("{stem}*");
    let cure = match loaded(&wider, run).next().filter(|_| stem.len() > 3) {
        Some(near) => format!("it loaded {}; patterns match such real names", near.path),
        None if run.capture == Capture::Sample => SAMPLED.into(),
        None => "`libraries` in record.json lists what it loaded".into(),
    };
    Some(Problem::new(Code::Library, format!("the suite never loaded `{pattern}`")).cure(cure))
}

fn forbidden_libraries(patterns: &[String], run: &Run) -> Option<Problem> {
    let found: BTreeSet<_> = patterns
        .iter()
        .flat_map(|pattern| loaded(pattern, run))
        .map(|library| &library.path)
        .collect();
    if !found.is_empty() {
        let message = format!("the suite loaded {}", count(found.len(), "forbidden library"));
        return Some(Problem::new(Code::Library, message).paths(found));
    }
    (!patterns.is_empty() && run.capture == Capture::Sample).then(|| {
        Problem::new(Code::Library, "`sample` capture cannot show that a library was never loaded")
            .cure("use `--capture perf` or `seccomp`; `sealrun doctor` says how to get them")
    })
}

fn read(entry: &str, run: &Run) -> Option<Problem> {
    let (pattern, hash) = split_hash(entry);
    // The home folder is another on every machine.
    let pattern = pattern.strip_prefix("~/").map_or(pattern.to_owned(), |rest| format!("*/{rest}"));
    let is_named = |read: &&Read| {
        let name =
            if pattern.contains('/') { &read.path } else { path::name(Path::new(&read.path)) };
        wildcard(&pattern, name)
    };
    let named: Vec<_> = run.reads.iter().filter(is_named).collect();
    if named.iter().any(|read| read.sha256.as_ref().is_some_and(|found| found.starts_with(&hash))) {
        return None;
    }
    let problem = match (named.first(), &run.reads_error) {
        (Some(Read { sha256: Some(found), .. }), _) => {
            let message = format!(
                "the suite read `{pattern}` with the hash {}, and not {hash}",
                short(found)
            );
            Problem::new(Code::Unread, message)
                .cure("put the right file back; if the new one is meant, run `sealrun pin --reads`")
        }
        (Some(_), _) => Problem::new(
            Code::Unread,
            format!("the suite changed `{pattern}`, so what it read is not known"),
        )
        .cure("have the tests work on a copy"),
        (None, Some(cause)) => Problem::new(
            Code::CaptureDisturbed,
            format!("cannot tell whether the suite opened `{pattern}`: {cause}"),
        ),
        (None, None) => Problem::new(Code::Unread, format!("the suite never opened `{pattern}`"))
            .cure(
                "`reads` in record.json lists what it opened of golden artifacts and `host.share`",
            ),
    };
    Some(problem.paths(named.iter().map(|read| &read.path)))
}

fn coverage(floor: &Floor, run: &Run) -> Option<Problem> {
    let message = match &run.coverage {
        Some(Coverage { error: Some(cause), .. }) => cause.clone(),
        Some(found) if found.percent() >= floor.min => return None,
        Some(found @ Coverage { covered, lines, .. }) => {
            // Rounded down, so that 89.999 does not read as 90.
            let percent = (found.percent() * 100.0).floor() / 100.0;
            format!("coverage is {percent}% ({covered} of {lines} lines), below {}%", floor.min)
        }
        None => "the run has no coverage figures".into(),
    };
    Some(Problem::new(Code::Coverage, message))
}

fn branch_coverage(floor: &Floor, runner: &RunnerWording, run: &Run) -> Option<Problem> {
    let found = run.coverage.as_ref().filter(|found| found.error.is_none())?;
    let (least, Coverage { covered_branches, branches, .. }) = (floor.min_branches?, found);
    if !found.measures_branches {
        let problem =
            Problem::new(Code::Coverage, "the coverage report has no figures for branches");
        return Some(problem.cure(runner.branch_coverage_cure));
    }
    let percent = (found.branch_percent() * 100.0).floor() / 100.0;
    (found.branch_percent() < least).then(|| {
        Problem::new(Code::Coverage, format!("branch coverage is {percent}% ({covered_branches} of {branches} branches), below {least}%"))
    })
}

fn plugin(entry: &str, runner: &RunnerWording, run: &Run) -> Option<Problem> {
    (!run.loaded.plugins.iter().any(|plugin| plugin.answers_to(entry, runner.plugin_prefix))).then(
        || {
            Problem::new(Code::Plugin, format!("{} did not load the plugin `{entry}`", runner.name))
                .cure("install it, or take it out of `python.plugins`")
        },
    )
}

fn other_plugins(listed: &[String], runner: &RunnerWording, run: &Run) -> Option<Problem> {
    let is_other = |plugin: &&Plugin| {
        plugin.distribution.is_some()
            && !listed.iter().any(|entry| plugin.answers_to(entry, runner.plugin_prefix))
    };
    let others: Vec<_> =
        run.loaded.plugins.iter().filter(is_other).map(|plugin| &*plugin.name).collect();
    (!others.is_empty()).then(|| {
        let message = format!("`python.plugins` does not list {}, which loaded", others.join(", "));
        Problem::new(Code::Plugin, message).cure("list it, or uninstall it")
    })
}

fn modified_packages(run: &Run) -> Option<Problem> {
    let modified: Vec<_> = run.loaded.modified.iter().filter(|file| !file.allowed).collect();
    let first = modified.first()?;
    let owners: BTreeSet<_> = modified.iter().map(|file| file.distribution.as_str()).collect();
    let message = format!(
        "the suite loaded {} that changed since the install of {}",
        count(modified.len(), "file"),
        Vec::from_iter(owners).join(", ")
    );
    let entry = serde_json::Value::from(format!("{}@{}", first.name, short(&first.sha256)));
    let cure = format!("reinstall it; `python.allow_modified = [{entry}]` accepts this very patch");
    Some(
        Problem::new(Code::ModifiedPackage, message)
            .paths(modified.iter().map(|file| &file.path))
            .cure(cure),
    )
}

fn unhashed_packages(run: &Run) -> Option<Problem> {
    let files = &run.loaded.unhashed;
    (!files.is_empty()).then(|| {
        let message = format!(
            "{} in a site folder could not be hashed as it was loaded, and may have been patched",
            count(files.len(), "library")
        );
        Problem::new(Code::CaptureDisturbed, message).paths(files).cure(
            "use `--capture seccomp`, which reads each library before the suite can replace it",
        )
    })
}
