//! Turns a verdict into an exit status.

use super::Problem;
use common::status;
use model::policy::Success;
use model::{Code, Run};

pub fn exit_status(success: Success, runs: &[Run], problems: &[Problem]) -> u8 {
    let has = |code| problems.iter().any(|problem| problem.code == code);
    // Of several runs, the one that was cut short counts, or else the first that failed.
    let stopped = runs.last().filter(|run| run.interrupted_by.is_some());
    let failed = runs.iter().find(|run| run.exit_code != 0 || run.timed_out);
    let failures = [Code::TestsFailed, Code::Timeout, Code::OutOfMemory, Code::ProcessLimit];
    match (success, stopped.or(failed).or(runs.last())) {
        (Success::CommandSucceeded, Some(run)) => of_command(run),
        (Success::NoProblems, _) | (Success::Complete, Some(_)) if problems.is_empty() => {
            status::DONE
        }
        _ if has(Code::Patch) => status::USAGE,
        (Success::NoProblems, _) if has(Code::Unsupported) => status::USAGE,
        _ if failures.into_iter().any(has) => status::SUITE_FAILED,
        _ => status::REFUSED,
    }
}

fn of_command(run: &Run) -> u8 {
    match run.interrupted_by {
        _ if run.timed_out => status::TIMEOUT,
        // A run that was cut short is no success, and our own SIGKILL is not the command's status.
        Some(signal) if [0, status::of_signal(libc::SIGKILL)].contains(&run.exit_code) => {
            status::of_signal(signal)
        }
        _ => run.exit_code,
    }
}
