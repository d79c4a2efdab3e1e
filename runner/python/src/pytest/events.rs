//! Reads the plugin's events: one stream of JSON lines for each of pytest's processes.
//!
//! Each event also has a `time`, in seconds of the machine's monotonic clock.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::session::{Phase, PytestSession};
use common::count;
use files::{path, tree};
use model::comparison::{MutantGap, Outline};
use model::facts::Unknown;
use model::{Interpreter, Outcome, Plugin, RunnerWarning, SandboxPath, Test, TestAudit, TestId};
use tools::runners::comparing::{CaughtMutant, MissedBy};
use tools::runners::{ArtifactChange, FileChanges, Mutation, Reach, Results, TestReport};

/// The endings of the streams' names. A session is a pytest that the command started, and a worker
/// is a process that xdist started for a session.
const SESSION: &str = ".session.jsonl";
const WORKER: &str = ".worker.jsonl";
/// Where tests are chosen, the plugin makes this file before pytest loads any `conftest.py`.
const STARTED: &str = "started";
/// The ending of a file that stays if a pytest fails before its session.
const LAUNCHED: &str = ".launched";
const NO_SESSION: &str = "pytest did not get as far as its session";

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum PluginEvent {
    Start {
        python: Option<SandboxPath>,
        /// The folder that its tests' ids start from.
        root: Option<SandboxPath>,
    },
    Selected {
        ids: Vec<TestId>,
    },
    /// A module that was skipped or could not be imported.
    Collected {
        id: TestId,
        outcome: Outcome,
        message: Option<String>,
    },
    Phase(Phase),
    Outline {
        id: TestId,
        outline: Outline,
    },
    /// Every outline has come.
    Compared {
        has_only_added: bool,
        new_functions: Vec<String>,
    },
    RaisedInCode {
        id: TestId,
    },
    /// By the base's tests.
    Caught {
        mutant: CaughtMutant,
    },
    Screened {
        tried: usize,
        gaps: BTreeMap<String, Option<MutantGap>>,
    },
    /// By the new forms of the changed tests.
    Noticed {
        number: usize,
    },
    Missed {
        number: usize,
        by: MissedBy,
        tests: Vec<TestId>,
    },
    Finished {
        gap: Option<MutantGap>,
    },
    NeverAwaited {
        id: TestId,
    },
    Audited {
        id: TestId,
        audit: TestAudit,
    },
    Reached(Reach),
    Mutants {
        file: String,
        size: usize,
        mutants: Vec<Mutation>,
    },
    Unparsed {
        file: String,
        cause: String,
    },
    /// The last of the `Mutants` has come.
    Mutated,
    Files(FileChanges),
    /// xdist has started a worker, which must have a stream of its own.
    Worker,
    /// Where tests are chosen, one of them has begun.
    Began,
    Stopped,
    Finish {
        status: i64,
        junit: Option<SandboxPath>,
    },
    /// A status other than 0, which the session got after `Finish` or kept.
    Status {
        status: i64,
    },
    /// One that belongs to no phase of a test.
    Warning {
        warning: RunnerWarning,
    },
    /// The search for tests that were not collected has failed.
    Unexamined {
        cause: String,
    },
    Loaded {
        files: Vec<SandboxPath>,
        plugins: Vec<Plugin>,
        interpreter: Interpreter,
    },
    ArtifactChanged(ArtifactChange),
    /// A digest of all the tests that were divided into shards.
    Divided {
        digest: String,
    },
}

/// The sessions so far.
#[derive(Default)]
struct Sessions {
    reports: Vec<(Option<SandboxPath>, TestReport)>,
    /// How many processes should have said what they loaded, and how many have.
    processes: usize,
    inventories: usize,
    skipped_subtests: usize,
    has_test_begun: bool,
    warnings: Vec<RunnerWarning>,
    outlines: HashMap<TestId, Arc<Outline>>,
    audits: HashMap<TestId, TestAudit>,
}

/// None if pytest never ran.
pub fn read(folder: &Path) -> Option<Results> {
    let (mut results, mut sessions) = (Results::default(), Sessions::default());
    let files = tree::children_if_present(folder).unwrap_or_else(|cause| {
        let error = format!("cannot list pytest's reports: {cause}");
        sessions.reports.push((None, TestReport::missing(error)));
        Vec::new()
    });
    for file in files.into_iter().filter(|file| !file.is_symlink() && file.is_file()) {
        if path::name(&file).ends_with(LAUNCHED) {
            sessions.reports.push((None, TestReport::missing(NO_SESSION)));
        }
        let is_session = path::name(&file).ends_with(SESSION);
        if !is_session && !path::name(&file).ends_with(WORKER) {
            continue;
        }
        match (File::open(&file).map(BufReader::new), is_session) {
            (Ok(stream), true) => read_session(stream, &mut sessions, &mut results),
            (Ok(stream), false) => read_worker(stream, &mut sessions, &mut results),
            (Err(cause), true) => {
                let error = format!("cannot read pytest's report: {cause}");
                sessions.reports.push((None, TestReport::missing(error)));
            }
            (Err(cause), false) => {
                let reason = format!("cannot read what a pytest worker loaded: {cause}");
                results.unknown.push(Unknown::because(reason));
            }
        }
    }
    if sessions.reports.is_empty() {
        if !folder.join(STARTED).exists() {
            return None;
        }
        sessions.reports.push((None, TestReport::missing(NO_SESSION)));
    }
    for test in sessions.reports.iter_mut().flat_map(|(_, report)| &mut report.tests) {
        test.outline = sessions.outlines.get(&test.id).cloned();
        test.audit = sessions.audits.get(&test.id).cloned();
    }
    tell_projects_apart(&mut sessions.reports);
    results.report = TestReport::join(sessions.reports.into_iter().map(|(_, report)| report));
    results.report.warnings.extend(sessions.warnings);
    // A session that died before its first test did not crash in that test.
    if !sessions.has_test_begun && folder.join(STARTED).exists() {
        results.report.unfinished.clear();
    }
    let has_failed = results.report.error.is_some() || results.report.session_status.is_some();
    let is_explained = has_failed || !results.unknown.is_empty();
    if sessions.inventories < sessions.processes && !is_explained {
        results.unknown.push(Unknown::because("a pytest process did not say what it loaded"));
    }
    if sessions.skipped_subtests > 0 {
        let number = count(sessions.skipped_subtests, "subtest");
        results.notices.push(format!("{number} skipped or xfailed, inside tests that went on"));
    }
    Some(results)
}

/// Sessions in different folders may give different tests one id. Each such id then gets its
/// session's folder in front.
fn tell_projects_apart(reports: &mut [(Option<SandboxPath>, TestReport)]) {
    if reports.len() < 2 {
        return;
    }
    let mut roots: HashMap<TestId, BTreeSet<SandboxPath>> = HashMap::new();
    for (root, report) in reports.iter() {
        for test in &report.tests {
            roots.entry(test.id.clone()).or_default().extend(root.clone());
        }
    }
    for (root, report) in reports {
        let Some(root) = root.as_ref().map(SandboxPath::as_inside) else { continue };
        for test in &mut report.tests {
            let Some(all) = roots.get(&test.id) else { continue };
            let holds_all = |top: &&Path| all.iter().all(|root| root.as_inside().starts_with(top));
            let below =
                root.ancestors().find(holds_all).and_then(|top| root.strip_prefix(top).ok());
            if let Some(folder) = below.filter(|folder| !folder.as_os_str().is_empty()) {
                test.id = TestId::new(format!("{}/{}", path::text(folder), test.id));
            }
        }
    }
}

/// Each event, or None for a line that is not one.
fn events(stream: impl BufRead) -> impl Iterator<Item = Option<PluginEvent>> {
    stream.lines().map(|line| serde_json::from_str(&without_lone_surrogates(&line.ok()?)).ok())
}

fn read_session(stream: impl BufRead, sessions: &mut Sessions, results: &mut Results) {
    let mut session = PytestSession::default();
    let mut ending = Some("pytest died before the end of its session".to_owned());
    let (mut flaw, mut folder) = (None, None);
    sessions.processes += 1;
    for event in events(stream) {
        match event {
            Some(PluginEvent::Start { python, root }) => {
                results.executables.extend(python);
                folder = root;
            }
            Some(PluginEvent::Worker) => sessions.processes += 1,
            Some(PluginEvent::NeverAwaited { id }) => {
                session.never_awaited.insert(id);
            }
            Some(PluginEvent::Selected { ids }) => session.selected = ids,
            Some(PluginEvent::Collected { id, outcome, message }) => {
                session.collected(Test { message, ..Test::new(id, outcome) })
            }
            Some(PluginEvent::Phase(phase)) => session.phase(phase),
            Some(PluginEvent::Stopped) => {
                flaw = Some("pytest was stopped before the end of its session".to_owned())
            }
            Some(PluginEvent::Finish { status, junit }) => {
                results.own_junit.extend(junit);
                session.note_status(status);
                ending = None;
            }
            Some(PluginEvent::Status { status }) => session.note_status(status),
            Some(other) => take_in(other, sessions, results),
            None => {
                flaw = Some("pytest's report is cut short or garbled".to_owned());
                break;
            }
        }
    }
    sessions.skipped_subtests += session.skipped_subtests;
    sessions.reports.push((folder, session.into_report(flaw.or(ending))));
}

/// A worker's tests are in its session's stream.
fn read_worker(stream: impl BufRead, sessions: &mut Sessions, results: &mut Results) {
    for event in events(stream) {
        let Some(event) = event else {
            let reason = "a pytest worker's account of what it loaded is cut short or garbled";
            return results.unknown.push(Unknown::because(reason));
        };
        take_in(event, sessions, results);
    }
}

/// Takes in the events that are about a process, and not about tests.
fn take_in(event: PluginEvent, sessions: &mut Sessions, results: &mut Results) {
    let screened = &mut results.extra_results.screened;
    match event {
        PluginEvent::Loaded { files, plugins, interpreter } => {
            sessions.inventories += 1;
            results.imported.extend(files);
            results.plugins.extend(plugins);
            results.interpreters.insert(interpreter);
        }
        PluginEvent::Outline { id, outline } => {
            sessions.outlines.insert(id, outline.into());
        }
        PluginEvent::Compared { has_only_added, new_functions } => {
            results.extra_results.new_functions.extend(new_functions);
            *results.extra_results.has_only_added_tests.get_or_insert(true) &= has_only_added;
        }
        PluginEvent::RaisedInCode { id } => {
            if let Some(outline) = sessions.outlines.get_mut(&id) {
                Arc::make_mut(outline).has_raised_in_code = true;
            }
        }
        PluginEvent::Caught { mutant } => {
            // Each session numbers its own mutants.
            screened.caught.push(mutant.numbered(screened.caught.len()));
        }
        PluginEvent::Screened { tried, gaps } => {
            screened.tried += tried;
            for (function, gap) in gaps {
                let known = screened.gaps.entry(function).or_default();
                *known = known.or(gap);
            }
        }
        PluginEvent::Noticed { number } => {
            screened.noticed.insert(number);
        }
        PluginEvent::Missed { number, by, tests } if by == MissedBy::Changed => {
            screened.missed.entry(number).or_insert((by, Vec::new()));
            if !tests.is_empty() {
                screened.reached.insert(number);
            }
        }
        PluginEvent::Missed { number, by, tests } => {
            let (known, known_tests) = screened.missed.entry(number).or_insert((by, Vec::new()));
            if *known != MissedBy::OnlyChanged {
                *known = by;
            }
            known_tests.extend(tests);
        }
        PluginEvent::Finished { gap } => screened.endings.push(gap),
        PluginEvent::Audited { id, audit } => {
            sessions.audits.insert(id, audit);
        }
        PluginEvent::Reached(reach) => results.extra_results.reach.push(reach),
        PluginEvent::Mutants { file, size, mutants } => {
            results.extra_results.mutations.insert(file, (size, mutants));
        }
        PluginEvent::Unparsed { file, cause } => {
            results
                .notices
                .push(format!("{file} has no mutants, because it cannot be parsed: {cause}"));
        }
        PluginEvent::Warning { warning } => sessions.warnings.push(warning),
        PluginEvent::Unexamined { cause } => {
            let reason = format!("cannot tell whether pytest collected every test: {cause}");
            let cure = "a file is parsed only if it repeats a test's name, so give each its own";
            results.unknown.push(Unknown { reason, cure: Some(cure.into()) });
        }
        PluginEvent::Began => sessions.has_test_begun = true,
        PluginEvent::Mutated => results.extra_results.has_all_mutations = true,
        PluginEvent::Files(files) => results.extra_results.files = files,
        PluginEvent::ArtifactChanged(change) => results.artifact_changes.push(change),
        PluginEvent::Divided { digest } => {
            results.divided.insert(digest);
        }
        _ => {}
    }
}

/// Python writes an undecodable byte of a name or message as `\udcXX`, which is not Unicode.
fn without_lone_surrogates(line: &str) -> String {
    let mut clean = String::with_capacity(line.len());
    let mut rest = line;
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    while let Some(start) = rest.find('\\') {
        clean.push_str(&rest[..start]);
        rest = &rest[start..];
        let length = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => 12,
            (Some(0xD800..0xE000), _) => {
                clean.push('\\');
                6
            }
            _ => 2,
        };
        let (escape, after) = rest.split_at_checked(length).unwrap_or((rest, ""));
        clean.push_str(escape);
        rest = after;
    }
    clean + rest
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use common::random_input::{choice, for_each_seed, text};

    #[test]
    fn a_stream_gives_each_tests_outcome_and_is_not_whole_if_it_is_cut() {
        for_each_seed(|random| {
            let outcomes = [Outcome::Passed, Outcome::Skipped, Outcome::Failed];
            let test = |number| (format!("{}{number}", text(random)), choice(random, &outcomes));
            let tests: Vec<_> = (0..4).map(test).collect();
            let ids: Vec<_> = tests.iter().map(|(id, _)| id).collect();
            let mut events = vec![json!({ "event": "selected", "ids": ids })];
            for (id, outcome) in &tests {
                let passed = &Outcome::Passed;
                for (when, outcome) in [("setup", passed), ("call", outcome), ("teardown", passed)]
                {
                    events.push(json!({
                        "event": "phase", "id": id, "when": when, "outcome": outcome,
                        "seconds": 0, "properties": [],
                    }));
                }
            }
            events.push(json!({ "event": "finish", "status": 0 }));
            let stream: String = events.iter().map(|event| format!("{event}\n")).collect();
            let report = |stream: &[u8]| {
                let mut sessions = Sessions::default();
                read_session(stream, &mut sessions, &mut Results::default());
                sessions.reports.remove(0).1
            };
            let whole = report(stream.as_bytes());
            let found = whole.tests.iter().map(|test| (test.id.to_string(), test.outcome));
            assert_eq!((found.collect::<Vec<_>>(), whole.error), (tests, None));
            assert!(report(&stream.as_bytes()[..random.usize(..stream.len() - 1)]).error.is_some());
        });
    }

    #[test]
    fn a_garbled_stream_of_a_worker_is_an_unknown() {
        let mut results = Results::default();
        read_worker(&b"{\"event\": \"loa"[..], &mut Sessions::default(), &mut results);
        assert_eq!(results.unknown.len(), 1);
    }

    #[test]
    fn a_lone_surrogate_becomes_text_and_a_pair_stays_a_character() {
        let json = without_lone_surrogates(r#""a\udcff \ud83d\ude00 \\udc80 \n""#);
        assert_eq!(
            serde_json::from_str::<String>(&json).expect("valid"),
            "a\\udcff \u{1f600} \\udc80 \n"
        );
    }
}
