//! Derives the verdict again from a stored record, whatever that says of itself.

use super::record::Record;
use super::{Problem, Rules, base, run, series, setup, shards};
use model::policy::Success;
use model::{Code, GpuMode};

/// A record, with the rules that it says it was held to.
pub struct Recorded<'a> {
    pub(super) rules: Rules<'a>,
    pub(super) record: &'a Record,
}

/// Every problem that the recorded facts show.
pub(super) fn derive(Recorded { rules, record }: &Recorded) -> Vec<Problem> {
    let Record { gpu, runs, checkout, .. } = record;
    let mut problems: Vec<_> = runs.iter().flat_map(|run| run::judge(rules, gpu, run)).collect();
    problems.extend(record.setup.iter().flat_map(|run| setup::problems(rules, run)));
    problems.extend(series::judge(rules.series, runs));
    problems.extend(series::changed_ids(rules, runs));
    problems.extend(shards::coverage(&record.merged));
    problems.extend(base::problem(&record.weakened));
    if rules.policy.success != Success::Complete {
        return problems;
    }
    let needed = rules.terms.map_or(gpu.mode, |terms| terms.gpu);
    let has_gpu = gpu.mode == needed && (needed == GpuMode::None || !gpu.devices.is_empty());
    let is_use_wrong = gpu.usage.is_some_and(|stated| stated != record.gpu_use());
    let is_rewritten = record.golden.iter().any(|artifact| artifact.rewritten.is_some());
    let needs_setup = rules.terms.is_some_and(|terms| terms.setup_command().is_some());
    let lacks_setup = needs_setup && record.setup.is_none() && !runs.is_empty();
    for (is_so, code, message) in [
        (record.commit.is_none(), Code::Untracked, "there is no commit"),
        (!checkout.untracked.is_empty(), Code::Untracked, "there were untracked files"),
        (!checkout.edited.is_empty(), Code::Dirty, "the work tree was not the commit"),
        (is_rewritten, Code::GoldenDamaged, "a golden artifact was rewritten"),
        (!has_gpu, Code::Gpu, "the GPU is not the one that the profile needs"),
        (is_use_wrong, Code::Gpu, "its runs do not show the use of the GPU that it states"),
        (lacks_setup, Code::SetupFailed, "`setup.command` did not run"),
        (runs.is_empty(), Code::NoTests, "nothing ran"),
    ] {
        if is_so {
            problems.push(Problem::new(code, message));
        }
    }
    problems
}

/// Why a record that calls itself complete is not, if it is not.
pub fn contradiction(recorded: &Recorded) -> Option<String> {
    match derive(recorded).first().or(recorded.record.problems.first()) {
        Some(Problem { code, message, .. }) => Some(format!("{message} ({code})")),
        None if recorded.rules.policy.success == Success::Complete => None,
        None => Some("it was not made by `verify`".into()),
    }
}
