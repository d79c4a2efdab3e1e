//! Stored records: how they are judged again, and how those of shards are merged.

use std::time::SystemTime;

use super::*;
use crate::record::{Heading, Record, merge};
use crate::redact::Redactor;

/// The record of one of two shards, which ran the test `test-INDEX`.
fn shard(index: u32) -> Record {
    let mut case = Case::complete();
    *case.run() = runs::run(&format!("passed=test-{index}"));
    let verdict = case.verdict();
    let heading = Heading {
        id: RunId::new(index.to_string()),
        started: SystemTime::UNIX_EPOCH,
        mode: Mode::Verify,
        profile: "cpu".into(),
        command: vec!["test".into()],
        cwd: ".".into(),
        checkout_root: "/project".into(),
        terms: case.terms,
        series: Series::Once,
        shard: Some(Shard { index, total: 2 }),
        host: None,
    };
    Record::assemble(heading, case.facts, verdict, Vec::new(), &Redactor::default())
}

fn merged(shards: &[&Record]) -> Record {
    let part = |record: &Record| Part {
        shard: record.shard.expect("a shard"),
        id: record.id.clone(),
        folder: String::new(),
        complete: record.complete,
        gpu: Gpu::default(),
    };
    let parts = shards.iter().map(|record| (part(record), *record)).collect();
    merge(parts, |_| Coverage::default(), &[], RUNNER)
}

fn assert_refused(record: &Record, words: &str) {
    let is_it = |problem: &Problem| problem.code == Code::Shard && problem.message.contains(words);
    assert!(
        !record.complete && record.problems.iter().any(is_it),
        "{words}: {:?}",
        record.problems
    );
    assert_eq!(exit_status(Success::Complete, &record.runs, &record.problems), 3);
}

fn golden() -> model::Golden {
    let golden = json!({ "name": "a", "path": "a", "digest": "0", "supplied": false });
    serde_json::from_value(golden).expect("an artifact")
}

type Edit = fn(&mut Record);

#[test]
fn shards_merge_in_any_order_if_each_is_there_once() {
    let (first, second) = (shard(1), shard(2));
    let all = merged(&[&second, &first]);
    let tests: Vec<_> = all.runs[0].tests.iter().map(|test| test.id.as_str()).collect();
    assert_eq!((all.complete, tests), (true, vec!["test-1", "test-2"]));
    assert_eq!(all.id, merged(&[&first, &second]).id);
    assert_refused(&merged(&[&first]), "shard 2 of 2 is missing");
    assert_refused(&merged(&[&first, &second, &second]), "shard 2 of 2 is given more than once");
}

#[test]
fn a_shard_of_another_run_does_not_merge() {
    #[rustfmt::skip]
    let rows: [(&str, Edit); 9] = [
        ("in the commit", |it| it.commit = Some("0".into())),
        ("in the profile", |it| it.terms.as_mut().expect("terms").digest = Sha256::new("0")),
        ("in the golden artifacts", |it| it.golden.push(golden())),
        ("in the command", |it| it.command = vec!["true".into()]),
        ("in the kind of run", |it| it.series = Series::Twice),
        ("in the tests that it collected", |it| it.runs[0].divided.push("0".into())),
        ("not complete", |it| it.complete = false),
        ("of another total", |it| it.shard = Some(Shard { index: 2, total: 3 })),
        ("ran in more than one shard", |it| it.runs[0].tests[0].id = TestId::new("test-1")),
    ];
    for (words, edit) in rows {
        let mut second = shard(2);
        edit(&mut second);
        assert_refused(&merged(&[&shard(1), &second]), words);
    }
}

#[test]
fn a_record_that_calls_itself_complete_is_judged_by_its_facts() {
    let contradiction = |record: &Record| recorded::contradiction(&record.recorded(RUNNER));
    let honest = merged(&[&shard(1), &shard(2)]);
    assert_eq!(contradiction(&honest), None);
    let rows: [(&str, Edit); 7] = [
        ("1 test failed (tests-failed)", |it| it.runs[0].tests[0].outcome = Outcome::Failed),
        ("there is no commit (untracked)", |it| it.commit = None),
        ("the work tree was not the commit (dirty)", |it| it.checkout.edited.push("a".into())),
        ("the GPU is not the one that the profile needs (gpu)", |it| it.gpu.mode = GpuMode::Stub),
        ("shard 2 of 2 is missing (shard)", |it| it.merged.truncate(1)),
        ("nothing ran (no-tests)", |it| it.runs.clear()),
        ("it was not made by `verify`", |it| it.mode = Mode::Run),
    ];
    for (expected, edit) in rows {
        let mut record = honest.clone();
        edit(&mut record);
        assert_eq!(contradiction(&record).as_deref(), Some(expected));
    }
}

#[test]
fn a_record_is_not_complete_without_a_good_run_of_its_set_up() {
    use model::setup::SetupRun;
    let good = SetupRun::default;
    let files = || vec!["a".to_owned()];
    for (setup, words) in [
        (Some(good()), None),
        (None, Some("did not run (setup-failed)")),
        (
            Some(SetupRun { exit_code: 2, ..good() }),
            Some("status 2, so no test ran (setup-failed)"),
        ),
        (Some(SetupRun { timed_out: true, ..good() }), Some("after 0 s (setup-failed)")),
        (Some(SetupRun { interrupted_by: Some(2), ..good() }), Some("signal 2 (interrupted)")),
        (Some(SetupRun { start_error: Some("no".into()), ..good() }), Some("no (setup-failed)")),
        (Some(SetupRun { killed_for_memory: 1, ..good() }), Some("memory (setup-failed)")),
        (Some(SetupRun { changed: files(), ..good() }), Some("the commit (setup-failed)")),
        (Some(SetupRun { changed_golden: files(), ..good() }), Some("artifact (setup-failed)")),
    ] {
        let mut record = Record { setup, ..shard(1) };
        let terms = record.terms.as_mut().expect("terms");
        terms.resolved["setup"] = json!({ "command": ["make"] });
        match (crate::recorded::contradiction(&record.recorded(RUNNER)), words) {
            (Some(found), Some(words)) => assert!(found.ends_with(words), "{found}"),
            (found, words) => assert_eq!(found.as_deref(), words),
        }
    }
}

#[test]
fn the_new_tests_of_all_shards_are_judged_when_they_are_merged() {
    let with_list = |lines: &str, allow_new_tests| {
        let mut shards = [shard(1), shard(2)];
        for shard in &mut shards {
            lists::pin(shard.terms.as_mut().expect("terms"), lines, allow_new_tests);
        }
        merged(&shards.each_ref())
    };
    let mut all = with_list("test-1", true);
    assert_eq!(all.notices, ["1 test is not in `expect.tests` yet; `sealrun pin` adds it"]);
    assert_eq!((all.complete, recorded::contradiction(&all.recorded(RUNNER))), (true, None));
    assert!(!with_list("test-1", false).complete && !with_list("test-3", true).complete);
    all.runs[0].tests.remove(0);
    let contradiction = recorded::contradiction(&all.recorded(RUNNER));
    assert_eq!(contradiction.as_deref(), Some("1 test in `expect.tests` did not run (test-set)"));
}
