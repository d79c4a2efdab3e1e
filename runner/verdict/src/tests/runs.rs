//! Runs for the tests of this crate, written in a few words.

use fastrand::Rng;

use common::random_input::choice;
use model::{Capture, Outcome, Run, Test, TestFailure, TestId};

/// The run that `words` describe, such as `passed=a failed=b unfinished=c status=1`.
pub fn run(words: &str) -> Run {
    let mut run = Run { capture: Capture::Perf, ..Run::default() };
    for word in words.split_whitespace() {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        match key {
            "status" => run.exit_code = value.parse().expect("a status"),
            "session" => run.session_status = Some(value.parse().expect("a status")),
            "signal" => run.interrupted_by = Some(value.parse().expect("a signal")),
            "timeout" => run.timed_out = true,
            "not-started" => run.start_error = Some("not found".into()),
            "no-report" => run.report_error = Some("it is empty".into()),
            "unfinished" => run.unfinished.push(TestId::new(value)),
            "unloadable" => {
                let summary = "no such module".to_owned();
                let message = Some(format!("in {value}\n{summary}"));
                let failure = TestFailure { summary, is_load_error: true, is_missing_name: true };
                let test = Test::new(TestId::new(value), Outcome::Error);
                run.tests.push(Test { message, failure: Some(failure), ..test });
            }
            outcome => {
                let outcome = serde_json::from_value(outcome.into()).expect("an outcome");
                run.tests.push(Test::new(TestId::new(value), outcome));
            }
        }
    }
    run
}

/// Any ending, with a report of up to three of the tests `f::a`, `f::b` and `f::c`.
pub fn random_run(random: &mut Rng) -> Run {
    // A command that did not start has no report.
    if random.u8(..20) == 0 {
        return run("not-started no-report status=127");
    }
    let mut words = random_ending(random);
    let outcomes = ["failed", "error", "unloadable", "skipped", "xfailed", "unfinished"];
    for name in &["a", "b", "c"][..random.usize(..=3)] {
        let outcome = if random.bool() { "passed" } else { choice(random, &outcomes) };
        words += &format!(" {outcome}=f::{name}");
    }
    run(&words)
}

/// The words for any way in which a command that started can end.
pub fn random_ending(random: &mut Rng) -> String {
    let endings = ["status=1", "timeout", "signal=2", "no-report"];
    let words: Vec<_> = (0..random.usize(..3)).map(|_| choice(random, &endings)).collect();
    words.join(" ")
}
