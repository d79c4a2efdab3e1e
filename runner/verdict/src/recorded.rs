//! Derives the verdict again from a stored record, whatever that says of itself.

use super::{Problem, Rules, base, run, series, shards};
use model::comparison::Finding;
use model::policy::Success;
use model::{CheckoutState, Code, Golden, Gpu, GpuMode, ImageReference, Mode, Part, Run};

/// The parts of a record that bear on its verdict.
pub struct Recorded<'a> {
    pub rules: Rules<'a>,
    pub mode: Mode,
    pub commit: Option<&'a str>,
    pub profile: &'a str,
    pub command: &'a [String],
    pub cwd: &'a str,
    pub image: Option<&'a ImageReference>,
    pub gpu: &'a Gpu,
    pub checkout: &'a CheckoutState,
    pub golden: &'a [Golden],
    pub runs: &'a [Run],
    pub merged: &'a [Part],
    pub weakened: &'a [Finding],
    /// What the record itself lists.
    pub problems: &'a [Problem],
}

/// Every problem that the recorded facts show.
pub fn derive(record: &Recorded) -> Vec<Problem> {
    let Recorded { rules, gpu, runs, checkout, .. } = record;
    let mut problems: Vec<_> = runs.iter().flat_map(|run| run::judge(rules, gpu, run)).collect();
    problems.extend(series::judge(rules.series, *runs));
    problems.extend(shards::coverage(record.merged));
    problems.extend(base::problem(record.weakened));
    if rules.policy.success != Success::Complete {
        return problems;
    }
    let needed = rules.terms.map_or(gpu.mode, |terms| terms.gpu);
    let has_gpu = gpu.mode == needed && (needed == GpuMode::None || !gpu.devices.is_empty());
    let is_use_wrong =
        gpu.usage.is_some_and(|stated| stated != super::gpu::use_in_all(rules.terms, gpu, runs));
    let is_rewritten = record.golden.iter().any(|artifact| artifact.rewritten.is_some());
    let faults = [
        (record.commit.is_none(), Code::Untracked, "there is no commit"),
        (!checkout.untracked.is_empty(), Code::Untracked, "there were untracked files"),
        (!checkout.edited.is_empty(), Code::Dirty, "the work tree was not the commit"),
        (is_rewritten, Code::GoldenDamaged, "a golden artifact was rewritten"),
        (!has_gpu, Code::Gpu, "the GPU is not the one that the profile needs"),
        (is_use_wrong, Code::Gpu, "its runs do not show the use of the GPU that it states"),
        (runs.is_empty(), Code::NoTests, "nothing ran"),
    ];
    let found = faults.into_iter().filter(|(is_so, ..)| *is_so);
    problems.extend(found.map(|(_, code, message)| Problem::new(code, message)));
    problems
}

/// Why a record that calls itself complete is not, if it is not.
pub fn contradiction(record: &Recorded) -> Option<String> {
    let can_be_complete = record.rules.policy.success == Success::Complete;
    match derive(record).first().or(record.problems.first()) {
        Some(Problem { code, message, .. }) => Some(format!("{message} ({code})")),
        None => (!can_be_complete).then(|| "it was not made by `verify`".into()),
    }
}
