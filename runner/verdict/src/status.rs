//! Turns a verdict into an exit status.

use super::Problem;
use crate::judgement::{self, Stop};
use common::status;
use model::policy::Success;
use model::{Code, Run};

pub fn exit_status(success: Success, runs: &[Run], problems: &[Problem]) -> u8 {
    let has = |code| problems.iter().any(|problem| problem.code == code);
    // Of several runs, the one that was cut short counts, or else the first that failed.
    let stopped = runs.last().filter(|run| judgement::judge(run).was_interrupted());
    let failed = runs.iter().find(|run| judgement::judge(run).stop.is_some());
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
    // A run that was cut short is no success, and sealrun's own SIGKILL is not the command's status.
    let is_misleading = [0, status::of_signal(libc::SIGKILL)].contains(&run.exit_code);
    match judgement::judge(run).stop {
        Some(Stop::Timeout) => status::TIMEOUT,
        Some(Stop::Interrupted(signal)) if is_misleading => status::of_signal(signal),
        _ => run.exit_code,
    }
}
