//! The in-toto test-result statement, for tools that know that format and not the record.

use serde_json::{Value, json};

use super::bundle::RECORD;
use model::Outcome;
use verdict::record::Record;

pub const STATEMENT: &str = "statement.json";

/// `sha256` is the record's. A skipped or xfailed test counts as warned.
pub fn of(record: &Record, sha256: &str) -> Value {
    let mut worst = std::collections::BTreeMap::new();
    for test in record.runs.iter().flat_map(|run| &run.tests) {
        let outcome = worst.entry(&test.id).or_insert(test.outcome);
        *outcome = test.outcome.max(*outcome);
    }
    let ids = |wanted: fn(Outcome) -> bool| -> Vec<_> {
        worst.iter().filter(|(_, outcome)| wanted(**outcome)).map(|(id, _)| *id).collect()
    };
    let itself = json!({ "name": RECORD, "digest": { "sha256": sha256 } });
    let commit = |commit| json!({ "name": "commit", "digest": { "gitCommit": commit } });
    let name = format!("profile {}", record.profile);
    let profile =
        record.terms.iter().map(|it| json!({ "name": name, "digest": { "sha256": it.digest } }));
    let result = match record.shard {
        _ if !record.complete => "FAILED",
        Some(_) => "WARNED",
        None => "PASSED",
    };
    let mut statement = json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [record.commit.as_ref().map_or_else(|| itself.clone(), commit)],
        "predicateType": "https://in-toto.io/attestation/test-result/v0.1",
        "predicate": {
            "result": result,
            "configuration": profile.chain([itself]).collect::<Vec<_>>(),
            "passedTests": ids(|outcome| outcome == Outcome::Passed),
            "warnedTests": ids(Outcome::is_skip),
            "failedTests": ids(Outcome::is_failure),
        },
    });
    statement.sort_all_objects();
    statement
}
