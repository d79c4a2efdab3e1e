//! Prints the summary of a job whose results have come home, as that of a run on this machine.

use std::path::PathBuf;

use crate::commands::{merge, named_evidence};
use common::{Error, Result, status};
use evidence::{OutFolder, RunFolder};
use files::cache::Caches;
use files::{OrCannot, tree};
use model::policy::{Policy, Success};
use project::Context;
use session::held_files;
use ssh::client::{ArrivedResults, ExpectedRun, FinishedJob, JobEnding};
use verdict::record::Record;

/// Returns the exit status.
pub fn conclude(context: &Context, job: FinishedJob, out: Option<&OutFolder>) -> Result<u8> {
    let FinishedJob { host, results, expected } = job;
    let ArrivedResults { ending, runs: ids, mut notices, .. } = results;
    let mut runs = context.runs().finished();
    runs.retain(|run| ids.contains(run.id()));
    runs.reverse();
    let is_merged = expected.is_sharded && !runs.is_empty();
    let merged =
        if is_merged { vec![merge_shards(context, &runs, &expected)?] } else { Vec::new() };
    let shown = if is_merged { &merged } else { &runs };

    let mut records = Vec::new();
    for run in shown {
        let record = named_evidence::open(&run.evidence())?.record;
        let holds_files = expected.rules.holds_writes && !record.runs.is_empty();
        let caches = Caches::at(&context.locations.caches)?;
        notices.extend(context.clean_up_after(run, &caches, holds_files));
        notices.extend(held_files::notices(context, run));
        if record.runs.iter().any(|run| run.exit_code != 0 && run.interrupted_by.is_none()) {
            notices.extend(expected.hint.clone());
        }
        let mut evidence = run.evidence();
        if let Some(out) = out.filter(|_| records.is_empty()) {
            out.fill(&evidence)?;
            evidence.clone_from(&out.path);
        }
        // If an error kept the suite from starting, the host has printed that in place of a summary.
        let has_started = !record.runs.is_empty() || record.setup.is_some();
        if has_started || matches!(ending, JobEnding::Exited(status::REFUSED)) {
            let notices = std::mem::take(&mut notices);
            held_files::summary(context, &expected.rules, &record, &notices, &evidence);
        }
        records.push(record);
    }
    if ids.len() > runs.len() {
        notices.push(
            "`sealrun take --list` shows what is held of the files that the run wrote".into(),
        );
    }
    for notice in notices {
        report::say(&notice);
    }
    match ending {
        JobEnding::Broken(cause) => Err(Error::host(format!("on {host}, {cause}")).cure(
            "look at the messages above and at the host's limits, and run the command again",
        )),
        JobEnding::Exited(status) => Ok(exit_status(status, &expected, &records)),
    }
}

/// The host's word is not enough for a verdict: the evidence that came home must be complete.
fn exit_status(of_host: u8, expected: &ExpectedRun, records: &[Record]) -> u8 {
    let gives_verdict = expected.mode.is_some_and(|it| Policy::of(it).success == Success::Complete);
    let is_complete = !records.is_empty() && records.iter().all(|record| record.complete);
    if of_host == status::DONE && gives_verdict && !is_complete { status::REFUSED } else { of_host }
}

/// The merged evidence is a run of its own, so that `gate` and `evidence push` find it.
fn merge_shards(
    context: &Context,
    shards: &[RunFolder],
    expected: &ExpectedRun,
) -> Result<RunFolder> {
    let run = context.runs().begin(Vec::new(), expected.rules.clone())?;
    tree::remove(&run.scratch()).cannot_at("remove", &run.scratch())?;
    let sources: Vec<PathBuf> = shards.iter().map(RunFolder::evidence).collect();
    let record = merge::join(&sources, &OutFolder::claim(&run.evidence())?)?;
    run.mark_if_complete(&record);
    Ok(run)
}
