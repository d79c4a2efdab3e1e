//! `sealrun pin`: writes the list of tests, with the skips to allow, from a run.
//! With `--reads` it writes the files that the run opened, and with `--hollow` what an audit found.

mod changing_ids;
mod listing;
mod settle;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use self::changing_ids::ChangingIds;
use self::settle::Settled;
pub use self::settle::request;
use super::named_evidence;
use common::pattern::wildcard;
use common::{Error, Kind, Result, count, digest, status};
use files::{OrCannot, path};
use model::config::{FILE_NAME, Settings};
use model::expect::list::{self, List, Origin};
use model::{HollowKind, Outcome, Read, Strength, Terms, TestId};
use project::{Context, configuration};
use verdict::record::Record;

pub fn run(source: Option<&Path>, force: bool) -> Result<u8> {
    write(source, force)?;
    report::say("read it over, and commit it");
    Ok(status::DONE)
}

/// The record that `source` names, or the latest, which must be of this project.
fn open_record(source: Option<&Path>) -> Result<(Context, Record)> {
    let context = Context::here()?;
    let record = named_evidence::open_or_latest(source)?.record;
    let project = record.terms.as_ref().map(|terms| &terms.project);
    if let Some(other) = project.filter(|folder| **folder != context.name(&context.project)) {
        return Err(Error::refused(format!("that run is of the project in {other}"))
            .cure("run this project's suite first"));
    }
    Ok((context, record))
}

/// `pin --reads`.
pub fn reads(source: Option<&Path>) -> Result<u8> {
    const MOST: usize = 200;
    let (context, record) = open_record(source)?;
    tests_of(&record)?;
    let refuse = |why: &str| {
        Error::refused(format!("the reads of run {} cannot be pinned: {why}", record.id))
            .cure("write `expect.reads` in sealrun.toml yourself")
    };
    let run = &record.runs[0];
    if let Some(cause) = &run.reads_error {
        return Err(refuse(cause));
    }
    let entries: BTreeSet<_> =
        run.reads.iter().filter_map(|read| entry_for(read, &record)).collect();
    match entries.len() {
        0 => return Err(refuse("it opened no file of a golden artifact or of `host.share`")),
        1..=MOST => {}
        _ => return Err(refuse(&format!("it opened over {MOST} files"))),
    }
    set_list(&context, &record, "reads", &entries, "file")
}

/// `pin --hollow`.
pub fn hollow(source: Option<&Path>) -> Result<u8> {
    let (context, record) = open_record(source)?;
    tests_of(&record)?;
    let passed = || record.runs[0].tests.iter().filter(|test| test.outcome == Outcome::Passed);
    if passed().all(|test| test.audit.is_none()) {
        return Err(Error::refused(format!("run {} was not audited", record.id))
            .cure("run `sealrun audit` first"));
    }
    let found = record.hollow.iter().filter(|finding| {
        finding.strength == Strength::Strong || finding.kind == HollowKind::Unobserved
    });
    let unseen = passed().filter(|test| test.audit.is_none()).map(|test| &test.id);
    let needed =
        Vec::from_iter(found.map(|finding| &finding.test).chain(unseen).map(|id| id.function()));
    // The user's own patterns stay for as long as they excuse something.
    let earlier = configuration::load(context.config.as_deref(), &record.profile)?.expect.hollow;
    let entry = |test: &&str| {
        let pattern = earlier.iter().flatten().find(|pattern| wildcard(pattern, test));
        pattern.map_or(test.to_string(), String::clone)
    };
    set_list(&context, &record, "hollow", &needed.iter().map(entry).collect(), "entry")
}

fn set_list(
    context: &Context,
    record: &Record,
    key: &str,
    entries: &BTreeSet<String>,
    noun: &str,
) -> Result<u8> {
    let mut list = toml_edit::Array::from_iter(entries);
    for entry in list.iter_mut() {
        entry.decor_mut().set_prefix("\n    ");
    }
    list.set_trailing_comma(true);
    list.set_trailing(if entries.is_empty() { "" } else { "\n" });
    // Another profile may run other tests on another model. The default speaks for the project.
    let under = Some(record.profile.as_str()).filter(|profile| *profile != "cpu");
    configuration::set_expectation(&context.project.join(FILE_NAME), under, key, list.into())?;
    let number = count(entries.len(), noun);
    report::say(&format!(
        "pinned {number} in `expect.{key}` of sealrun.toml; read it over, and commit it"
    ));
    Ok(status::DONE)
}

/// An entry that holds on any machine. None for a file that the suite changed.
fn entry_for(read: &Read, record: &Record) -> Option<String> {
    let (file, hash) = (Path::new(&read.path), digest::short(read.sha256.as_ref()?));
    // The manifest has the hash, so a retraining need not change this entry.
    if record.golden.iter().any(|artifact| file.starts_with(&artifact.path)) {
        return Some(read.path.clone());
    }
    let repository = read.repository.as_ref().map(|name| name.replace('/', "--"));
    Some(match (repository, read.name_in_repository()) {
        (Some(repository), Some(name)) => format!("*--{repository}/snapshots/*/{name}@{hash}"),
        // Which names share a blob depends on what else a machine has in its cache.
        (Some(repository), None) => format!("*--{repository}/snapshots/*@{hash}"),
        _ if !read.possible_paths.is_empty() => format!("*/snapshots/*@{hash}"),
        _ if file.is_relative() => format!("{}@{hash}", read.path),
        _ => format!("*/{}@{hash}", path::name(file)),
    })
}

/// Returns the list's file.
pub fn write(source: Option<&Path>, force: bool) -> Result<PathBuf> {
    let (context, record) = open_record(source)?;
    let settings = configuration::load(context.config.as_deref(), &record.profile)?;
    if settings.expect.tests.is_some() {
        return Err(Error::usage("`expect.tests` lists the tests itself")
            .cure(r#"name a file in its place, as in `tests = "tests.txt"`"#));
    }
    let Settled { record, causes } = settle::settle(&context, record)?;
    let mut new = List { causes, ..tests_of(&record)? };
    let profile = &record.profile;
    let word: String =
        profile.chars().map(|letter| if letter.is_alphanumeric() { letter } else { '-' }).collect();
    let place = |name: &str| path::resolve(&context.project.join(name)).real;
    let in_force =
        settings.tests_file.as_ref().map(|name| read_list(&place(name), true)).transpose()?;
    // A profile that only inherits another's list gets one of its own.
    let is_inherited = settings.tests_from.as_ref() != Some(profile)
        && in_force.iter().flat_map(|list| &list.origin).any(|origin| origin.profile != *profile);
    let named = if is_inherited { None } else { settings.tests_file.as_ref() };
    let name = named.cloned().unwrap_or_else(|| format!("expected-tests.{word}.txt"));
    let file = place(&name);
    let replaced = read_list(&file, named.is_some())?;
    let old = in_force.unwrap_or(replaced);
    find_changing_ids(&context, &settings, &record)?.count_cases(&record.runs[0], &old, &mut new);
    if !force {
        require_whole_suite(&record, &old, &new)?;
    }
    files::write_atomically(&file, list::write(&new).as_bytes()).cannot_at("write", &file)?;

    let tests = count(new.test_count(), "test");
    report::say(&format!("pinned {tests} in {name}, of which {} may skip", new.skip_count()));
    say_changes(&old, &new);
    if named.is_none() {
        let is_first = settings.tests_file.is_none() && settings.profiles_with_tests.is_empty();
        let under = if is_first { None } else { Some(profile.as_str()) };
        let config = context.project.join(FILE_NAME);
        configuration::set_expectation(&config, under, "tests", (&name).into())?;
        report::say(&match under {
            Some(profile) => format!("named it in sealrun.toml, under [profile.{profile}]"),
            None => "named it in sealrun.toml, for every profile".into(),
        });
    }
    Ok(file)
}

fn find_changing_ids(
    context: &Context,
    settings: &Settings,
    record: &Record,
) -> Result<ChangingIds> {
    // A runner that only writes reports cannot list its tests without running them.
    if !settings.junit.is_empty() {
        return Ok(ChangingIds::default());
    }
    match changing_ids::find(&record.runs[0], |clock| listing::list(context, record, clock)) {
        Ok(found) => {
            for warning in &found.warnings {
                report::warn(warning);
            }
            Ok(found)
        }
        Err(error) if error.kind == Kind::Host => {
            let cause = error.message;
            report::warn(&format!("cannot tell whether ids change from run to run: {cause}"));
            Ok(ChangingIds::default())
        }
        Err(error) => Err(error),
    }
}

/// The ids that have left the list, apart from those of functions that either list counts.
fn lost_ids<'a>(old: &'a List, new: &'a List) -> impl Iterator<Item = &'a TestId> {
    let is_counted =
        |id: &TestId| [&old.cases, &new.cases].iter().any(|it| it.contains_key(id.function()));
    old.tests.difference(&new.tests).filter(move |id| !is_counted(id))
}

/// The functions that either list counts and that have lost cases, with the old and the new number.
fn lost_cases<'a>(old: &'a List, new: &'a List) -> Vec<(&'a TestId, usize, usize)> {
    let counts = [old, new].map(|it| list::cases_by_function(&it.tests, &it.sessions, &it.cases));
    let mut lost = Vec::new();
    for function in BTreeSet::from_iter(old.cases.keys().chain(new.cases.keys())) {
        let [before, now] =
            counts.each_ref().map(|it| it.get(function.as_str()).copied().unwrap_or(0));
        if now < before {
            lost.push((function, before, now));
        }
    }
    lost
}

fn say_changes(old: &List, new: &List) {
    for id in lost_ids(old, new) {
        report::say(&format!("  no longer there: {id}"));
    }
    for (function, before, now) in lost_cases(old, new) {
        report::say(&format!("  now has {now} of its {}: {function}", count(before, "case")));
    }
    for (id, before, now) in list::fewer_sessions(&old.sessions, &new.sessions, &new.tests) {
        report::say(&format!("  now runs in {now} of its {before} sessions: {id}"));
    }
    for id in new.skips.difference(&old.skips) {
        report::say(&format!("  may now skip: {id}"));
    }
    for (function, cases) in &new.cases {
        let before = old.cases.get(function);
        if before.is_none() {
            let number = count(cases.count, "case");
            report::say(&format!("  has ids that change, and is pinned as {number}: {function}"));
        }
        if cases.may_skip > before.map_or(0, |before| before.may_skip) {
            report::say(&format!("  may now skip {} of its cases: {function}", cases.may_skip));
        }
    }
}

/// A run that was given its own command or variables may have selected only some of the tests.
fn require_whole_suite(record: &Record, old: &List, new: &List) -> Result<()> {
    let as_before = old.origin.as_ref().is_some_and(|origin| origin.command == record.command);
    let may_select = |departure: &&String| match departure.as_str() {
        Terms::OTHER_COMMAND => !as_before,
        other => other.starts_with("--env"),
    };
    let departure = record.terms.iter().flat_map(|terms| &terms.departures).find(may_select);
    let in_fewer_sessions = list::fewer_sessions(&old.sessions, &new.sessions, &new.tests).len();
    let cases: usize = lost_cases(old, new).iter().map(|(_, before, now)| before - now).sum();
    match (lost_ids(old, new).count() + in_fewer_sessions + cases, departure) {
        (lost @ 1.., Some(departure)) => Err(Error::refused(format!(
            "run {} was made with {departure}, and lacks {lost} of the {} in the list",
            record.id,
            count(old.test_count(), "test")
        ))
        .cure("pin a run of the whole suite; `sealrun pin --force` drops those tests")),
        _ => Ok(()),
    }
}

/// Reads a list that is about to be replaced. Any other file is refused, so that it stays.
fn read_list(file: &Path, is_named: bool) -> Result<List> {
    let text = if files::is_absent(file) { String::new() } else { files::read_text(file)? };
    if !text.trim().is_empty() && !list::is_generated(&text) {
        let cure =
            if is_named { "remove it, or name another in `expect.tests`" } else { "move it aside" };
        let message = format!("{} is no list that `pin` wrote", file.display());
        return Err(Error::refused(message).cure(cure));
    }
    list::parse(&text).map_err(|cause| Error::in_file(file, cause).cure("mend or remove it"))
}

fn tests_of(record: &Record) -> Result<List> {
    let refuse = |why: String| {
        Err(Error::refused(format!("run {} cannot be pinned: {why}", record.id))
            .cure("have the whole suite pass under `sealrun run`, and then run `sealrun pin`"))
    };
    let Some(run) = record.runs.first().filter(|run| !run.tests.is_empty()) else {
        return refuse("it has no tests".into());
    };
    if let Some(shard) = record.shard {
        return refuse(format!("it is only shard {shard}"));
    }
    // A module that cannot be imported hides its tests.
    let has_failed = run.exit_code != 0 || run.session_status.is_some();
    let is_broken = has_failed || run.tests.iter().any(|test| test.outcome.is_failure());
    if is_broken || run.report_error.is_some() || !run.unfinished.is_empty() {
        return refuse("it failed, or its report is not whole".into());
    }
    if let Some(id) = run.duplicates().first() {
        return refuse(format!("{id} ran more than once"));
    }
    let ids = |wanted: fn(Outcome) -> bool| {
        run.tests.iter().filter(|test| wanted(test.outcome)).map(|test| test.id.clone()).collect()
    };
    let origin = Origin { profile: record.profile.clone(), command: record.command.clone() };
    let repeated = run.sessions().into_iter().filter(|(_, sessions)| *sessions > 1);
    let sessions = repeated.map(|(id, sessions)| (id.clone(), sessions)).collect();
    let (tests, skips) = (ids(|_| true), ids(Outcome::is_skip));
    Ok(List { tests, skips, sessions, origin: Some(origin), ..List::default() })
}
