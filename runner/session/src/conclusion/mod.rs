//! Takes a command from the preflight to the verdict, the evidence and the summary.

pub mod held_files;
mod hints;
mod preview;
mod sending;

use std::fs;

use crate::attempt::Session;
use crate::request::Invocation;
use crate::setup::SetupOutcome;
use common::{Kind, Result};
use files::{OrCannot, trash, tree};
use model::facts::{Attempts, Facts, Stage};
use sandbox::{AvailableIsolation, host};
use verdict::Verdict;
use verdict::record::Record;

pub use self::preview::{diagnose, preview, without_evidence};
pub use self::sending::{LocalCheck, ProjectToSend, check_before_sending};

/// Prepares a session, and has `work` make its attempts. Returns the exit status.
pub fn carry_out(invocation: &Invocation, work: impl Fn(&Session) -> Attempts) -> Result<u8> {
    trash::empty_meanwhile();
    let assumed = host::isolation::as_last_time(&invocation.context.locations);
    let was_assumed = assumed.is_some();
    let mut judged = gather_and_judge(invocation, assumed, &work);
    if was_assumed && could_not_start(&judged.facts.attempts) {
        tracing::debug!("the host no longer gives what it did, so the levels are tried again");
        let scratch = invocation.folder.scratch();
        tree::make_empty(&scratch).cannot_at("create", &scratch)?;
        judged = gather_and_judge(invocation, None, &work);
    }
    conclude(invocation, judged)
}

struct Judged {
    facts: Facts,
    verdict: Verdict,
    hints: Vec<String>,
}

fn gather_and_judge(
    invocation: &Invocation,
    assumed: Option<AvailableIsolation>,
    work: &impl Fn(&Session) -> Attempts,
) -> Judged {
    let mut facts = Facts::default();
    let prepared = Session::prepare(invocation, assumed, &mut facts);
    let session = prepared.unwrap_or_else(|failure| {
        facts.attempts.failure = Some(failure);
        None
    });
    if let Some(session) = &session {
        if !matches!(session.setup, Some(SetupOutcome::Failed(_))) {
            facts.attempts = work(session);
        }
        // Where nothing can be hidden, the suite itself may have changed the checkout.
        let is_watched = invocation.policy.refuses_uncommitted_changes
            || !session.inputs.available.abilities().can_hide;
        if is_watched && facts.attempts.failure.is_none() {
            facts.checkout_changes = Some(session.inputs.tree.changes(invocation));
        }
    }
    let verdict = verdict::judge(&invocation.rules(), &facts);
    let codes: Vec<_> = verdict.problems.iter().map(|problem| problem.code).collect();
    tracing::debug!(complete = verdict.is_complete, ?codes, "reached the verdict");
    let hints_for = |&index: &usize| {
        let evidence = evidence::folder_of_run(&invocation.folder.evidence(), index + 1);
        Some(session.as_ref()?.hints(&facts.attempts.series[index], &evidence))
    };
    let hints = verdict.worth_a_hint.iter().filter_map(hints_for).find(|hints| !hints.is_empty());
    let hints = hints.or_else(|| session.as_ref()?.setup_hints(&facts.setup.as_ref()?.run));
    Judged { facts, verdict, hints: hints.unwrap_or_default() }
}

/// Whether the host refused the very first sandbox.
fn could_not_start(Attempts { series, failure, .. }: &Attempts) -> bool {
    let is_refused = failure.as_ref().is_some_and(|failure| {
        failure.stage == Stage::StartingSandbox && failure.error.kind == Kind::Host
    });
    is_refused && series.iter().all(|attempt| attempt.isolation.is_none())
}

fn conclude(invocation: &Invocation, Judged { mut facts, verdict, hints }: Judged) -> Result<u8> {
    let Invocation { context, folder, out, redactor, .. } = invocation;
    let failure = facts.attempts.failure.take();
    let has_run = facts.attempts.series.iter().any(|attempt| attempt.run.is_some());
    // If the second run of `--twice` fails to start, the first one's files are still there.
    let has_files_in_scratch = facts.attempts.series.iter().any(|it| it.is_scratch_needed)
        || failure.is_some() && folder.written().is_ok_and(|written| written.has_folders());
    // Clearing up first makes room on a disk that the suite filled. What cannot be removed now is
    // left to the next command.
    if !has_files_in_scratch {
        let _ = trash::discard(&folder.scratch());
    }
    let record = Record::assemble(invocation.heading(), facts, verdict, hints, redactor);
    let kept = keep_evidence(invocation, &record);
    let holds_files = has_run && invocation.policy.holds_writes;
    let mut notices = context.clean_up_after(folder, &invocation.caches, holds_files);
    notices.extend(held_files::notices(context, folder));
    // What stopped the run matters more than a record of it that could not be written either.
    if let Some(error) = failure.map(|failure| failure.error).or(kept.err()) {
        for notice in &notices {
            report::say(notice);
        }
        if holds_files {
            report::say("`sealrun take --list` shows what is held of the files that the run wrote");
        }
        return Err(error);
    }

    let evidence = out.as_ref().map_or_else(|| folder.evidence(), |out| out.path.clone());
    // The machine that asked for this run prints the summary, with its own paths.
    if record.host.is_none() {
        held_files::summary(context, &invocation.holding, &record, &notices, &evidence);
    }
    let success = invocation.policy.success;
    let interrupted =
        record.setup.as_ref().and_then(|run| verdict::setup::status_of_interruption(success, run));
    Ok(interrupted.unwrap_or(verdict::exit_status(success, &record.runs, &record.problems)))
}

fn keep_evidence(Invocation { folder, out, .. }: &Invocation, record: &Record) -> Result<()> {
    if !record.proofs.is_empty() {
        let file = folder.evidence().join(evidence::PROOFS);
        fs::write(&file, report::proof_table(record)).cannot_at("write", &file)?;
    }
    evidence::seal(&folder.evidence(), record)?;
    tracing::debug!(folder = ?folder.evidence(), "kept the evidence");
    folder.mark_if_complete(record);
    out.as_ref().map_or(Ok(()), |out| out.fill(&folder.evidence()))
}
