//! Says where mutants could not decide, and how long they may take.

use std::collections::BTreeMap;
use std::time::Duration;

use common::count;
use model::Run;
use model::comparison::{MutantGap, MutantSummary};

/// The larger of a minute and the time of the change's own run.
pub fn usual_budget(run: &Run) -> Duration {
    Duration::try_from_secs_f64(run.seconds.max(60.0)).unwrap_or(Duration::MAX)
}

/// Whether a `--budget` below the usual one has kept mutants from being tried.
pub fn was_cut_short(summary: &MutantSummary, run: &Run) -> bool {
    summary.budget_seconds < usual_budget(run).as_secs_f64().floor()
        && summary.has_run_out_of_time()
}

pub(super) fn notices(summary: &MutantSummary) -> Vec<String> {
    let mut by_gap: BTreeMap<MutantGap, Vec<&String>> = BTreeMap::new();
    for (function, gap) in &summary.by_assertions {
        by_gap.entry(*gap).or_default().push(function);
    }
    let notice = |(gap, functions): (MutantGap, Vec<&String>)| {
        let why = match gap {
            MutantGap::Budget => "the time for mutants ran out; `--budget` gives more",
            MutantGap::NoMutant => "no mutant of the project's code makes it fail",
            MutantGap::OtherProcess => "it starts another process, in which sealrun cannot see",
            MutantGap::Unreliable => "it did not always pass by itself and offline",
            MutantGap::NotPassing => "mutants need both its old form and the new tests to pass",
            MutantGap::NotContained => "this sandbox could not keep a mutant from doing harm",
            MutantGap::Unsupported => "this suite's runner cannot try mutants",
        };
        let (number, first) = (count(functions.len(), "changed test"), functions[0]);
        format!("judged {number} by the text of the assertions, such as {first}: {why}")
    };
    by_gap.into_iter().map(notice).collect()
}
