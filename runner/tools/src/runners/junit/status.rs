//! The outcome that a `<testcase>` states in its own attributes.
//!
//! GoogleTest, CTest, Bazel, Catch2 and doctest write `status` or `result`. So do behave, Ginkgo and
//! Qt Test, each with words of its own.

use crate::runners::xml::{Element, Parsed};
use model::Outcome;

fn meaning(word: &str) -> Option<Outcome> {
    Some(match word.to_lowercase().replace([' ', '_', '-'], "").as_str() {
        "" | "run" | "completed" | "pass" | "passed" | "ok" | "success" | "succeeded" => {
            Outcome::Passed
        }
        "xfail" | "xfailed" | "expectedfailure" => Outcome::Xfailed,
        "notrun" | "disabled" | "skip" | "skipped" | "suppressed" | "ignored" | "pending"
        | "todo" | "untested" | "incomplete" => Outcome::Skipped,
        "fail" | "failed" | "failure" | "xpass" | "timeout" | "timedout" => Outcome::Failed,
        "error" | "errored" | "broken" | "panicked" | "aborted" | "interrupted" | "undefined" => {
            Outcome::Error
        }
        _ => return None,
    })
}

/// Attributes that say "not passed" by any value but 0 and false.
const FLAGS: [(&str, Outcome); 8] = [
    ("skipped", Outcome::Skipped),
    ("ignored", Outcome::Skipped),
    ("disabled", Outcome::Skipped),
    ("failure", Outcome::Failed),
    ("failures", Outcome::Failed),
    ("failed", Outcome::Failed),
    ("error", Outcome::Error),
    ("errors", Outcome::Error),
];

pub struct StatedOutcome {
    pub outcome: Outcome,
    pub message: Option<String>,
}

/// The worst outcome that any attribute states. A word that is not known here is never a pass, and
/// comes back with a message.
pub fn stated(case: &Element) -> Parsed<StatedOutcome> {
    let mut worst = Outcome::Passed;
    for name in ["status", "result", "outcome", "state"] {
        let Some(word) = case.get(name)? else { continue };
        let Some(outcome) = meaning(&word) else {
            let message =
                format!("the report gives it {name}={word:?}, which sealrun does not know");
            return Ok(StatedOutcome { outcome: Outcome::Error, message: Some(message) });
        };
        worst = worst.max(outcome);
    }
    for (name, outcome) in FLAGS {
        let value = case.get(name)?.unwrap_or_default().to_lowercase();
        if !matches!(value.trim(), "" | "0" | "false" | "no") {
            worst = worst.max(outcome);
        }
    }
    Ok(StatedOutcome { outcome: worst, message: None })
}
